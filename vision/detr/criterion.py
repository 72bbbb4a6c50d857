"""The training loss. Call it outside autocast: predictions arrive in fp32 and stay so."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vision.boxes import generalized_iou, iou, share_inside
from vision.detr.dense_matcher import CELLS_PER_OBJECT, dense_match
from vision.detr.matcher import hungarian_match
from vision.fusion.loss import alignment_loss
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
    if output.alignment and targets.warps is not None:
        losses["alignment"] = alignment_loss(output.alignment, targets.warps) / images
    return losses


def _stacked(sets: list[Predictions]) -> Predictions:
    return Predictions(torch.stack([one.logits for one in sets]), torch.stack([one.boxes for one in sets]))


def _matched_losses(
    sets: Predictions, matches: Tensor, targets: Targets, softmax: bool = False
) -> tuple[Tensor, Tensor]:
    """Each image's class loss and box loss, [B], summed over the layers and queries of `matches` [layers, B, Q]."""
    # Every query is computed and the unmatched are masked: picking the matched would wait for the device.
    matched, images = matches >= 0, torch.arange(matches.shape[1], device=matches.device)[:, None]
    wanted, labels = targets.boxes[images, matches], targets.labels[images, matches]
    box = _L1_WEIGHT * (sets.boxes - wanted).abs().sum(-1) + _GIOU_WEIGHT * (1 - generalized_iou(sets.boxes, wanted))

    ignored = _in_ignore_regions(sets, targets)
    if softmax:
        truth = labels.where(matched, sets.logits.shape[-1] - 1)
        errors = F.cross_entropy(sets.logits.movedim(-1, 1), truth, reduction="none")
        as_background = errors * _NO_OBJECT_WEIGHT
        if ignored is not None:
            as_background = as_background.masked_fill(ignored.any(-1), 0)
        classes = errors.where(matched, as_background)
    else:
        classes = _iou_aware_bce(sets.logits, labels, matched, iou(sets.boxes.detach(), wanted), ignored)
    return classes.sum((0, 2)), box.where(matched, 0).sum((0, 2))


@torch.no_grad()
def _in_ignore_regions(sets: Predictions, targets: Targets) -> Tensor | None:
    """[layers, B, Q, classes]: whether half of a box lies in an ignore region of that class, as in COCO's scoring."""
    if targets.regions is None or targets.region_labels is None:
        return None
    inside = share_inside(sets.boxes[..., None, :], targets.regions[:, None]) >= 0.5  # [layers, B, Q, R]
    labels = targets.region_labels[:, None].expand_as(inside)
    return torch.zeros_like(sets.logits).scatter_add(-1, labels, inside.to(sets.logits.dtype)) > 0


def _iou_aware_bce(logits: Tensor, labels: Tensor, matched: Tensor, overlap: Tensor, ignored: Tensor | None) -> Tensor:
    """Align-DETR's loss: a match should score as high as its box is good, and easy background counts little."""
    background = logits.sigmoid() ** 2 * F.softplus(logits)
    if ignored is not None:
        background = background.masked_fill(ignored, 0)
    own, as_background = (values.gather(-1, labels[..., None])[..., 0] for values in (logits, background))
    quality = (own.detach().sigmoid() ** 0.25 * overlap**0.75).clamp(min=0.01)
    as_object = F.binary_cross_entropy_with_logits(own, quality, reduction="none")
    return background.sum(-1) + (as_object - as_background).where(matched, 0)
