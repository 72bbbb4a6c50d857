from pathlib import Path
from typing import Annotated

from typer import Option

import vision
from vision.cli.options import ModelSource, Plugins
from vision.utils.console import say


def export(
    model: ModelSource,
    out: Annotated[Path, Option(help="The .onnx file to write.")],
    image_size: Annotated[
        tuple[int, int] | None,
        Option(
            min=1,
            help="The width and height of your images, for a model that keeps their aspect.",
            show_default="640 480",
        ),
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Export a model to ONNX, and check it against PyTorch."""
    difference = vision.export(model, out, image_size)
    say(f"Wrote {out}. At batch sizes 1 and 3, ONNX Runtime differs from PyTorch by a median of {difference:.1e}.")
