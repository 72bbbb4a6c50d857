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


class Optimisers:
    """Their rates and all their state are tensors from the start, so that a step can be replayed as a graph."""

    def __init__(self, network: DetectorWithLoss, config: TrainConfig, precision: str) -> None:
        detector, self.muon_lr = network.detector, config.muon_lr or 0.0
        self._names: dict[Tensor, str] = {
            parameter: name for name, parameter in network.named_parameters() if parameter.requires_grad
        }
        layers = [layer for stage in detector.backbone.stages() for layer in stage]
        pretrained_rates: dict[Tensor, float] = {
            parameter: config.backbone_lr * config.layer_decay**depth
            for depth, layer in enumerate(reversed(layers))
            for parameter in layer.parameters()
        }
        # Only these decay: not biases, norms, positions or queries.
        matrices = {m.weight for m in detector.modules() if isinstance(m, nn.Linear | nn.Conv2d | nn.ConvTranspose2d)}
        hidden = matrices - pretrained_rates.keys() - _output_matrices(detector)

        for_muon, for_adamw = [], defaultdict(list)
        for parameter in self._names:
            if self.muon_lr and parameter in hidden and min(parameter.flatten(1).shape) >= _LEAST_MUON_RANK:
                for_muon.append(parameter)
            else:
                decay = config.weight_decay if parameter in matrices else 0.0
                for_adamw[pretrained_rates.get(parameter, config.lr), decay].append(parameter)
        self.muon = Muon(for_muon, config.weight_decay, torch.bfloat16 if precision == "bf16" else torch.float32)
        groups = [{"params": ps, "peak_lr": lr, "weight_decay": decay} for (lr, decay), ps in for_adamw.items()]
        self.adamw: Any = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        for group in self.adamw.param_groups:
            group["capturable"] = True
            for parameter in group["params"]:
                moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                self.adamw.state[parameter] = moments | {"step": parameter.new_zeros(())}
        self.adamw._warned_capturable_if_run_uncaptured = True  # being fused, it is no slower for it

    def step(self, rate: Tensor, divisor: Tensor, skipped: Tensor) -> None:
        """Take a step at `rate` times the peak rates, on the gradients over `divisor`, unless `skipped` is 1."""
        for group in self.adamw.param_groups:
            group["lr"] = rate * group["peak_lr"]
        self.adamw.grad_scale, self.adamw.found_inf = divisor, skipped  # as GradScaler hands them to a fused optimiser
        self.adamw.step()
        self.muon.step(rate * self.muon_lr, divisor, skipped)

    def tensors(self) -> dict[str, Tensor]:
        """The state itself, by names such as exp_avg/detector.head.norm.bias."""
        states = [*self.adamw.state.items(), *self.muon.state.items()]
        return {f"{slot}/{self._names[parameter]}": one for parameter, state in states for slot, one in state.items()}


def _output_matrices(detector: Detector) -> set[Tensor]:
    """Those whose rows each mean something of their own: a class, a coordinate, a sampling point."""
    matrices: set[Tensor] = set()
    for module in detector.modules():
        if isinstance(module, Float32Linear):
            matrices.add(module.weight)
        elif isinstance(module, DeformableAttention):
            matrices |= {module.offsets.weight, module.weights.weight}
    return matrices
