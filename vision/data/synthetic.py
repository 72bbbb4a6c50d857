"""A small generated dataset, for a first run with no data: shapes in cluttered scenes, each with a thermal twin."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_OUTLINES = {  # class -> corners, and the radius of every second one
    "disc": (40, 1.0),
    "triangle": (3, 1.0),
    "square": (4, 1.0),
    "star": (10, 0.45),
}
_WIDTH, _HEIGHT = 480, 360


def generate_sample(folder: Path, train: int = 240, val: int = 40) -> Path:
    """Write the sample in COCO format, unless `folder` is already there. It appears whole or not at all."""
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        root = Path(scratch, folder.name)
        for part in ("visible", "thermal", "annotations"):
            (root / part).mkdir(parents=True)
        for split, ids in (("train", range(1, train + 1)), ("val", range(train + 1, train + val + 1))):
            (root / "annotations" / f"{split}.json").write_text(json.dumps(_write_scenes(root, ids)))
        root.rename(folder)
    return folder


def _write_scenes(root: Path, image_ids: range) -> dict[str, Any]:
    images, objects = [], list[dict[str, Any]]()
    for image_id in image_ids:
        name = f"{image_id:04}.jpg"
        visible, thermal, found = _scene(np.random.default_rng(image_id))
        visible.save(root / "visible" / name, quality=90)
        thermal.save(root / "thermal" / name, quality=90)
        images.append({"id": image_id, "file_name": name, "width": _WIDTH, "height": _HEIGHT})
        for label, (x1, y1, x2, y2) in found:
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            objects.append({"id": len(objects) + 1, "image_id": image_id, "category_id": label + 1, **box})
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(_OUTLINES)]
    return {"info": {"description": "Synthetic"}, "images": images, "annotations": objects, "categories": categories}


def _scene(rng: np.random.Generator) -> tuple[Image.Image, Image.Image, list[tuple[int, list[int]]]]:
    size = np.array([_WIDTH, _HEIGHT])
    visible, thermal = (
        Image.fromarray(rng.integers(low, high, shape, np.uint8)).resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC)
        for low, high, shape in ((40, 170, (6, 8, 3)), (20, 90, (6, 8)))
    )
    colour_pen, heat_pen = ImageDraw.Draw(visible), ImageDraw.Draw(thermal)
    for _ in range(30):  # clutter, in the objects' own colours
        path = (rng.uniform(0, size) + rng.normal(0, 30, (3, 2)).cumsum(0)).ravel().tolist()
        width = int(rng.integers(1, 6))
        colour_pen.line(path, _bright(rng), width)
        heat_pen.line(path, int(rng.integers(40, 140)), width)

    found, taken = [], list[tuple[np.ndarray, float]]()
    for _ in range(rng.integers(3, 12)):
        radius = float(np.exp(rng.uniform(np.log(13), np.log(75))))
        centre = rng.uniform(radius + 1, size - radius - 1)
        if any(np.linalg.norm(centre - other) < 0.9 * (radius + reach) for other, reach in taken):
            continue
        label = int(rng.integers(len(_OUTLINES)))
        corners, inner = list(_OUTLINES.values())[label]
        angles = rng.uniform(0, 2 * np.pi) + np.arange(corners) * (2 * np.pi / corners)
        radii = radius * np.where(np.arange(corners) % 2, inner, 1)
        points = (centre + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)).round().astype(int)
        colour_pen.polygon(points.ravel().tolist(), _bright(rng), outline="black")
        heat_pen.polygon(points.ravel().tolist(), int(rng.integers(160, 250)))
        taken.append((centre, radius))
        found.append((label, [*points.min(0).tolist(), *(points.max(0) + 1).tolist()]))
    return visible.filter(ImageFilter.BoxBlur(0.5)), thermal.filter(ImageFilter.BoxBlur(1.5)), found


def _bright(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(rng.permutation([rng.integers(200, 256), rng.integers(256), rng.integers(120)]).tolist())
