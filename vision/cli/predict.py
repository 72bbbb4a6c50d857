from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vision
from vision.cli.options import Device, ModelSource, Out, Precision
from vision.folders import output_folder


def predict(
    model: ModelSource,
    sources: Annotated[list[Path], Argument(help="Images, or folders of them.")],
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="The least score to keep.", show_default="0.4")
    ] = None,
    out: Out = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Find objects in images, and draw them."""
    from vision.inference.predict import find_images, predict_files

    folder, images = output_folder(out, "predict"), find_images(sources)
    predict_files(vision.load(model, device, precision), images, folder, threshold)
