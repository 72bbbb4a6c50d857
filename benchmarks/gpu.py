"""All that needs a GPU, in under eight minutes and with no download: tests, timings beside transformers, a real run."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch
import transformers

import vision
from benchmarks import deformable_attention, training_step
from benchmarks.timing import race, report
from vision.data.synthetic import generate_sample
from vision.runtime.device import Hardware

BATCH, SIDE = 8, 640


def tests() -> None:
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--dist=load",
        Path(__file__).parents[1] / "tests/gpu",
    ]
    subprocess.run(command, check=True, env=os.environ | {"VIPER_TEST_GPU": "1"})


def kernel() -> None:
    for name, (queries, shapes) in deformable_attention.CASES.items():
        for dtype in (torch.float32, torch.bfloat16):
            times = deformable_attention.measure(queries, shapes, BATCH, "cuda", dtype)
            report(f"Deformable attention, {name}, {dtype}", times)


def step(compiled: bool = False) -> None:
    hardware, settings = Hardware.choose("cuda"), training_step.DEFORMABLE_DETR | {"train.compile": compiled}
    for images in (BATCH,) if compiled else (BATCH, 2):
        data = training_step.batch(SIDE, images).pin_memory()
        steps = {
            "viper": training_step.our_step(hardware, settings, data),
            "transformers": training_step.peer_step(hardware, data, "DeformableDetr", SIDE),
        }
        report(f"Step of Swin-T with a deformable encoder on {images} images{', compiled' * compiled}", race(steps, 15))


def inference() -> None:
    """Image file to boxes with DETR-R50 on random weights, each side on its defaults."""
    from benchmarks.inference import compare

    with tempfile.TemporaryDirectory() as folder:
        config = transformers.DetrConfig(num_labels=91)
        transformers.DetrForObjectDetection(config).save_pretrained(folder)
        transformers.DetrImageProcessor().save_pretrained(folder)
        compare(folder, sorted(generate_sample(Path(folder, "sample"), 63, 1).glob("visible/*")), "cuda", rounds=3)


def run() -> None:
    settings = {"model.backbone.pretrained": False, "train.batch_size": 16, "train.minutes": 1, "train.epochs": 999}
    with tempfile.TemporaryDirectory() as folder:
        done = vision.train(
            "detr_swin", generate_sample(Path(folder, "sample")), Path(folder, "run"), overrides=settings
        )
        last = json.loads((done.folder / "log.jsonl").read_text().splitlines()[-1])
    speed = last["step"] * settings["train.batch_size"] / last["seconds"]
    print(f"detr_swin from random weights, a minute on the sample: AP {done.metrics['AP']:.3f}, {speed:.0f} images/s")


PARTS = {"tests": tests, "kernel": kernel, "step": step, "inference": inference, "run": run}
EXTRAS = {"compiled": lambda: step(compiled=True)}  # compiling takes minutes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS | EXTRAS)
    parts = parser.parse_args().parts
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA GPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers {transformers.__version__}")
    failed = []
    for name in parts:
        started = time.monotonic()
        try:
            (PARTS | EXTRAS)[name]()
        except Exception:  # the other parts still have something to tell
            traceback.print_exc()
            failed.append(name)
        print(f"-- {name} took {time.monotonic() - started:.0f} s", flush=True)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
