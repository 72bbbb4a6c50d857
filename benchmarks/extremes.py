"""Every command on very small and very large inputs. The input size is 128, so that all but the network shows."""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, redirect_stdout, suppress
from pathlib import Path

import numpy as np
from PIL import Image

from vision.cli import main as viper_detr
from vision.inference.video import VideoWriter

SMALL = "model.backbone.pretrained=false data.size=128 train.epochs=1"
COMMANDS = {
    "train: 4 images, 1 class": f"train detr_swin --data few --out few-run {SMALL}",
    "train: 1,200 classes": f"train detr_swin --data classes --out classes-run {SMALL}",
    "train: 2,000 boxes an image": f"train detr_swin --data boxes {SMALL}",
    "train: 6000x4000 photos": f"train detr_swin --data large {SMALL}",
    "check_data: 4 images": "check_data few",
    "check_data: 2,000 images": "check_data many",
    "check_data: 1,200 classes": "check_data classes",
    "check_data: 2,000 boxes an image": "check_data boxes",
    "check_data: 6000x4000 photos": "check_data large",
    "evaluate: 2 images": "evaluate few-run --data few",
    "evaluate: 2 images, no boxes": "evaluate few-run --data empty",
    "evaluate: 2,000 boxes an image": "evaluate few-run --data boxes",
    "evaluate: 1,200 classes": "evaluate classes-run --data classes",
    "evaluate: 2,000 images": "evaluate few-run --data many",
    "predict: 1 image": "predict few-run few/val/0.jpg",
    "predict: 2,000 images": "predict few-run many/val --threshold 1",
    "predict: 300 boxes": "predict few-run few/val/0.jpg --threshold 0",
    "predict: a 6000x4000 photo": "predict few-run large/val/0.jpg",
    "predict: that in 117 tiles": "predict few-run large/val/0.jpg --tile 640 --threshold 0.5",
    "predict: 100 frames of 1280x720": "predict few-run clip.mp4 --threshold 1",
    "export": "export few-run --out model.onnx",
}


def write(name: str, images: int = 2, classes: int = 1, boxes: int = 5, size: tuple[int, int] = (640, 480)) -> None:
    """Two training images, and `images` for validation."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 2), ("val", images)):
        (folder := Path(name, split)).mkdir(parents=True)
        Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8)).resize(size).save(
            photo := io.BytesIO(), "JPEG"
        )
        for index in range(count):
            (folder / f"{index}.jpg").write_bytes(photo.getvalue())
        places = (rng.uniform([0, 0, 0.03, 0.03], [0.8, 0.8, 0.2, 0.2], (count * boxes, 4)) * (size * 2)).tolist()
        content = {
            "images": [{"id": index, "file_name": f"{index}.jpg"} for index in range(count)],
            "categories": [{"id": key, "name": f"class {key}"} for key in range(classes)],
            "annotations": [
                {"image_id": n % count, "category_id": n % classes, "bbox": box} for n, box in enumerate(places)
            ],
        }
        (folder / "labels.json").write_text(json.dumps(content))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write("few"), write("many", 2000), write("empty", boxes=0), write("boxes", boxes=2000)
        write("classes", classes=1200, boxes=600), write("large", size=(6000, 4000))
        with closing(VideoWriter(Path("clip.mp4"), 25)) as video:
            for frame in range(100):
                video.write(np.roll(np.asarray(Image.open("few/val/0.jpg").resize((1280, 720))), frame, 1))

        chosen = [name for name in COMMANDS if not any(word in name for word in sys.argv[1:])]  # words to leave out
        for name in chosen:  # in this process, so the first also pays for the imports
            sys.argv, start = ["viper-detr", *COMMANDS[name].split()], time.perf_counter()
            with redirect_stdout(io.StringIO()), suppress(SystemExit):
                viper_detr()
            print(f"{time.perf_counter() - start:6.1f} s  {name}", flush=True)
        for words in ("--help", "train detr_swin train.epoch=1", COMMANDS["predict: 1 image"]):
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "vision", *words.split()], capture_output=True)
            print(f"{time.perf_counter() - start:6.2f} s  in a new process: {words}")


if __name__ == "__main__":
    main()
