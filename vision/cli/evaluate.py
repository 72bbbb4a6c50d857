from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import vision
from vision.cli.options import MODEL_HELP, Device, Out, Precision, Tile
from vision.errors import UserError
from vision.folders import existing, output_folder


def evaluate(
    data: Annotated[
        Path, Option(help="A dataset or a config that names one; or with --results a COCO annotation file alone.")
    ],
    model: Annotated[str | None, Argument(help=MODEL_HELP)] = None,
    results: Annotated[Path | None, Option(help="Score this file of detections instead of a model.")] = None,
    split: Annotated[str | None, Option(help="The split to score.", show_default="val")] = None,
    out: Out = None,
    shift: Annotated[float, Option(help="Move the camera that the boxes are not drawn on by these pixels.")] = 0,
    drop: Annotated[str | None, Option(help="Blank a camera: visible or thermal.")] = None,
    tile: Tile = None,
    protocol: Annotated[
        str | None, Option(help="coco, or kaist to add the miss rate.", show_default="by the data")
    ] = None,
    max_detections: Annotated[int, Option(help="The most that count, for each class and image.")] = 100,
    engine: Annotated[str, Option(help="hotcoco, or the slower pycocotools.")] = "hotcoco",
    report: Annotated[bool, Option(help="Write report.html.")] = True,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Measure the COCO AP of a model or of a results file, and show where it fails."""
    if (model is None) == (results is None):
        raise UserError("Give either a MODEL or --results FILE.")
    if results and (shift or drop or tile):
        raise UserError("--shift, --drop and --tile change what a model sees, so they do not apply to --results.")

    from vision.console import say
    from vision.evaluation.summary import summary

    alone = existing(data).is_file() and (results or not _is_labels(data))  # then its folder is no dataset's
    folder = output_folder(out, "evaluate", beside=None if alone else data)
    options: dict[str, Any] = {
        "protocol": protocol,
        "max_detections": max_detections,
        "engine": engine,
        "report": report,
    }
    if results:
        metrics = vision.evaluate_results(results, data, split, folder, **options)
    else:
        from vision.team import join_team

        loaded, options["team"] = vision.load(str(model), device, precision), join_team()
        metrics = vision.evaluate(loaded, data, split, folder, shift=shift, drop=drop, tile=tile, **options)
    say(f"{summary(metrics)}\nThe files are in {folder}.")


def _is_labels(file: Path) -> bool:
    from vision.config import is_config  # pydantic is slow to import

    return not is_config(file)
