"""One-to-many matching of feature cells to objects, which gives the first stage several examples of each."""

import torch
from torch import Tensor

from vision.ops.boxes import iou, to_corners
from vision.structures import Predictions, Targets

CELLS_PER_OBJECT = 4


@torch.no_grad()
def dense_match(cells: Predictions, shapes: list[tuple[int, int]], targets: Targets) -> Tensor:
    """For predictions [B, S, ...], the object of each cell [B, S], or -1 for background.

    An object takes the cells around its centre that already predict it best. A cell that two objects want goes to the
    one that it predicts better.
    """
    nearby, allowed = _cells_around(targets.boxes, shapes)  # [B, G, candidates]
    images = torch.arange(len(nearby), device=nearby.device)[:, None, None]
    overlap = iou(to_corners(cells.boxes[images, nearby]), to_corners(targets.boxes)[:, :, None])
    prob = cells.logits[images, nearby, targets.labels[..., None]].sigmoid()
    score = (overlap * prob**0.1).nan_to_num().masked_fill(~(allowed & targets.valid[..., None]), -1)
    score, best = score.topk(CELLS_PER_OBJECT)
    score, target = score.flatten(1), nearby.gather(2, best).flatten(1)

    nothing = torch.full_like(cells.boxes[..., 0], -1)
    won = (score >= 0) & (score == nothing.scatter_reduce(1, target, score, "amax").gather(1, target))
    objects = torch.arange(target.shape[1], device=target.device) // CELLS_PER_OBJECT
    return nothing.long().scatter_reduce(1, target, torch.where(won, objects, -1), "amax")


def _cells_around(boxes: Tensor, shapes: list[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    """The 3x3 cells at each box's centre on every level, and whether each is the middle one or lies inside the box."""
    steps = torch.arange(-1, 2, device=boxes.device)
    indices, allowed, first = [], [], 0
    for height, width in shapes:
        (x, x_in_map, x_in_box), (y, y_in_map, y_in_box) = (
            _along(boxes[..., axis, None], boxes[..., axis + 2, None], length, steps)
            for axis, length in enumerate((width, height))
        )
        inside = (x_in_box[..., None] & y_in_box[..., None, :]) | ((steps[:, None] == 0) & (steps == 0))
        allowed.append((inside & x_in_map[..., None] & y_in_map[..., None, :]).flatten(2))
        indices.append((first + y[..., None, :] * width + x[..., None]).flatten(2))
        first += height * width
    return torch.cat(indices, -1), torch.cat(allowed, -1)


def _along(centre: Tensor, size: Tensor, length: int, steps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """On one axis: the cells at these steps from the centre's, whether each is in the map, and whether in the box."""
    cells = (centre * length).long().clamp(max=length - 1) + steps
    in_box = ((cells + 0.5) / length - centre).abs() < size / 2
    return cells.clamp(0, length - 1), (cells >= 0) & (cells < length), in_box
