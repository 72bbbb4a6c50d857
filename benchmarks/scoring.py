"""COCO AP of 5,000 images and 500,000 detections, from files and as whole commands, beside pycocotools."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

IMAGES, OBJECTS, DETECTIONS, CLASSES = 5000, 36_800, 500_000, 80
PYCOCOTOOLS = """
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
truth = COCO("labels.json")
scorer = COCOeval(truth, truth.loadRes("results.json"), "bbox")
scorer.evaluate(), scorer.accumulate(), scorer.summarize()
print(scorer.stats[0])
"""


def write(folder: Path) -> None:
    """Each detection is a copy of an object: some close to it, most far off, and half of another class."""
    rng = np.random.default_rng(0)
    owners, labels = rng.integers(IMAGES, size=OBJECTS), rng.integers(CLASSES, size=OBJECTS)
    boxes = np.hstack([rng.uniform(0, 400, (OBJECTS, 2)), np.exp(rng.uniform(2, 5.4, (OBJECTS, 2)))]).round(2)
    copied, error = rng.integers(OBJECTS, size=DETECTIONS), rng.exponential(0.4, DETECTIONS)
    found = abs(boxes[copied] + rng.normal(size=(DETECTIONS, 4)) * error[:, None] * np.tile(boxes[copied, 2:], 2))
    classes = np.where(rng.random(DETECTIONS) < 0.5, labels[copied], rng.integers(CLASSES, size=DETECTIONS))
    scores = np.exp(-4 * error) * rng.random(DETECTIONS) * np.where(classes == labels[copied], 1, 0.3)

    def rows(**columns: np.ndarray) -> list[dict]:
        return [
            dict(zip(columns, row, strict=True))
            for row in zip(*(one.tolist() for one in columns.values()), strict=True)
        ]

    content = {
        "info": {},
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 640} for i in range(IMAGES)],
        "categories": [{"id": label, "name": f"class {label}"} for label in range(CLASSES)],
        "annotations": rows(
            id=np.arange(OBJECTS) + 1,
            image_id=owners,
            category_id=labels,
            bbox=boxes,
            area=boxes[:, 2:].prod(1),
            iscrowd=rng.random(OBJECTS) < 0.01,
        ),
    }
    (folder / "labels.json").write_text(json.dumps(content))
    results = rows(image_id=owners[copied], category_id=classes, bbox=found.round(2), score=scores.round(5))
    (folder / "results.json").write_text(json.dumps(results))


def timed(folder: Path, *arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *arguments], cwd=folder, text=True)
    return time.perf_counter() - start, printed


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name))
        command = "-m", "vision", "evaluate", "--results", "results.json", "--data", "labels.json", "--out", "out"
        ours = np.median([timed(folder, *command, "--no-report")[0] for _ in range(3)])
        print(f"viper {ours:.2f} s; the report adds {timed(folder, *command)[0] - ours:.1f} s", flush=True)
        theirs, printed = timed(folder, "-c", PYCOCOTOOLS)
        gap = json.loads((folder / "out/metrics.json").read_text())["AP"] - float(printed.split()[-1])
    print(f"pycocotools {theirs:.1f} s -> {theirs / ours:.0f}x; AP differs by {abs(gap):.0e}")


if __name__ == "__main__":
    main()
