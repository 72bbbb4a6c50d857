"""Seconds and memory to open 10,000 and 100,000 tiny images with seven boxes each, in every format."""

import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

BOXES = 7
OPEN = """
import re, sys, time
from vision.data.dataset import open_dataset
peak = lambda: int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) // 1024  # not inherited
before, seconds = peak(), []
for _ in range(2):
    start = time.perf_counter()
    open_dataset(sys.argv[1])
    seconds.append(time.perf_counter() - start)
print(f"{seconds[0]:.1f} s, then {seconds[1]:.1f} s; {peak() - before} MB")
"""
VOC_BOX = "<object><name>a</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"
PER_IMAGE = {".xml": f"<annotation>{VOC_BOX * BOXES}</annotation>", ".txt": "0 0.5 0.5 0.25 0.25\n" * BOXES}


def write(folder: Path, count: int, suffix: str) -> None:
    Image.new("RGB", (32, 32)).save(image := io.BytesIO(), "JPEG")
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for index in range(count):
        (folder / f"images/{index}.jpg").write_bytes(image.getvalue())
        if suffix in PER_IMAGE:
            (folder / f"labels/{index}{suffix}").write_text(PER_IMAGE[suffix])
    if suffix == ".json":
        images = [{"id": index, "file_name": f"{index}.jpg"} for index in range(count)]
        boxes = [{"image_id": index, "category_id": 1, "bbox": [1, 1, 8, 8]} for index in range(count)] * BOXES
        content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
        (folder / "labels/all.json").write_text(json.dumps(content))


def main() -> None:
    for format, suffix in {"COCO": ".json", "Pascal VOC": ".xml", "YOLO": ".txt"}.items():
        for count in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as folder:
                write(data := Path(folder, "data"), count, suffix)
                printed = subprocess.check_output(
                    [sys.executable, "-c", OPEN, data], env=os.environ | {"VIPER_CACHE": folder}, text=True
                )
            print(f"{format}, {count:,} images: {printed.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    main()
