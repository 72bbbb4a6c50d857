"""Metrics as text and as a file."""

import json
from pathlib import Path

from vision.atomic import write_atomically
from vision.evaluation.coco import Metrics


def figure(value: float | None, digits: int = 3) -> str:
    return "  -  " if value is None else f"{value:.{digits}f}"


def summary(metrics: Metrics) -> str:
    groups: dict[str, list[str]] = {}
    for name, value in metrics.items():
        if name != "per_class":
            kind = "by time" if name.startswith("AP") and "_" in name else name[:2]
            groups.setdefault(kind, []).append(f"{name} {figure(value, 4 if kind == 'MR' else 3)}")
    lines = ["  ".join(group) for group in groups.values()]
    lines += [f"  AP {figure(value)}  {name}" for name, value in metrics["per_class"].items() if value is not None]
    return "\n".join(lines)


def write_metrics(folder: Path, metrics: Metrics) -> None:
    write_atomically(folder / "metrics.json", json.dumps(metrics, indent=2, ensure_ascii=False).encode())
