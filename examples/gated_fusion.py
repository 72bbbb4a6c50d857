"""A fusion module for aligned colour and thermal pairs, which learns where to trust each camera.

viper-detr train detr_swin_rgbt --data PAIRS --plugin examples/gated_fusion.py model.fusion.name=gated
viper-detr predict runs/detr_swin_rgbt colour.jpg --thermal heat.png --plugin examples/gated_fusion.py
"""

import torch
from torch import Tensor, nn

import vision


@vision.register("fusion", "gated")
class GatedFusion(nn.Module):
    """Mixes the two cameras cell by cell, so that thermal can lead in a shadow and colour in the sun beside it.

    Args:
        channels: Of each level's maps.
        hidden: The width of each gate. A config sets it as `model.fusion.hidden`.
    """

    def __init__(self, channels: list[int], hidden: int = 32) -> None:
        super().__init__()
        self.gates = nn.ModuleList(make_gate(2 * width, hidden) for width in channels)

    def forward(self, reference: list[Tensor], other: list[Tensor], presence: Tensor) -> list[Tensor]:
        # Added to the logits, this leaves a blank camera no share, whatever the gate says.
        prior = presence.clamp(min=1e-6).log()[:, :, None, None]  # [B, 2, 1, 1]
        fused = []
        for gate, first, second in zip(self.gates, reference, other, strict=True):
            logits = gate(torch.cat([first, second], dim=1))  # [B, 2, H, W]
            shares = (logits + prior).softmax(dim=1)
            fused.append(shares[:, :1] * first + shares[:, 1:] * second)
        return fused


def make_gate(channels: int, hidden: int) -> nn.Module:
    """Gives a logit for each camera. Both start at zero, so training starts from the plain mean."""
    logits = nn.Conv2d(hidden, 2, kernel_size=3, padding=1)
    nn.init.zeros_(logits.weight)
    nn.init.zeros_(logits.bias)
    return nn.Sequential(nn.Conv2d(channels, hidden, kernel_size=1), nn.GELU(), logits)
