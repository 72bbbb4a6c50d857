"""YOLO through ultralytics' own trainer. That library is AGPL, so only this script imports it, in its own environment.

The job's settings are those of its `train`, such as imgsz, batch, lr0 or model=yolo11n.yaml.
"""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision  # noqa: F401 (its NMS is used once it is imported)
from job import Budget, Job
from ultralytics.models.yolo.detect import DetectionPredictor, DetectionTrainer
from ultralytics.utils import SETTINGS, USER_CONFIG_DIR, nms, torch_utils


class Trainer(DetectionTrainer):
    """Spends no time on validation or checkpoints."""

    def validate(self) -> tuple[dict, None]:
        return {}, None

    def save_model(self) -> bool:
        return False


def training_settings(job: Job) -> dict[str, Any]:
    on_cpu = job.device == "cpu"
    batch = job.settings.get("batch", 4 if on_cpu else 16)
    return {
        "model": job.weights or "yolo26n.yaml",
        "data": str(Path(job.data, "data.yaml")),
        "project": job.folder,
        "device": job.device,
        "seed": job.seed,
        "time": job.minutes / 60,
        "imgsz": job.size,
        "batch": batch,
        "nbs": batch,  # or it would gather 64 images for each step
        # What optimizer=auto picks for a short run. It cannot tell that a timed run is short.
        "optimizer": "AdamW",
        "lr0": 0.01 / (4 + len(job.classes)),
        "momentum": 0.9,
        "warmup_bias_lr": 0.0,
        # The usual 3 and 10 epochs would be all of a short run.
        "warmup_epochs": 1,
        "close_mosaic": 3,
        "amp": False if on_cpu else {"bf16": "bf16", "fp16": True, "fp32": False}[job.precision],  # none on a CPU
        "cache": "ram",
        "deterministic": False,
        "val": False,
        "plots": False,
    } | job.settings


def prepare_library(job: Job) -> None:
    torch_utils.NUM_THREADS = job.threads  # it would leave a core idle
    nms.non_max_suppression = partial(nms.non_max_suppression, multi_label=True)  # as its validator does, for AP
    # No loggers, analytics or font downloads. The folder of these settings is the job's own.
    SETTINGS.update({key: False for key, value in SETTINGS.items() if value is True})
    for font in ("Arial.ttf", "Arial.Unicode.ttf"):
        (USER_CONFIG_DIR / font).touch()


def main(job: Job) -> None:
    prepare_library(job)
    budget, settings = Budget(job), training_settings(job)

    def after_batch(trainer: Trainer) -> None:
        budget.count(trainer.batch_size)
        trainer.args.time = budget.training_seconds() / 3600  # it fits its epochs and rates to this

    trainer = Trainer(overrides=settings)
    trainer.add_callback("on_train_start", lambda _: budget.start_training())
    trainer.add_callback("on_train_batch_end", after_batch)
    trainer.train()
    print(budget)

    options = {key: settings[key] for key in ("imgsz", "device", "project", "iou", "nms") if key in settings}
    options |= {"mode": "predict", "conf": 0.001, "max_det": job.most_detections}
    predictor = DetectionPredictor(overrides=options | {"batch": 1, "rect": True, "save": False, "verbose": False})
    predictor.setup_model(trainer.ema.ema, verbose=False)
    results = predictor(Path(job.data, "valid", "images"), stream=True)
    found = [result.boxes.data.to("cpu", torch.float32).numpy() for result in results]
    model = Path(settings["model"])
    job.answer(found, model.name if model.suffix == ".pt" else f"random weights ({model.stem})", budget.seconds())


if __name__ == "__main__":
    main(Job.from_command_line())
