"""The shipped sizes of model: their parameters, their files, and the time from one 640x480 array to boxes."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import vision
from benchmarks.timing import race

CONFIGS = ("detr_nano", "detr_swin", "detr_vit", "detr_large")
CLASSES = [f"class {index}" for index in range(7)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    image = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
    settings = {"data.size": options.size, "model.backbone.pretrained": False, "train.device": "cpu"}
    facts, calls = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for config in CONFIGS:
            model, file = vision.create_model(config, CLASSES, settings), Path(folder, f"{config}.safetensors")
            model.save(file)
            parameters = sum(parameter.numel() for parameter in model.detector.parameters())
            facts[config] = f"{parameters / 1e6:.1f} M parameters, {file.stat().st_size / 1e6:.1f} MB"
            calls[config] = partial(vision.load(file, options.device).predict, image)
    for config, taken in race(calls, rounds=5).items():
        print(f"{config}: {facts[config]}, {taken:.0f} ms")


if __name__ == "__main__":
    main()
