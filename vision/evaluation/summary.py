"""Metrics as text and as a file."""

import json
from pathlib import Path

from vision.atomic import write_atomically
from vision.evaluation.coco import Metrics


def figure(value: float | None) -> str:
    return "  -  " if value is None else f"{value:.3f}"


def summary(metrics: Metrics) -> str:
    lines = [
        "  ".join(f"{name} {figure(value)}" for name, value in metrics.items() if name.startswith(kind))
        for kind in ("AP", "AR")
    ]
    lines += [f"  AP {figure(value)}  {name}" for name, value in metrics["per_class"].items() if value is not None]
    return "\n".join(lines)


def write_metrics(folder: Path, metrics: Metrics) -> None:
    write_atomically(folder / "metrics.json", json.dumps(metrics, indent=2, ensure_ascii=False).encode())
