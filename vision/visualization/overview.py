"""What a dataset holds, in words and in pictures."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from rich.table import Table
from rich.text import Text

from vision.data.records import Dataset, Split
from vision.errors import counted
from vision.structures import Detections
from vision.visualization.drawing import captioned, contact_sheet, draw

if TYPE_CHECKING:
    from vision.data.loader import TrainingBatches

_PICTURED, _COLUMNS, _CELL = 12, 4, (480, 480)
_SIZES_LISTED = 3


def describe(dataset: Dataset) -> Iterator[str | Table]:
    yield f"{dataset.root}: {dataset.format}, {counted(len(dataset.categories), 'class')}."
    for name, split in dataset.splits.items():
        counts = np.diff(split.starts)
        yield (
            f"{name}: {counted(len(split), 'image')} of {_sizes(split)}, {(counts == 0).sum():,} without boxes; "
            f"{counted(len(split.boxes), 'box')}, {split.ignored.sum():,} to be ignored, "
            f"up to {counts.max():,} in an image."
        )

    table = Table("id", "class", *dataset.splits, "side in pixels: least, median, most", box=None)
    splits = dataset.splits.values()
    counts = np.stack([np.bincount(split.labels, minlength=len(dataset.categories)) for split in splits], 1)
    boxes = np.concatenate([split.boxes for split in splits])
    labels = np.concatenate([split.labels for split in splits])
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))[labels.argsort()]
    for category, own, its_sides in zip(
        dataset.categories, counts, np.split(sides, counts.sum(1).cumsum()[:-1]), strict=True
    ):
        spread = ", ".join(f"{side:.0f}" for side in np.percentile(its_sides, [0, 50, 100])) if len(its_sides) else ""
        table.add_row(str(category.id), Text(category.name), *(f"{count:,}" for count in own), spread)
    yield table


def _sizes(split: Split) -> str:
    sizes = np.unique(split.sizes, axis=0)
    if len(sizes) <= _SIZES_LISTED:
        return " and ".join(f"{width}x{height}" for width, height in sizes)
    least, most = sizes.min(0), sizes.max(0)
    return f"{len(sizes):,} sizes, {least[0]} to {most[0]} wide and {least[1]} to {most[1]} high"


def draw_labels(dataset: Dataset, batches: "TrainingBatches", path: Path) -> None:
    """Images spread over the split, as they are labelled."""
    pictures = []
    for index in batches.split.spread(_PICTURED):
        sample = batches.read(index)
        picture = _drawn(dataset, sample.pixels, sample.boxes, sample.labels)
        pictures.append(captioned(picture, batches.split.path(index).name))
    _save(pictures, path)


def draw_augmented(dataset: Dataset, batches: "TrainingBatches", side: int, mosaic: float, path: Path) -> None:
    """The first samples that training would see."""
    samples = (batches.sample(position, side, mosaic)[1] for position in range(_PICTURED))
    _save([_drawn(dataset, sample.pixels, sample.boxes, sample.labels) for sample in samples], path)


def _drawn(dataset: Dataset, pixels: np.ndarray, boxes: np.ndarray, labels: np.ndarray) -> Image.Image:
    """A pair is drawn side by side, with the same boxes on both."""
    categories = [dataset.categories[label] for label in labels]
    ids, names = np.array([one.id for one in categories]), [one.name for one in categories]
    views = [pixels[..., :3], pixels[..., 3:].repeat(3, 2)] if pixels.shape[2] == 4 else [pixels]
    drawn = [
        draw(view, Detections(boxes, np.ones(len(boxes)), ids, names), scores=False, most=_CELL[0]) for view in views
    ]
    return Image.fromarray(np.hstack([np.asarray(view) for view in drawn]))


def _save(pictures: list[Image.Image], path: Path) -> None:
    width, height = map(max, zip(*(picture.size for picture in pictures), strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = _COLUMNS // 2 if width > _CELL[0] else _COLUMNS  # pairs are twice as wide
    contact_sheet(pictures, columns, (width, height)).save(path, quality=90)
