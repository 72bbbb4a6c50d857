"""The pixels that a model sees: one image, or a colour and a thermal image stacked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vision.data.images import ImageSource, read_image
from vision.data.transforms.resize import resize
from vision.structures import Cameras

Size = tuple[int, int]  # width, height


@dataclass(frozen=True)
class Frame:
    pixels: np.ndarray  # [H, W, 3] uint8, or 4 with thermal last
    size: Size  # of the image that boxes refer to
    other_size: Size | None = None  # of the other camera's image, if there is one


def read_frame(sources: Sequence[ImageSource | None], cameras: Cameras, size: Size | None = None) -> Frame:
    """`sources` is one image, or the colour and the thermal one. Of those two, one may be None, and is then black.

    Boxes will refer to the image of the camera `frame`, or else to the one that is there, unless `size` is given.
    """
    named = zip(["visible", "thermal"] if cameras.use == "both" else [cameras.use], sources, strict=True)
    levels = {"thermal": cameras.levels, cameras.use: cameras.levels}  # of a pair, they are the thermal camera's
    images = {
        camera: read_image(source, levels.get(camera), grey=camera == "thermal")
        for camera, source in named
        if source is not None
    }
    sizes = {camera: (pixels.shape[1], pixels.shape[0]) for camera, pixels in images.items()}
    if cameras.use != "both":
        pixels = images[cameras.use]
        return Frame(pixels.repeat(3, 2) if cameras.use == "thermal" else pixels, size or sizes[cameras.use])

    width, height = map(max, zip(*sizes.values(), strict=True))  # so that neither camera loses detail
    layers = [
        resize(images[camera], width, height) if camera in images else np.zeros((height, width, depth), np.uint8)
        for camera, depth in (("visible", 3), ("thermal", 1))
    ]
    reference = cameras.frame if cameras.frame in sizes else next(iter(sizes))
    other_size = next((sizes[camera] for camera in sizes if camera != reference), None)
    return Frame(np.dstack(layers), size or sizes[reference], other_size)
