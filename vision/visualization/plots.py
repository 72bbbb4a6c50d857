"""The pictures in a run's folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from vision.data.images import Levels, read_image
from vision.structures import Detections
from vision.visualization.drawing import contact_sheet, draw


def plot_curves(records: list[dict[str, Any]], path: Path) -> None:
    curves = Figure(figsize=(11, 4), layout="constrained")
    panels = ("train", ["loss", "loss_class", "loss_box"], "Training loss"), ("val", ["AP", "AP50"], "Validation")
    for axes, (kind, names, title) in zip(curves.subplots(1, 2), panels, strict=True):
        own = [record for record in records if record["kind"] == kind]
        for name in [name for name in names if own and name in own[0]]:  # a user's criterion has its own terms
            axes.plot([record["step"] for record in own], [record[name] for record in own], ".-", label=name)
        axes.set(title=title, xlabel="step", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    curves.savefig(path)


def picture_predictions(images: list[Path], found: Iterable[Detections], levels: Levels | None, path: Path) -> None:
    pictures = [draw(read_image(image, levels), one, most=560) for image, one in zip(images, found, strict=True)]
    contact_sheet(pictures).save(path, quality=90)
