"""Contrastive denoising (DINO, Zhang et al., 2022) on a fixed budget of queries."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.ops.boxes import to_centres, to_corners
from vision.structures import DenoisingQueries, Targets

_LABEL_NOISE = 0.25
_LEAST_SIDE = 1e-4


class Denoiser(nn.Module):
    """Makes pairs of queries from true boxes: one a little off, to be restored, and one far off, to be rejected.

    The pairs go round an image's objects in random order, so a crowded image gives a sample of its objects and a
    sparse one gives each many times. Each round is hidden from the others and from the ordinary queries.

    Args:
        width: The width of the tokens.
        classes: The number of classes.
        queries: The number N of denoising queries, two for each pair.
    """

    def __init__(self, width: int, classes: int, queries: int) -> None:
        super().__init__()
        self.queries = queries
        self.labels = nn.Embedding(classes, width)

    def draw(self, targets: Targets) -> DenoisingQueries:
        """New random labels [B, N] and boxes [B, N, 4], from the objects of `targets`."""
        slots = torch.arange(self.queries, device=targets.boxes.device)
        pair, far = slots // 2, slots % 2 == 1
        counts = targets.valid.sum(1, keepdim=True)
        order = torch.rand_like(targets.boxes[..., 0]).masked_fill(~targets.valid, 2).argsort(1)
        objects = order.gather(1, pair % counts.clamp(min=1))  # [B, N]

        labels = targets.labels.gather(1, objects)
        swapped = torch.rand(labels.shape, device=labels.device) < _LABEL_NOISE
        labels = torch.where(swapped, torch.randint_like(labels, self.labels.num_embeddings), labels)

        boxes = targets.boxes.gather(1, objects[..., None].expand(-1, -1, 4))
        distance = torch.rand_like(boxes) + far[:, None]  # in half sides: under 1, or from 1 to 2 if far
        sign = 2 * torch.randint_like(boxes, 2) - 1
        half_sides = boxes[..., 2:].repeat(1, 1, 2) / 2
        boxes = to_centres((to_corners(boxes) + distance * sign * half_sides).clamp(0, 1))
        boxes = torch.cat([boxes[..., :2], boxes[..., 2:].abs().clamp(min=_LEAST_SIDE)], -1)

        is_background = far | (counts == 0)
        rounds = pair // counts.clamp(min=1)
        return DenoisingQueries(labels, boxes, objects.masked_fill(is_background, -1), rounds)

    def forward(self, queries: DenoisingQueries, ordinary: int) -> tuple[Tensor, Tensor]:
        """The queries' content [B, N, width], and the self-attention mask [B, Q + N, Q + N], ordinary queries first."""
        rounds = F.pad(queries.rounds, (ordinary, 0), value=-1)
        return self.labels(queries.labels), (rounds[:, :, None] != rounds[:, None]) & (rounds[:, None] >= 0)
