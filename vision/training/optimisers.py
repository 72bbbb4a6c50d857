"""AdamW with lower rates for the pretrained layers, and Muon for the hidden matrices of the neck and head."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from vision.config import TrainConfig
from vision.layers.deformable import DeformableAttention
from vision.layers.feed_forward import Float32Linear
from vision.losses import DetectorWithLoss
from vision.models.detector import Detector
from vision.training.muon import Muon

_LEAST_MUON_RANK = 16


def build_optimisers(network: DetectorWithLoss, config: TrainConfig, precision: str) -> list[torch.optim.Optimizer]:
    detector = network.detector
    layers = [layer for stage in detector.backbone.stages() for layer in stage]
    pretrained_rates: dict[Tensor, float] = {
        parameter: config.backbone_lr * config.layer_decay**depth
        for depth, layer in enumerate(reversed(layers))
        for parameter in layer.parameters()
    }
    # Only these decay: not biases, norms, positions or queries.
    matrices = {m.weight for m in detector.modules() if isinstance(m, nn.Linear | nn.Conv2d | nn.ConvTranspose2d)}
    for_muon = set()
    if config.muon_lr:
        for_muon = matrices - pretrained_rates.keys() - _output_matrices(detector)
        for_muon = {matrix for matrix in for_muon if min(matrix.flatten(1).shape) >= _LEAST_MUON_RANK}

    def grouped(parameters: list[nn.Parameter], lr: float) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for p in parameters:
            groups[pretrained_rates.get(p, lr), config.weight_decay * (p in matrices)].append(p)
        return [{"params": ps, "lr": at, "peak_lr": at, "weight_decay": wd} for (at, wd), ps in groups.items()]

    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    adamw = torch.optim.AdamW(
        grouped([p for p in trainable if p not in for_muon], config.lr), betas=(0.9, 0.99), fused=True
    )
    if not (for_muon and config.muon_lr):
        return [adamw]
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    return [adamw, Muon(grouped([p for p in trainable if p in for_muon], config.muon_lr), dtype)]


def scale_rates(optimiser: torch.optim.Optimizer, factor: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = group["peak_lr"] * factor


def _output_matrices(detector: Detector) -> set[Tensor]:
    """Those whose rows each mean something of their own: a class, a coordinate, a sampling point."""
    matrices: set[Tensor] = set()
    for module in detector.modules():
        if isinstance(module, Float32Linear):
            matrices.add(module.weight)
        elif isinstance(module, DeformableAttention):
            matrices |= {module.offsets.weight, module.weights.weight}
    return matrices
