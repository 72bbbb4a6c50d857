"""Estimate how the other camera's image lies on the reference camera's, from the correlation of their features."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.layers.norm import ChannelNorm
from vision.models.fusion.warps import grid, sampled, warped
from vision.structures import Alignment, Votes

_HIDDEN, _DEPTH = 64, 32
_MOTIONS = (  # the ways in which two cameras differ, each at its usual size
    (0.10, ((0, 0, 1), (0, 0, 0))),  # shift
    (0.10, ((0, 0, 0), (0, 0, 1))),
    (0.08, ((1, 0, 0), (0, 1, 0))),  # scale
    (0.04, ((0, -1, 0), (1, 0, 0))),  # rotation
    (0.01, ((0, 1, 0), (1, 0, 0))),  # shear, which rotation gains when an image is stretched to a square
    (0.005, ((1, 0, 0), (0, -1, 0))),  # aspect
)


class Aligner(nn.Module):
    """A wide search at half the resolution, then narrow ones around its result."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.describe = nn.ModuleList(
            nn.Sequential(
                ChannelNorm(channels),
                nn.Conv2d(channels, _HIDDEN, 1),
                nn.GELU(),
                nn.Conv2d(_HIDDEN, _HIDDEN, 3, padding=1),
                nn.GELU(),
                nn.Conv2d(_HIDDEN, _DEPTH, 3, padding=1),
            )
            for _ in range(2)
        )
        self.wide, self.narrow = Search(cells=32, regions=4, radius=5), Search(cells=64, regions=8, radius=2)

    def forward(self, reference: Tensor, other: Tensor, trust: Tensor) -> Alignment:
        """Takes NCHW maps. With a `trust` [B] of zero there is no evidence, and the warp is the identity."""
        described = [describe(level) for describe, level in zip(self.describe, (reference, other), strict=True)]
        with torch.autocast(reference.device.type, enabled=False):
            fine = [F.normalize(level.float(), dim=1) for level in described]
            fine = [level - level.mean((2, 3), keepdim=True) for level in fine]  # as if outside the map were average
            coarse = [F.avg_pool2d(F.pad(level, (1, 1, 1, 1)), 3, 1) for level in fine]
            warps, votes = torch.eye(2, 3, device=trust.device).expand(trust.shape[0], 2, 3), []
            for search, maps in ((self.wide, coarse), (self.narrow, fine), (self.narrow, fine)):
                votes.append(search(*maps, warps.detach(), trust))
                warps = votes[-1].result
        return Alignment(warps, votes, trust)


class Search(nn.Module):
    """Each region of the reference image votes on its own small move, and one warp is fitted to the votes.

    The images are read on a grid of `cells` each way, in `regions` each way, with moves of up to `radius` cells.
    """

    centres: Tensor
    inside: Tensor
    around: Tensor
    moves: Tensor
    pairs: Tensor
    motions: Tensor

    def __init__(self, cells: int, regions: int, radius: int) -> None:
        super().__init__()
        side, span, self.step = cells // regions, 2 * radius + 1, 2 / cells
        reach, centres = side + 2 * radius, grid(regions, regions)
        inside, around, moves = (grid(n, n) * (n / cells) for n in (side, reach, span))
        pairs = torch.cdist((inside[:, None] + moves).flatten(0, 1), around).argmin(1).view(side**2, span**2)
        geometry = {
            "centres": centres,  # [regions, 2]
            "inside": (centres[:, None] + inside).flatten(0, 1),  # the cells of each region
            "around": (centres[:, None] + around).flatten(0, 1),  # the cells that they can move to
            "moves": moves,
            "pairs": (pairs + torch.arange(side**2)[:, None] * reach**2).T.flatten(),  # which two cells each move joins
            "motions": torch.stack([size * torch.tensor(motion) for size, motion in _MOTIONS]),
        }
        for name, tensor in geometry.items():
            self.register_buffer(name, tensor, persistent=False)
        self.sharpness = nn.Parameter(torch.tensor(0.0))
        self.confidence = nn.Parameter(torch.tensor(0.0))

    def forward(self, reference: Tensor, other: Tensor, start: Tensor, trust: Tensor) -> Votes:
        own, near = (
            sampled(level.permute(0, 2, 3, 1), points).unflatten(1, (len(self.centres), -1))
            for level, points in (
                (reference, self.inside.expand(start.shape[0], -1, -1)),
                (other, warped(self.around, start)),
            )
        )
        similarity = (own @ near.mT).flatten(2).index_select(2, self.pairs).unflatten(2, (len(self.moves), -1)).mean(3)
        logits = similarity * (100 * (4 * self.sharpness).exp() * trust[:, None, None])  # [B, regions, moves]
        locations = warped((self.centres[:, None] + self.moves).flatten(0, 1), start).unflatten(1, logits.shape[1:])
        return Votes(self.centres, locations, self.step, logits, start + self._correction(logits, start))

    def _correction(self, logits: Tensor, start: Tensor) -> Tensor:
        """Weighted least squares, drawn towards no change. A vote counts in the directions in which it is sharp."""
        probs = logits.softmax(-1)
        mean = probs @ self.moves  # [B, regions, 2]
        apart = self.moves - mean[:, :, None]
        spread = (probs[..., None] * apart).mT @ apart / self.step**2 + 0.05 * torch.eye(2, device=mean.device)
        sureness = 1 + (probs * logits.log_softmax(-1)).sum(-1) / math.log(len(self.moves))
        weight = sureness * (4 * self.confidence).exp() / self.step**2

        effects = warped(self.centres, self.motions).permute(1, 2, 0)  # [regions, 2, motions]
        weighed = _solved(spread, effects.expand(*mean.shape, -1)).mT * weight[..., None, None]
        prior = torch.eye(len(self.motions), device=mean.device)
        amounts = _solved(prior + (weighed @ effects).sum(1), (weighed @ (mean @ start[..., :2].mT)[..., None]).sum(1))
        return (amounts[..., None] * self.motions).sum(1)


def _solved(matrix: Tensor, values: Tensor) -> Tensor:
    """inverse(matrix) @ values, for small positive definite matrices. ONNX has no operator for it."""
    size = matrix.shape[-1]
    rows, unit = torch.cat([matrix, values], -1), torch.eye(size, device=matrix.device)
    for pivot in range(size):
        row = rows[..., pivot, None, :]
        rows = rows - (rows[..., pivot, None] - unit[:, pivot, None]) * (row / row[..., pivot, None])
    return rows[..., size:]
