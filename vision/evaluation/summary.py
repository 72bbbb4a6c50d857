"""Metrics, and what they are of, as text and as a file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from vision.evaluation.coco import Metrics
from vision.utils.atomic import write_atomically


@dataclass(frozen=True, kw_only=True)
class About:
    """What was scored, on what, and how. What does not apply is None."""

    model: str | None = None
    results: str | None = None  # the file that was scored in place of a model
    data: str
    split: str
    images: int
    cap: int  # on the detections of one class in one image
    threshold: float | None = None  # at which the report counts mistakes; AP does not depend on it
    threshold_from: Literal["model", "tuned", "default"] | None = "model"
    tile: int | None = None
    shift: float | None = None
    drop: str | None = None
    protocol: str = "coco"
    engine: str = "hotcoco"
    precision: str | None = None


def figure(value: float | None, digits: int = 3) -> str:
    return "  -  " if value is None else f"{value:.{digits}f}"


def summary(metrics: Metrics, about: About) -> str:
    """A few lines for the console."""
    groups: dict[str, list[str]] = {}
    for name, value in metrics.items():
        if name != "per_class":
            kind = "by time" if name.startswith("AP") and "_" in name else name[:2]
            groups.setdefault(kind, []).append(f"{name} {figure(value, 4 if kind == 'MR' else 3)}")
    lines = ["  ".join(group) for group in groups.values()]
    lines += [f"  AP {figure(value)}  {name}" for name, value in metrics["per_class"].items() if value is not None]
    images = "1 image" if about.images == 1 else f"{about.images:,} images"
    cap = f"a cap of {about.cap} detections for each class and image"
    lines.insert(0, f"On {images} of the '{about.split}' split, with {cap}:")
    return "\n".join(lines)


def write_metrics(folder: Path, metrics: Metrics, about: About) -> None:
    """Write metrics.json: the metrics, and `about` under that key."""
    content = metrics | {"about": asdict(about)}
    text = json.dumps(content, indent=2, ensure_ascii=False)
    write_atomically(folder / "metrics.json", text.encode(errors="backslashreplace"))  # a path may be no Unicode
