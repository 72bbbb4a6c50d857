"""The training loss. Call it outside autocast: predictions arrive in fp32 and stay so."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vision.boxes import generalized_iou, iou
from vision.detr.dense_matcher import CELLS_PER_OBJECT, dense_match
from vision.detr.matcher import hungarian_match
from vision.structures import Output, Predictions, Targets

_L1_WEIGHT, _GIOU_WEIGHT = 5.0, 2.0
_NO_OBJECT_WEIGHT = 0.1


def detection_loss(output: Output, targets: Targets, totals: tuple[int, int] | None = None) -> dict[str, Tensor]:
    """Named terms, to be summed.

    `totals` gives the images and objects of the whole optimiser step when this batch is only a part of it, so that the
    parts' gradients add up to the whole's.
    """
    images, objects = totals or (len(targets.counts), sum(targets.counts))
    per_object = 1 / (max(objects, 1) * output.groups)

    layers = _stacked([*output.auxiliary, output])
    matches = hungarian_match(layers, targets, output.groups, output.softmax)
    classes, boxes = _matched_losses(layers, matches, targets, output.softmax)
    if output.softmax:  # a weighted mean over all queries, as in DETR
        classes = classes / (objects + _NO_OBJECT_WEIGHT * max(images * matches.shape[2] - objects, 0))
    else:
        classes = classes * per_object
    losses = {"class": classes.sum(), "box": boxes.sum() * per_object}

    if output.dense:
        matches = dense_match(output.dense, output.shapes, targets)
        classes, boxes = _matched_losses(_stacked([output.dense]), matches[None], targets)
        losses["proposal"] = (classes + boxes).sum() * per_object / CELLS_PER_OBJECT
    if output.denoised_objects is not None:
        matches = output.denoised_objects.expand(len(output.denoised), -1, -1)
        classes, boxes = _matched_losses(_stacked(output.denoised), matches, targets)
        objects_per_pair = targets.valid.sum(1) / (matches.shape[2] / 2)
        losses["denoising"] = ((classes + boxes) * objects_per_pair).sum() * per_object
    return losses


def _stacked(sets: list[Predictions]) -> Predictions:
    return Predictions(torch.stack([one.logits for one in sets]), torch.stack([one.boxes for one in sets]))


def _matched_losses(
    sets: Predictions, matches: Tensor, targets: Targets, softmax: bool = False
) -> tuple[Tensor, Tensor]:
    """Each image's class loss and box loss, [B], summed over the layers and queries of `matches` [layers, B, Q]."""
    layer, image, query = (matches >= 0).nonzero(as_tuple=True)
    objects = matches[layer, image, query]
    boxes, wanted, labels = (
        sets.boxes[layer, image, query],
        targets.boxes[image, objects],
        targets.labels[image, objects],
    )
    box = _L1_WEIGHT * (boxes - wanted).abs().sum(-1) + _GIOU_WEIGHT * (1 - generalized_iou(boxes, wanted))

    if softmax:
        truth = torch.full_like(matches, sets.logits.shape[-1] - 1).index_put((layer, image, query), labels)
        errors = F.cross_entropy(sets.logits.movedim(-1, 1), truth, reduction="none")
        classes = torch.where(matches >= 0, errors, errors * _NO_OBJECT_WEIGHT).sum((0, 2))
    else:
        classes = _iou_aware_bce(sets.logits, (layer, image, query, labels), iou(boxes.detach(), wanted)).sum((0, 2, 3))
    return classes, box.new_zeros(matches.shape[1]).index_add(0, image, box)


def _iou_aware_bce(logits: Tensor, positives: tuple[Tensor, ...], overlap: Tensor) -> Tensor:
    """Align-DETR's loss: a match should score as high as its box is good, and easy background counts little."""
    chance = logits.sigmoid()
    quality = (chance[positives].detach() ** 0.25 * overlap**0.75).clamp(min=0.01)
    matched = F.binary_cross_entropy_with_logits(logits[positives], quality, reduction="none")
    return (chance**2 * F.softplus(logits)).index_put(positives, matched)
