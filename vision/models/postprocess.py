"""From a head's output to scored, labelled boxes. There is no non-maximum suppression."""

import torch
from torch import Tensor

from vision.ops.boxes import to_corners
from vision.structures import Output


def class_scores(output: Output) -> Tensor:
    """[B, Q, classes] from 0 to 1."""
    if output.softmax:
        return output.logits.softmax(-1)[..., :-1]  # without 'no object'
    return output.logits.sigmoid()


def decode(output: Output, all_labels: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Rank a detector's predictions.

    Args:
        output: What the detector returned.
        all_labels: Take the best Q pairs of query and label, so that a box can come twice: that is how heads
            with independent class scores are scored on COCO. Otherwise each query gives its best label.

    Returns:
        Boxes [B, Q, 4] as corners in 0..1, scores [B, Q] and labels [B, Q], best first.
    """
    probs = class_scores(output)
    if all_labels and not output.softmax:
        scores, pairs = probs.flatten(1).topk(probs.shape[1])
        queries, labels = pairs // probs.shape[2], pairs % probs.shape[2]
    else:
        scores, labels = probs.max(-1)
        scores, queries = scores.sort(descending=True, stable=True)
        labels = labels.gather(1, queries)
    return torch.take_along_dim(to_corners(output.boxes), queries[..., None], 1).clamp(0, 1), scores, labels
