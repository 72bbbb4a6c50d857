"""Time rivals in turn, so that a noisy machine treats them alike."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from vision.utils.allocator import freed_memory_kept


def data_folder() -> Path:
    if "VIPER_DATA" not in os.environ:
        raise SystemExit("Set VIPER_DATA to the folder that holds the datasets, such as bccd and aquarium.")
    return Path(os.environ["VIPER_DATA"])


@freed_memory_kept()
def race(rivals: dict[str, Callable[[], object]], rounds: int = 9) -> dict[str, float]:
    """Median milliseconds for each, after two warm-up rounds."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 2):
        for name, run in rivals.items():
            start = time.perf_counter()
            run()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(taken[2:]) for name, taken in times.items()}


def report(work: str, times: dict[str, float]) -> None:
    """One line, with the ratio of the fastest peer's time to ours."""
    best_peer = min(taken for name, taken in times.items() if name != "viper")
    figures = ", ".join(f"{name} {taken:.4g} ms" for name, taken in times.items())
    print(f"{work}: {figures} -> {best_peer / times['viper']:.2f}x", flush=True)
