"""From images and targets in torchvision's convention to the batches that a detector takes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from vision.data.targets import padded_targets
from vision.errors import UserError
from vision.structures import Sizing, Targets


def batches_of(
    images: Sequence[Tensor] | Tensor,
    targets: Sequence[Mapping[str, Tensor]],
    sizing: Sizing,
    channels: int,
    classes: int,
) -> list[tuple[Tensor, Targets]]:
    """One batch for each size that the images are resized to, since a detector never sees padding."""
    if len(images) != len(targets) or not len(images):
        raise UserError(f"There are {len(images)} images and {len(targets)} targets. Give one dict for each image.")
    by_size = defaultdict(list)
    for index, (image, target) in enumerate(zip(images, targets, strict=True)):
        if fault := _image_fault(image, channels) or _target_fault(target, image, classes):
            raise UserError(f"Image {index} of the batch: {fault}")
        width, height = sizing.of(image.shape[2], image.shape[1])
        resized = F.interpolate(255 * image[None].float(), (height, width), mode="bilinear", antialias=sizing.antialias)
        by_size[width, height].append((resized[0], *_objects_and_regions(target, image)))

    batches = []
    for alike in by_size.values():
        pixels, objects, regions = zip(*alike, strict=True)
        batch = padded_targets(objects, regions)
        if channels == 4:  # the pairs count as aligned
            batch.warps = torch.eye(2, 3).repeat(len(pixels), 1, 1)
        batches.append((torch.stack(pixels), batch))
    return batches


def _objects_and_regions(target: Mapping[str, Tensor], image: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The labels and corners, from 0 to 1, of each."""
    labels, corners = torch.as_tensor(target["labels"]).cpu(), torch.as_tensor(target["boxes"]).cpu().reshape(-1, 4)
    corners = (corners.float() / torch.tensor([image.shape[2], image.shape[1]] * 2)).clamp(0, 1)
    crowd = torch.as_tensor(target.get("iscrowd", torch.zeros_like(labels))).cpu().bool()
    return [(labels[chosen], corners[chosen]) for chosen in (~crowd, crowd)]


def _image_fault(image: Tensor, channels: int) -> str | None:
    if not (torch.is_tensor(image) and image.is_floating_point() and image.ndim == 3 and len(image) == channels):
        return f"it must be a float tensor [{channels}, height, width]."
    if not (image.min() >= -0.5 and image.max() <= 1.5):  # augmentation may overshoot a little, and NaN fails
        return "its values must run from 0 to 1. The model normalises them itself."
    return None


def _target_fault(target: Mapping[str, Tensor], image: Tensor, classes: int) -> str | None:
    if not (isinstance(target, Mapping) and {"boxes", "labels"} <= target.keys()):
        return "its target must be a dict with 'boxes' and 'labels'."
    boxes, labels = torch.as_tensor(target["boxes"]), torch.as_tensor(target["labels"])
    if not (boxes.numel() or labels.numel()):
        return None
    if labels.ndim != 1 or boxes.shape != (len(labels), 4):
        return f"'boxes' must be [N, 4] and 'labels' [N], not {list(boxes.shape)} and {list(labels.shape)}."
    if torch.as_tensor(target.get("iscrowd", labels)).shape != labels.shape:
        return "'iscrowd' must be [N], like 'labels'."
    if (labels != labels.long()).any() or labels.min() < 0 or labels.max() >= classes:
        return f"labels must be whole numbers from 0 to {classes - 1}. There is no background class."
    return _boxes_fault(boxes, *image.shape[1:])


def _boxes_fault(boxes: Tensor, height: int, width: int) -> str | None:
    if hasattr(boxes, "format") and boxes.format.name != "XYXY":  # torchvision's BoundingBoxes
        return f"boxes must be x1, y1, x2, y2, but are {boxes.format.name}. Use v2.ConvertBoundingBoxFormat."
    are_fractions = boxes.max() <= 1 < min(height, width)
    if are_fractions or not (boxes.isfinite().all() and (boxes[:, 2:] > boxes[:, :2]).all()):
        return "boxes must be x1, y1, x2, y2 in pixels, and not empty."
    if (boxes[:, 2:] <= 0).any() or boxes[:, 0].max() >= width or boxes[:, 1].max() >= height:
        return f"a box lies outside its {width} x {height} pixels. Resize and crop the boxes with the image."
    return None
