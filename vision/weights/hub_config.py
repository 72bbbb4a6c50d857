"""The parts of transformers' config files that all its detectors share."""

from typing import Any

from vision.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from vision.errors import UserError
from vision.hub import Published
from vision.structures import Category, Sizing


def require(published: Published, config: dict[str, Any], **supported: object) -> None:
    """Refuse settings that would change the network without changing its weights' names or shapes."""
    faults = [
        f"{key} is {config[key]!r}, not {value!r}"
        for key, value in supported.items()
        if config.get(key, value) != value
    ]
    if faults:
        raise UserError(f"{published.source} is a variant that is not supported: {'; '.join(faults)}. Use another.")


def categories(config: dict[str, Any], count: int) -> list[Category]:
    """A class's id is its row, which for COCO's checkpoints is COCO's own id."""
    names = config.get("id2label") or {}
    return [Category(row, names.get(str(row), f"LABEL_{row}")) for row in range(count)]


def preprocessing(published: Published, default: Sizing) -> tuple[Sizing, dict[str, Any]]:
    """The sizing, and the mean and std for the backbone's spec. A folder saved without its processor gets defaults."""
    processor = published.settings("preprocessor_config.json", optional=True)
    require(published, processor, do_normalize=True, do_resize=True, do_rescale=True)
    size = processor.get("size")
    if size is None:
        sides = default.size, default.max_size
    elif isinstance(size, int):
        sides = size, processor.get("max_size")
    elif "shortest_edge" in size:
        sides = size["shortest_edge"], size["longest_edge"]
    else:
        require(published, size, width=size["height"])
        sides = size["height"], None
    normalisation = {
        "mean": processor.get("image_mean", IMAGENET_MEAN),
        "std": processor.get("image_std", IMAGENET_STD),
    }
    return Sizing(*sides, default.antialias), normalisation
