"""All that needs a GPU, with no download: tests, graphed against plain steps, timings beside peers, and real runs."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import traceback
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import transformers

import vision
from benchmarks import deformable_attention, training_step
from benchmarks.timing import race, report
from vision.data.synthetic import generate_sample
from vision.runtime.device import Hardware

DEVICE, BATCH, SIDE, MANY = "cuda", 8, 640, 256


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


def shipped() -> None:
    """The steps of the shipped recipes, with and without graphs."""
    for config, side, images in (("detr_swin", 448, 2), ("detr_swin", 448, 16), ("coco/swin_tiny", 896, 4)):
        data, steps = training_step.batch(side, images).pin_memory(), {}
        for name, graphs in (("viper", True), ("without graphs", False)):
            settings = {"model.backbone.pretrained": False, "train.graphs": graphs}
            steps[name] = partial(training_step.trainer(DEVICE, settings, config=config), [data])
        report(f"Step of {config} on {images} images", race(steps, 15))


def step(compiled: bool = False) -> None:
    hardware, settings = Hardware.choose(DEVICE), training_step.DEFORMABLE_DETR | {"train.compile": compiled}
    for images in (BATCH,) if compiled else (BATCH, 2):
        data = training_step.batch(SIDE, images).pin_memory()
        steps = {
            "viper": training_step.our_step(hardware, settings, data),
            "transformers": training_step.peer_step(hardware, data, "DeformableDetr", SIDE),
        }
        report(f"Step of Swin-T with a deformable encoder on {images} images, compiled={compiled}", race(steps, 15))


def rfdetr() -> None:
    if not find_spec("rfdetr"):
        print("rfdetr is not installed: it is in the bench extra.")
        return
    hardware, data = Hardware.choose(DEVICE), training_step.batch(384, BATCH).pin_memory()
    steps = {
        "viper": training_step.our_step(hardware, training_step.RF_DETR_NANO, data, training_step.NANO_VIT),
        "rfdetr": training_step.peer_step(hardware, data, "RFDetr", "Nano", 13),
        "rfdetr with cuda_graphs": training_step.peer_step(hardware, data, "RFDetr", "Nano", 13, True),
    }
    report(f"Step of RF-DETR Nano on {BATCH} images", race(steps, 15))


def predict() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        vision.create_model("detr_swin", ["thing"], {"model.backbone.pretrained": False}).save(path)
        graphed, plain = vision.load(path, DEVICE), vision.load(path, DEVICE)
    plain.run_decoded.disable()
    images = list(np.random.default_rng(0).integers(256, size=(MANY, 480, 640, 3), dtype=np.uint8))
    for some in (images[:1], images):
        times = race({"viper": partial(graphed.predict, some), "without graphs": partial(plain.predict, some)}, 9)
        report(f"predict of {len(some)} arrays, each", {name: taken / len(some) for name, taken in times.items()})


def inference() -> None:
    """Image file to boxes with DETR-R50 on random weights, each side on its defaults."""
    from benchmarks.inference import compare

    with tempfile.TemporaryDirectory() as folder:
        config = transformers.DetrConfig(num_labels=91)
        transformers.DetrForObjectDetection(config).save_pretrained(folder)
        transformers.DetrImageProcessor().save_pretrained(folder)
        compare(folder, sorted(generate_sample(Path(folder, "sample"), 63, 1).glob("visible/*")), "cuda", rounds=3)


class BusyShare:
    """A callback that profiles 40 steps at the full input size, in a run of 1,000 or more."""

    def __init__(self) -> None:
        self.profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        self.started, self.share = 0.0, float("nan")

    def __call__(self, record: dict) -> None:
        if (record["kind"], record["step"]) == ("train", 840):
            self.profile.start()
            self.started = time.perf_counter()
        elif (record["kind"], record["step"]) == ("train", 880):
            torch.cuda.synchronize()
            seconds = time.perf_counter() - self.started
            self.profile.stop()
            self.share = sum(event.self_device_time_total for event in self.profile.key_averages()) / 1e6 / seconds


def run() -> None:
    """Whole runs on the defaults: on Aquarium if VIPER_DATA has it, and else on the sample from random weights."""
    with tempfile.TemporaryDirectory() as folder:
        data, settings = (
            Path(os.environ.get("VIPER_DATA", folder), "aquarium"),
            {"train.epochs": 20, "train.validate_every": 20},
        )
        if not data.exists():
            data, settings = generate_sample(Path(folder, "sample")), settings | {"model.backbone.pretrained": False}
        for graphs, seed in ((True, 0), (True, 1), (False, 0)):
            busy, records, started = BusyShare(), [], time.monotonic()
            own = settings | {"train.graphs": graphs, "seed": seed}
            done = vision.train(
                "detr_swin", data, Path(folder, f"{graphs}{seed}"), None, own, callbacks=[busy, records.append]
            )
            pace = [record for record in records if record["kind"] == "train"][-1]
            print(
                f"== {data.name}, graphs={graphs}, seed {seed}: AP {done.metrics['AP']:.3f} in "
                f"{time.monotonic() - started:.0f} s, GPU busy {busy.share:.0%}, "
                f"{pace['images_per_second']} images/s, waiting {pace['data_wait']} s a step"
            )


PARTS = {part.__name__: part for part in (tests, shipped, predict, step, rfdetr, kernel, inference, run)}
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
