"""COCO AP after the same minutes of training, for us and the peers in turn.

Each clock starts before the data is opened and the model built, and covers the last validation.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch

import vision
from benchmarks import peers
from benchmarks.timing import data_folder
from vision.config import load_config
from vision.data.dataset import open_dataset
from vision.data.loader import BatchSpec, TrainingBatches
from vision.data.transforms.augment import Augmentation
from vision.evaluation.coco import coco_metrics
from vision.inference.evaluate import detect_split
from vision.runtime.device import Hardware
from vision.structures import Sizing
from vision.training.schedule import Schedule
from vision.utils.allocator import freed_memory_kept

OURS = {
    "swin": ("detr_swin", {}),
    "vit": ("detr_vit", {}),
    "resnet": ("detr_swin", {"model.backbone.name": "resnet50"}),
}
PEERS = {"rfdetr": peers.RFDetr, "rtdetr": peers.RTDetr, "detr": peers.Detr, "faster_rcnn": peers.FasterRCNN}


def train_ours(name: str, data: Path, settings: dict) -> float:
    config, changes = OURS[name]
    with tempfile.TemporaryDirectory() as out:
        return vision.train(config, data, out, overrides=settings | changes).metrics["AP"]


@freed_memory_kept()
def train_peer(name: str, data: Path, settings: dict) -> float:
    """With our loader and our schedule of rates. Flips are the only augmentation."""
    started, config, hardware = (
        time.monotonic(),
        load_config("detr_swin", settings | {"train.batch_size": 2}),
        Hardware.choose("cpu"),
    )
    dataset = open_dataset(data, splits=["train", "val"])
    train, val, batch_size = dataset.splits["train"], dataset.splits["val"], config.train.batch_size
    torch.manual_seed(config.seed)
    peer = PEERS[name](len(dataset.categories)).train()
    peer.freeze_early_layers()
    optimiser, sizing, schedule = peer.optimiser(), Sizing(peer.size), Schedule(config, len(train), len(val))
    batches = TrainingBatches(train, Augmentation(sizing, flip=0.5, scale=(1, 1), crop=1, colour=0), config.seed)
    while schedule.done < 1:
        for group in optimiser.param_groups:
            group["lr"] = group["peak_lr"] * schedule.rate()
        positions = range(schedule.state.step * batch_size, (schedule.state.step + 1) * batch_size)
        (batch,) = batches[BatchSpec(positions, peer.size, mosaic=0)]
        peer.step(optimiser, hardware.autocast(), batch.images, batch.targets)
        schedule.advance(time.monotonic() - started)
    print(f"{name} trained for {schedule.epoch:.1f} epochs")
    model = vision.Model(peer, dataset.categories, sizing, hardware)
    return coco_metrics(val, dataset.categories, detect_split(model, val, dataset.categories))["AP"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["bccd", "aquarium"], help="folders, or names in VIPER_DATA")
    parser.add_argument("--models", nargs="+", default=list(OURS | PEERS), choices=OURS | PEERS)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    settings = {"train.minutes": options.minutes, "train.device": "cpu", "seed": options.seed}
    for dataset in options.datasets:
        data, scores = Path(dataset) if Path(dataset).exists() else data_folder() / dataset, {}
        for name in options.models:
            start = time.monotonic()
            scores[name] = (train_ours if name in OURS else train_peer)(name, data, settings)
            print(f"== {dataset}, {name}: AP {scores[name]:.3f} in {time.monotonic() - start:.0f} s", flush=True)
        if best_peer := max((score for name, score in scores.items() if name in PEERS), default=0):
            ratios = [f"{name} {score / best_peer:.2f}x" for name, score in scores.items() if name in OURS]
            print(f"== {dataset}, AP over the best peer's: {', '.join(ratios)}")


if __name__ == "__main__":
    main()
