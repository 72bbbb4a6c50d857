from pathlib import Path
from typing import Annotated

from typer import Option

import vision
from vision.cli.options import Device, ModelSource, Out, Precision
from vision.folders import output_folder


def evaluate(
    model: ModelSource,
    data: Annotated[Path, Option(help="A COCO, Pascal VOC or YOLO dataset.")],
    split: Annotated[str | None, Option(help="The split to score.", show_default="val")] = None,
    out: Out = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Measure a model's COCO AP."""
    from vision.evaluation.summary import summary

    folder = output_folder(out, "evaluate")
    metrics = vision.evaluate(vision.load(model, device, precision), data, split, folder)
    print(f"{summary(metrics)}\nmetrics.json and results.json are in {folder}.")
