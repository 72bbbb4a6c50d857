"""RF-DETR through rfdetr's own Lightning module, data module and trainer.

The job's settings are fields of its ModelConfig or TrainConfig, such as resolution, batch_size or lr, and also
variant (Nano, Small, Medium, Base or Large) and frozen_blocks.
"""

import math
from pathlib import Path
from typing import Any

import torch
from job import Budget, Job
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import ModelCheckpoint
from rfdetr import config as configs
from rfdetr.training import COCOEvalCallback, RFDETRDataModule, RFDETRModelModule, build_trainer

_WARMUP, _DECAY = 0.03, 0.6  # shares of the run, as in our own schedule
_VARIANTS = ("Nano", "Small", "Medium", "Base", "Large")


class Module(RFDETRModelModule):
    @property
    def _use_fused_optimizer(self) -> bool:
        """rfdetr keeps it for CUDA, but a CPU gains from it too."""
        return self.model_config.device == "cpu" or super()._use_fused_optimizer


class Clock(Callback):
    def __init__(self, budget: Budget) -> None:
        self.budget = budget

    def on_train_start(self, *_: Any) -> None:
        self.budget.start_training()

    def on_train_batch_end(self, trainer: Trainer, module: Module, *_: Any) -> None:
        self.budget.count(module.train_config.batch_size)
        trainer.should_stop = self.budget.done() >= 1


def model_config(job: Job, variant: str) -> configs.ModelConfig:
    config = getattr(configs, f"RFDETR{variant}Config")
    block = config.model_fields["patch_size"].default * config.model_fields["num_windows"].default
    settings = {
        "pretrain_weights": job.weights,
        "num_classes": len(job.classes),
        "device": job.device,
        "resolution": block * round(job.size / block),
        "group_detr": 1 if job.device == "cpu" else 13,
        "num_queries": max(300, 100 * math.ceil(1.5 * job.most_objects / 100)),
        "num_select": job.most_detections,
    }
    return config(**settings | {key: value for key, value in job.settings.items() if key in config.model_fields})


def train_config(job: Job, budget: Budget) -> configs.TrainConfig:
    def rate(_step: int) -> float:
        done = budget.done()
        return max(min(done / _WARMUP, 1, (1 - done) / _DECAY), 0)

    on_cpu = job.device == "cpu"
    settings = {
        "dataset_dir": job.data,
        "output_dir": Path(job.folder, "run"),
        "accelerator": torch.device(job.device).type,
        "seed": job.seed,
        "epochs": 100_000,  # the clock ends the run
        "lr_scheduler": lambda optimiser: torch.optim.lr_scheduler.LambdaLR(optimiser, rate),
        "lr": 1e-4 if job.weights else 3e-4,  # a new head needs more than the usual rate
        "batch_size": 2 if on_cpu else 8,
        "multi_scale": False,  # it would load every image at the largest scale
        "ema_update_interval": 4 if on_cpu else 1,
        "num_workers": min(job.threads // 3, 8),
        "tensorboard": False,
        "eval_backend": "faster_coco_eval",
    }
    taken = {"variant", "frozen_blocks", *configs.ModelConfig.model_fields}
    return configs.TrainConfig(**settings | {key: value for key, value in job.settings.items() if key not in taken})


def freeze(module: Module, blocks: int) -> None:
    """The backbone's first blocks, as our configs do, for more steps in the same time."""
    if blocks:
        vit = module.model.backbone[0].encoder.encoder
        vit.embeddings.requires_grad_(False)
        vit.encoder.layer[:blocks].requires_grad_(False)


def main(job: Job) -> None:
    budget = Budget(job)
    seed_everything(job.seed)
    # Without a checkpoint, only Base has a pretrained backbone.
    weights = Path(job.weights or "").name
    variant = job.settings.get("variant") or next((name for name in _VARIANTS if name.lower() in weights), "Base")
    network, training = model_config(job, variant), train_config(job, budget)
    module, data = Module(network, training), RFDETRDataModule(network, training)
    freeze(module, job.settings.get("frozen_blocks", 6 if job.device == "cpu" else 0))

    index = torch.device(job.device).index
    trainer = build_trainer(
        training,
        network,
        extra_callbacks=[Clock(budget)],
        devices=1 if index is None else [index],
        precision={"bf16": "bf16-mixed", "fp16": "16-mixed", "fp32": "32-true"}[job.precision],
        limit_val_batches=0,
        logger=False,
        enable_model_summary=False,
    )
    trainer.callbacks = [one for one in trainer.callbacks if not isinstance(one, ModelCheckpoint | COCOEvalCallback)]
    trainer.fit(module, datamodule=data)  # it leaves the averaged weights in the module
    print(budget)

    found = []
    for batch in trainer.predict(module, datamodule=data):
        for one in batch:
            rows = torch.column_stack([one[key].float() for key in ("boxes", "scores", "labels")])
            found.append(rows[one["labels"] < len(job.classes)].cpu().numpy())  # it has one class more
    start = weights or ("pretrained DINOv2-S backbone" if variant == "Base" else "random weights")
    job.answer(found, f"{start} ({variant})", budget.seconds())


if __name__ == "__main__":
    main(Job.from_command_line())
