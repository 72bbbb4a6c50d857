"""A whole training step (forward, matching, loss, backward, clipping, AdamW) beside peers of the same architecture."""

import multiprocessing
import resource
from collections.abc import Callable
from functools import partial

import torch

from benchmarks import peers
from benchmarks.timing import race, report
from vision.checkpoint.backbones import configured_backbones
from vision.config import load_config
from vision.config.build import build_detector, rebuilt_backbone
from vision.data.loader import Batch
from vision.losses import DetectorWithLoss, SetCriterion
from vision.runtime.device import Hardware
from vision.structures import Targets
from vision.training.step import TrainStep

CLASSES, OBJECTS = 7, 20
_LIKE_THE_PEERS = {"model.backbone": {"pretrained": False, "freeze": 0}, "train.muon_lr": None}
_WIDE = {"width": 256, "heads": 8, "dense": False}
RF_DETR_NANO = {
    "model.neck.name": "c2f",
    "model.head": _WIDE | {"cross_heads": 16, "hidden": 2048, "points": 2, "layers": 2, "refine": False, "groups": 13},
}
NANO_VIT = {
    **{"kind": "vit", "width": 384, "depth": 12, "heads": 6, "patch": 16, "grid": 24, "layer_scale": 1.0},
    **{"windows": 2, "outputs": [2, 5, 8, 11], "global_blocks": [3, 6, 9]},
}
DEFORMABLE_DETR = {
    "model.neck": {"name": "linear", "encoder_layers": 6},
    "model.head": _WIDE | {"hidden": 1024, "layers": 6},
}


def batch(side: int, images: int = 2) -> Batch:
    torch.manual_seed(0)
    shape = images, OBJECTS
    boxes = torch.rand(*shape, 4) * torch.tensor([0.7, 0.7, 0.2, 0.2]) + torch.tensor([0.15, 0.15, 0.03, 0.03])
    targets = Targets(torch.randint(CLASSES, shape), boxes, torch.ones(shape, dtype=bool))
    return Batch(torch.randint(256, (images, side, side, 3), dtype=torch.uint8).permute(0, 3, 1, 2), targets, [])


def trainer(device: str, settings: dict, spec: dict | None = None, config: str = "detr_swin") -> TrainStep:
    config = load_config(config, settings)
    backbones = [rebuilt_backbone(config.model, spec)] if spec else configured_backbones(config.model)
    network = DetectorWithLoss(build_detector(config.model, CLASSES, *backbones), SetCriterion())
    return TrainStep(network, config.train, Hardware.choose(device), compiled=settings.get("train.compile", False))


def our_step(hardware: Hardware, settings: dict, data: Batch, spec: dict | None = None) -> Callable[[], object]:
    return partial(trainer(str(hardware.device), _LIKE_THE_PEERS | settings, spec), [data])


def peer_step(hardware: Hardware, data: Batch, name: str, *options: object) -> Callable[[], object]:
    """Its batch lies on the device already."""
    peer = getattr(peers, name)(CLASSES, *options).train().to(hardware.device)
    images, targets = data.images.to(hardware.device), data.targets.map(lambda tensor: tensor.to(hardware.device))
    return partial(peer.step, peer.optimiser(), hardware.autocast(), images, targets)


def _peak_megabytes(make_step: Callable[[], Callable[[], object]]) -> int:
    step = make_step()
    step(), step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def loss_share() -> float:
    """Matching and loss, forward + backward, as a share of a step of the shipped recipe."""
    shipped, data = trainer("cpu", {}), batch(448)
    with shipped.hardware.autocast():
        output = shipped.network.detector(data.images)
    ends = [end for one in (output, *output.auxiliary, output.dense) for end in (one.logits, one.boxes)]
    times = race(
        {
            "loss": lambda: torch.autograd.grad(
                sum(SetCriterion()(output, data.targets).values()), ends, retain_graph=True
            ),
            "step": partial(shipped, [data]),
        },
        rounds=3,
    )
    return times["loss"] / times["step"]


def main() -> None:
    hardware = Hardware.choose("cpu")
    makers = {
        "viper": partial(our_step, hardware, DEFORMABLE_DETR, batch(448)),
        "transformers": partial(peer_step, hardware, batch(448), "DeformableDetr", 448),
    }
    # A child's peak starts from its parent's, so these go first.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        peaks = {name: pool.apply(_peak_megabytes, [make]) for name, make in makers.items()}
    report("Step of Swin-T with a deformable encoder", race({name: make() for name, make in makers.items()}, rounds=5))
    print("  peak memory:", ", ".join(f"{name} {peak} MB" for name, peak in peaks.items()))

    steps = {
        "viper": our_step(hardware, RF_DETR_NANO, batch(384), NANO_VIT),
        "rfdetr": peer_step(hardware, batch(384), "RFDetr", "Nano", 13),
    }
    report("Step of RF-DETR Nano", race(steps, rounds=5))
    print(f"Matching and loss: {loss_share():.1%} of a step")


if __name__ == "__main__":
    main()
