"""The parts of transformers' config files that all its detectors share."""

import logging
from typing import Any

from vision.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from vision.checkpoint.hub import Published
from vision.errors import UserError
from vision.structures import Category, Sizing

UNUSED_ROW = "N/A"  # the name of a row that stands for no class
_LONGEST_SIDE = 8192  # the most that data.max_size takes


def require(source: object, config: dict[str, Any], **supported: object) -> None:
    """Refuse settings that would change the network without changing its weights' names or shapes."""
    faults = [
        f"{key} is {config[key]!r}, not {value!r}"
        for key, value in supported.items()
        if config.get(key, value) != value
    ]
    if faults:
        raise UserError(f"{source} is a variant that is not supported: {'; '.join(faults)}. Use another.")


def categories(config: dict[str, Any], count: int) -> list[Category]:
    """A class's id is its row, which for COCO's checkpoints is COCO's own id."""
    names = config.get("id2label") or {}
    return [Category(row, names.get(str(row), f"LABEL_{row}")) for row in range(count)]


def preprocessing(published: Published, default: Sizing) -> tuple[Sizing, dict[str, Any]]:
    """The sizing, and the mean and std for the backbone's spec. A folder saved without its processor gets defaults."""
    processor = published.settings("preprocessor_config.json", optional=True)
    require(published.source, processor, do_normalize=True, do_resize=True, do_rescale=True)
    normalisation = {
        "mean": processor.get("image_mean", IMAGENET_MEAN),
        "std": processor.get("image_std", IMAGENET_STD),
    }
    if processor.get("size") is None:
        return default, normalisation
    return Sizing(*_sides(published.source, processor), default.antialias), normalisation


def _sides(source: str, processor: dict[str, Any]) -> tuple[int, int | None]:
    """Our size and max_size, for each way in which transformers' processors give a size."""
    size = processor["size"]
    if isinstance(size, int):
        size = {"shortest_edge": size, "longest_edge": processor.get("max_size", 1333)}
    elif isinstance(size, list):
        size = {"height": size[0], "width": size[1]}
    if size.get("shortest_edge"):
        return size["shortest_edge"], size.get("longest_edge") or _LONGEST_SIDE
    if size.get("longest_edge"):
        return size["longest_edge"], size["longest_edge"]
    if size.get("max_height"):
        short, long = sorted([size["max_height"], size["max_width"]])
        if short != long:
            turned = "portrait" if size["max_height"] == short else "landscape"
            logging.getLogger(__name__).warning(
                f"The processor of {source} has max_height {size['max_height']} and max_width {size['max_width']}. "
                f"Here they bound the short and the long side, so {turned} images are larger than in transformers, "
                "and their detections differ."
            )
        return short, long
    require(source, size, width=size["height"])
    return size["height"], None
