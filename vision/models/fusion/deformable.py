"""Fuse one scale of the two cameras' features."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.layers.feed_forward import start_constant
from vision.models.fusion.warps import grid, sampled, warped
from vision.ops import deformable_attention

_WIDTH, _DEPTH, _POINTS = 96, 32, 4
_LEAST_PRESENCE = 1e-4


class DeformableFusion(nn.Module):
    """Each reference cell reads the other camera around its aligned place, and a gate weighs the two.

    The queries come from both cameras, so they still see the scene when the reference is dark. Untrained, the result is
    close to the mean of the aligned maps, which a neck that was trained on one camera can use.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = channels // math.gcd(channels, _DEPTH)
        self.describe = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, _WIDTH)) for _ in range(2)
        )
        self.offsets = nn.Linear(_WIDTH, self.heads * _POINTS * 2)
        self.weights = nn.Linear(_WIDTH, self.heads * _POINTS)
        self.gate = nn.Linear(_WIDTH, self.heads)
        self.out = nn.Linear(_WIDTH, channels)
        for layer in (self.offsets, self.weights, self.gate, self.out):
            start_constant(layer)
        self.offsets.bias = nn.Parameter((grid(2, 2) / 4).repeat(self.heads, 1).flatten())  # in cells

    def forward(self, reference: Tensor, other: Tensor, warps: Tensor, presence: Tensor) -> Tensor:
        """Takes NCHW maps, and for each camera how far it shows anything: [B, 2] from 0 to 1."""
        rows, columns = reference.shape[2:]
        reference, other = (level.permute(0, 2, 3, 1).flatten(1, 2) for level in (reference, other))  # [B, N, C]
        centres = warped(grid(rows, columns, warps.device), warps)
        x, y = centres.unbind(-1)
        in_view = ((1 - x.abs()) * (columns / 2) + 0.5).clamp(0, 1) * ((1 - y.abs()) * (rows / 2) + 0.5).clamp(0, 1)
        own, theirs = presence[:, :1, None], presence[:, 1:, None] * in_view[..., None]

        seen = self.describe[0](reference)
        aligned = sampled(self.describe[1](other).unflatten(1, (rows, columns)), centres)
        queries = F.gelu(seen * own.to(seen.dtype) + aligned * theirs.to(seen.dtype))
        across, down = self.offsets(queries).float().unflatten(-1, (-1, 2)).unbind(-1)
        locations = torch.stack([(x[..., None] + 1) / 2 + across / columns, (y[..., None] + 1) / 2 + down / rows], -1)
        weights = self.weights(queries).view(-1, _POINTS).T.float().softmax(0).T  # a CPU is slow on a short last axis

        odds = ((theirs + _LEAST_PRESENCE) / (own + _LEAST_PRESENCE)).log()
        share = (self.gate(queries).float() + odds).sigmoid()  # the other camera's, [B, N, heads]
        layout = *share.shape, 1, _POINTS
        reference, other = (level.unflatten(-1, (self.heads, -1)) for level in (reference, other))
        read = deformable_attention(other, [(rows, columns)], locations.view(*layout, 2), weights.reshape(layout))
        mixed = reference.lerp(read.view_as(reference), share[..., None].to(read.dtype)).flatten(2)
        return (mixed + self.out(queries)).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
