"""The pictures in a run's folder."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from vision.data.drawing import contact_sheet, draw
from vision.data.images import read_image
from vision.data.records import Split
from vision.data.scenes import read_scene
from vision.inference.model import Model

_PICTURED_IMAGES = 6


def plot_curves(records: list[dict[str, Any]], path: Path) -> None:
    curves = Figure(figsize=(11, 4), layout="constrained")
    panels = ("train", ["loss", "loss_class", "loss_box"], "Training loss"), ("val", ["AP", "AP50"], "Validation")
    for axes, (kind, names, title) in zip(curves.subplots(1, 2), panels, strict=True):
        own = [record for record in records if record["kind"] == kind]
        for name in names:
            axes.plot([record["step"] for record in own], [record[name] for record in own], ".-", label=name)
        axes.set(title=title, xlabel="step", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    curves.savefig(path)


def picture_predictions(model: Model, val: Split, path: Path) -> None:
    indices = np.unique(np.linspace(0, len(val) - 1, _PICTURED_IMAGES).astype(int)).tolist()
    found = model.detect(lambda index: read_scene(val.files(index), model.cameras, val.size(index)), indices)
    pictures = [
        draw(read_image(val.path(index), model.cameras.levels), one, most=560)
        for index, one in zip(indices, found, strict=True)
    ]
    contact_sheet(pictures).save(path, quality=90)
