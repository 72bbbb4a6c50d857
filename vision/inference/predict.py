"""Predict on files and folders, and write what was found."""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import tee
from pathlib import Path

import numpy as np

from vision.atomic import write_atomically
from vision.console import progress, say
from vision.data.drawing import draw
from vision.data.images import is_image_file, read_image
from vision.errors import UserError
from vision.evaluation.results import corners_to_xywh
from vision.inference.model import Model

_DRAWN = ".boxes.jpg"  # appended to an image's whole name, so that no input is ever overwritten


def find_images(sources: Sequence[Path]) -> dict[str, Path]:
    """The images, each under the shortest path that tells it from the others."""
    paths = []
    for source in sources:
        if source.is_dir():
            inside = sorted(p for p in source.rglob("*") if is_image_file(p) and not p.name.endswith(_DRAWN))
            if not inside:
                raise UserError(f"{source} holds no images. Give image files, or a folder that has some.")
            paths += inside
        elif source.exists():
            paths.append(source)
        else:
            raise UserError(f"{source} does not exist. Check the path.")
    whole = {Path(os.path.normpath(path.absolute())): path for path in paths}
    root = os.path.commonpath([path.parent for path in whole])
    return {path.relative_to(root).as_posix(): given for path, given in whole.items()}


def predict_files(model: Model, images: dict[str, Path], folder: Path, threshold: float | None = None) -> None:
    """Write detections.json and a drawn copy of each image. Unreadable files are reported after the rest are done."""
    rows, faults = [], []

    def readable() -> Iterator[tuple[str, np.ndarray]]:
        for name, path in images.items():
            try:
                yield name, read_image(path)
            except UserError as error:
                faults.append(str(error))

    to_detect, to_draw = tee(readable())
    stream, done = model.stream((pixels for _, pixels in to_detect), threshold), 0
    with progress("Predicting") as update:
        for done, (found, (name, pixels)) in enumerate(zip(stream, to_draw, strict=True), 1):
            drawn = folder / f"{name}{_DRAWN}"
            drawn.parent.mkdir(parents=True, exist_ok=True)
            draw(pixels, found).save(drawn, quality=90)
            columns = (
                found.category_ids.tolist(),
                found.names,
                found.scores.tolist(),
                corners_to_xywh(found.boxes).tolist(),
            )
            rows += [
                {"file_name": name, "category_id": category_id, "name": label, "score": score, "bbox": box}
                for category_id, label, score, box in zip(*columns, strict=True)
            ]
            update(done / len(images), f"{done}/{len(images)} images")
    if done:
        write_atomically(folder / "detections.json", json.dumps(rows).encode())
        say(f"Found {len(rows)} objects in {done} images. The pictures and detections.json are in {folder}.")
    if faults:
        raise UserError("\n".join(faults))
