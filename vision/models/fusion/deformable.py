"""Fuse one scale of the two cameras' features.

For the reference cell at x, with f and g the two maps, W the warp, and u and v how far each camera shows anything
there (v is zero where W x is outside the other camera's view):

    query   q = gelu(u * project(f(x)) + v * project(g(W x)))
    read    r = sum_k softmax(weights(q))_k * g(W x + offsets(q)_k)      for each head
    gate    s = sigmoid(gate(q) + log(v / u))                            for each head
    output      (1 - s) * f(x) + s * r + out(q)
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.layers.feed_forward import start_constant
from vision.layers.norm import LayerNorm
from vision.models.fusion.warps import grid, sampled, warped
from vision.ops import deformable_attention

_WIDTH, _DEPTH, _POINTS = 96, 32, 4
_LEAST_PRESENCE = 1e-4


class DeformableFusion(nn.Module):
    """Each reference cell reads the other camera around its aligned place, and a gate weighs the two.

    The queries come from both cameras, so they still see the scene when the reference is dark. Untrained, the result is
    close to the mean of the aligned maps, which a neck that was trained on one camera can use.

    Args:
        channels: Of each camera's map, and of the result.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = channels // math.gcd(channels, _DEPTH)
        self.describe = nn.ModuleList(nn.Sequential(LayerNorm(channels), nn.Linear(channels, _WIDTH)) for _ in range(2))
        self.offsets = nn.Linear(_WIDTH, self.heads * _POINTS * 2)
        self.weights = nn.Linear(_WIDTH, self.heads * _POINTS)
        self.gate = nn.Linear(_WIDTH, self.heads)
        self.out = nn.Linear(_WIDTH, channels)
        for layer in (self.offsets, self.weights, self.gate, self.out):
            start_constant(layer)
        self.offsets.bias = nn.Parameter((grid(2, 2) / 4).repeat(self.heads, 1).flatten())  # in cells

    def forward(self, reference: Tensor, other: Tensor, warps: Tensor, presence: Tensor) -> Tensor:
        """Fuse one level.

        Args:
            reference: [B, channels, H, W], the reference camera's map.
            other: [B, channels, H, W], the other camera's.
            warps: [B, 2, 3] from points of the reference image to the other's.
            presence: [B, 2] from 0 to 1: how far the reference camera and the other one show anything.

        Returns:
            [B, channels, H, W], in the reference camera's geometry.
        """
        rows, columns = reference.shape[2:]
        reference, other = (level.permute(0, 2, 3, 1).flatten(1, 2) for level in (reference, other))  # [B, N, C]
        centres = warped(grid(rows, columns, warps.device), warps)  # [B, N, 2]
        own_presence = presence[:, :1, None]
        other_presence = presence[:, 1:, None] * _in_view(centres, rows, columns)[..., None]

        own = self.describe[0](reference)
        aligned = sampled(self.describe[1](other).unflatten(1, (rows, columns)), centres)
        queries = F.gelu(own * own_presence.to(own.dtype) + aligned * other_presence.to(own.dtype))
        read = self._read(other, queries, centres, rows, columns)

        log_odds = ((other_presence + _LEAST_PRESENCE) / (own_presence + _LEAST_PRESENCE)).log()
        share = (self.gate(queries).float() + log_odds).sigmoid()  # the other camera's, [B, N, heads]
        reference = reference.unflatten(-1, (self.heads, -1))
        mixed = reference.lerp(read.view_as(reference), share[..., None].to(read.dtype)).flatten(2)
        return (mixed + self.out(queries)).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)

    def _read(self, other: Tensor, queries: Tensor, centres: Tensor, rows: int, columns: int) -> Tensor:
        """Deformable attention to the cells `other` [B, N, C], around each query's centre."""
        x, y = centres.unbind(-1)
        across, down = self.offsets(queries).float().unflatten(-1, (-1, 2)).unbind(-1)
        locations = torch.stack([(x[..., None] + 1) / 2 + across / columns, (y[..., None] + 1) / 2 + down / rows], -1)
        weights = self.weights(queries).view(-1, _POINTS).T.float().softmax(0).T  # a CPU is slow on a short last axis
        layout = *queries.shape[:2], self.heads, 1, _POINTS
        values = other.unflatten(-1, (self.heads, -1))
        return deformable_attention(values, [(rows, columns)], locations.view(*layout, 2), weights.reshape(layout))


def _in_view(centres: Tensor, rows: int, columns: int) -> Tensor:
    """[B, N] the share of a cell at each of `centres` [B, N, 2] that lies inside the image."""
    x, y = centres.unbind(-1)
    return ((1 - x.abs()) * (columns / 2) + 0.5).clamp(0, 1) * ((1 - y.abs()) * (rows / 2) + 0.5).clamp(0, 1)
