"""Open a dataset with as many images and boxes as COCO's training split, and watch a worker's memory (Linux only)."""

import json
import multiprocessing
import re
import resource
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from vision.data.assemble import measure_images
from vision.data.dataset import open_dataset
from vision.data.records import Split

IMAGES, BOXES, SIDE = 118_000, 860_000, 16  # the images are tiny, to spare the disk


def write(root: Path) -> None:
    rng = np.random.default_rng(0)
    (root / "images").mkdir()
    Image.new("RGB", (SIDE, SIDE)).save(root / "images/0.jpg")
    picture = (root / "images/0.jpg").read_bytes()
    for index in range(IMAGES):
        (root / f"images/{index}.jpg").write_bytes(picture)
    outline = [rng.uniform(100, 600, 48).round(2).tolist()]  # most of the real file's bytes are polygons
    rows = zip(rng.integers(IMAGES, size=BOXES).tolist(), rng.uniform(1, 8, (BOXES, 4)).round(2).tolist(), strict=True)
    content = {
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": SIDE, "height": SIDE} for i in range(IMAGES)],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(80)],
        "annotations": [
            {
                "segmentation": outline,
                "area": 9.5,
                "iscrowd": 0,
                "image_id": image,
                "bbox": box,
                "category_id": i % 80,
                "id": i,
            }
            for i, (image, box) in enumerate(rows)
        ],
    }
    (root / "train.json").write_text(json.dumps(content, separators=(",", ":")))


def _private_megabytes() -> float:
    return int(re.findall(r"Private_Dirty: +(\d+)", Path("/proc/self/smaps_rollup").read_text())[0]) / 1024


def _visit(split: Split) -> None:
    before = _private_megabytes()
    for index in range(len(split)):
        split.path(index), split.boxes[split.rows(index)].copy()
    print(f"  a forked worker that visits every record grows by {_private_megabytes() - before:.0f} MB", flush=True)


def measure(root: Path) -> None:
    start, checking = time.perf_counter(), 0.0

    def timed_check(*arguments: object) -> dict:
        nonlocal checking
        began = time.perf_counter()
        sizes = measure_images(*arguments)
        checking = time.perf_counter() - began
        return sizes

    with mock.patch("vision.data.dataset.measure_images", timed_check):
        split = open_dataset(root).splits["train"]
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    size = (root / "train.json").stat().st_size >> 20
    print(f"{len(split)} images and {len(split.boxes)} boxes ({size} MB): {peak} MB at the peak")
    print(f"  {seconds - checking:.1f} s for the labels, and {checking:.1f} s to check the images", flush=True)
    _in_child(_visit, split)


def _in_child(function: object, argument: object) -> None:
    child = multiprocessing.get_context("fork").Process(target=function, args=[argument])
    child.start()
    child.join()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _in_child(write, Path(folder))
        measure(Path(folder))


if __name__ == "__main__":
    main()
