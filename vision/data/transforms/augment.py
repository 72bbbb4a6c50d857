"""Augmentation. Flip, crop, scale and mosaic together cost one resize of only the pixels that are kept."""

import os
from dataclasses import dataclass, field

import cv2
import numpy as np

from vision.data.transforms.misalign import CHANNELS, ModalityAugment, other_camera, placement, resampled, to_unit
from vision.data.transforms.resize import resize
from vision.structures import Sizing

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or the import makes a web request
import albumentations

_BACKGROUND = 114
_LEAST_VISIBLE = 0.25  # of a box's area; with less in view it is no longer a fair example


@dataclass
class Sample:
    pixels: np.ndarray  # [H, W, 3] uint8, or 4 with thermal last
    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2 in pixels
    labels: np.ndarray  # [N]
    warp: np.ndarray | None = None  # [2, 3] of an augmented pair, as the model gives them
    regions: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))  # [R, 4] ignore regions
    region_labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # [R]


class Augmentation:
    """`flip` is a chance, `scale` a range of zoom, `crop` the least share of a side kept, and `colour` a strength."""

    def __init__(
        self,
        sizing: Sizing,
        flip: float,
        scale: tuple[float, float],
        crop: float,
        colour: float,
        modality: ModalityAugment | None = None,
    ) -> None:
        self.sizing, self.flip, self.scale, self.crop, self.modality = sizing, flip, scale, crop, modality
        jitter = albumentations.ColorJitter(colour, colour, colour, colour / 10, p=1)
        self.recolour = albumentations.Compose([jitter], strict=True) if colour else None

    def __call__(self, samples: list[Sample], side: int, rng: np.random.Generator) -> Sample:
        """A square of `side` pixels from one sample, or a mosaic of four."""
        canvas = np.full((side, side, samples[0].pixels.shape[2]), _BACKGROUND, np.uint8)
        tiles = [(0, 0, side, side)]
        if len(samples) == 4:
            x, y = rng.integers(side * 3 // 10, side * 7 // 10, 2)
            tiles = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]

        blank, warp = self.modality.draw(side, rng) if self.modality else (None, None)
        boxes, labels, regions = [], [], []
        for sample, (left, top, right, bottom) in zip(samples, tiles, strict=True):
            origin = placement(1, np.array([left, top]))
            unwarp = None if warp is None else np.linalg.inv(warp @ origin) @ origin
            placed, kept = self._paint(sample, canvas[top:bottom, left:right], side / self.sizing.size, unwarp, rng)
            placed, objects = placed + np.array([left, top, left, top]), len(sample.boxes)
            boxes.append(placed[:objects][kept[:objects]])
            labels.append(sample.labels[kept[:objects]])
            regions.append(placed[objects:])  # one that is out of view is empty, and has no effect
        if self.recolour:
            self.recolour.set_random_seed(int(rng.integers(2**32)))
            canvas[..., :3] = self.recolour(image=canvas[..., :3])["image"]
        if blank:
            canvas[..., CHANNELS[blank]] = 0
        result = Sample(canvas, np.concatenate(boxes), np.concatenate(labels), regions=np.concatenate(regions))
        result.region_labels = np.concatenate([sample.region_labels for sample in samples])
        if self.modality:
            unit = to_unit((side, side))
            result.warp = np.eye(2, 3) if warp is None else (unit @ warp @ np.linalg.inv(unit))[:2]
        return result

    def _paint(
        self, sample: Sample, tile: np.ndarray, zoom: float, unwarp: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw a random view of the sample on `tile`. Returns its boxes and regions there, and which are still in view.

        With `unwarp`, the other camera shows at each point p of the tile what the reference shows at `unwarp @ p`.
        """
        source, room = np.array(sample.pixels.shape[1::-1]), np.array(tile.shape[1::-1])  # width, height
        zoom *= np.exp(rng.uniform(*np.log(self.scale)))
        scale = zoom * np.array(self.sizing.of(*source)) / source / rng.uniform(self.crop, 1, 2)
        taken = np.minimum(source, np.ceil(room / scale - 1e-6)).astype(int)
        drawn = np.clip(np.round(taken * scale), 1, room).astype(int)
        start, at = rng.integers(source - taken + 1), rng.integers(room - drawn + 1)

        view = sample.pixels[start[1] : start[1] + taken[1], start[0] : start[0] + taken[0]]
        view = resize(view, drawn[0], drawn[1], self.sizing.antialias)
        whole = (np.concatenate([sample.boxes, sample.regions]) - np.tile(start, 2)) * np.tile(drawn / taken, 2)
        to_source = placement(taken / drawn, start)
        if rng.random() < self.flip:
            view = cv2.flip(view, 1)
            whole[:, [0, 2]] = drawn[0] - whole[:, [2, 0]]
            to_source = to_source @ placement(np.array([-1, 1]), np.array([drawn[0], 0]))
        if self.modality and unwarp is not None:
            # Only the content moves. A seam or a border that moved with it would give the warp away.
            channels = CHANNELS[other_camera(self.modality.frame)]
            size = np.maximum(np.round(source * np.minimum(drawn / taken, 1)), 1).astype(int)
            shrunk = resize(sample.pixels[..., channels], size[0], size[1], self.sizing.antialias)
            places = placement(size / source, 0) @ to_source @ placement(1, -at) @ unwarp @ placement(1, at)
            view[..., channels] = resampled(shrunk, places, (drawn[0], drawn[1]), cv2.BORDER_REFLECT)
        tile[at[1] : at[1] + drawn[1], at[0] : at[0] + drawn[0]] = view

        visible = whole.clip(0, np.tile(drawn, 2))
        # An object too big for the tile stays, or the model would learn to call its middle background.
        enough = _LEAST_VISIBLE * np.minimum(_areas(whole), drawn.prod())
        return visible + np.tile(at, 2), _areas(visible) >= enough


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)
