"""A detector with its classes and preprocessing: images in, detections out."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from pathlib import Path
from typing import overload

import numpy as np
import torch

from vision.data.images import ImageSource, read_image
from vision.data.resize import resize
from vision.detr.detector import Detector
from vision.detr.postprocess import decode
from vision.errors import UserError
from vision.hardware import Hardware
from vision.inference.prepare import prepared_copy
from vision.structures import Category, Detections, Sizing
from vision.weights.sources import open_checkpoint

DEFAULT_THRESHOLD = 0.4
_READ_TOGETHER = 16

Prepared = tuple[np.ndarray, tuple[int, int]]  # resized pixels, and the width and height before


def load(source: str | Path, device: str = "auto", precision: str = "auto") -> "Model":
    """Open one of our model files, or the hub id or folder of a published DETR or RF-DETR."""
    hardware = Hardware.choose(device, precision)
    checkpoint = open_checkpoint(source)
    return Model(checkpoint.detector(source), checkpoint.categories, checkpoint.sizing, hardware, final=True)


class Model:
    """`detector` is the plain fp32 network. If its weights are `final`, predictions come from a faster copy."""

    def __init__(
        self, detector: Detector, categories: list[Category], sizing: Sizing, hardware: Hardware, final: bool = False
    ) -> None:
        self.detector, self.categories, self.sizing, self.hardware = detector, categories, sizing, hardware
        detector.to(hardware.device).eval()
        self._network = prepared_copy(detector, hardware) if final else detector

    @overload
    def predict(self, source: ImageSource, threshold: float | None = None) -> Detections: ...
    @overload
    def predict(self, source: list[ImageSource], threshold: float | None = None) -> list[Detections]: ...
    def predict(
        self, source: ImageSource | list[ImageSource], threshold: float | None = None
    ) -> Detections | list[Detections]:
        """Takes a path, a PIL image or an RGB array. A list gives a list."""
        if isinstance(source, list | tuple):
            return list(self.stream(source, threshold))
        return next(self.stream([source], threshold))

    def stream(
        self, sources: Iterable[ImageSource], threshold: float | None = None, all_labels: bool = False
    ) -> Iterator[Detections]:
        """Detections for each source in turn, in flat memory. See `decode` for `all_labels`."""
        threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        if not 0 <= threshold <= 1:
            raise UserError(f"The threshold is {threshold}, but scores run from 0 to 1. Give a value in that range.")
        sources = iter(sources)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            while chunk := list(islice(sources, _READ_TOGETHER)):
                # Images are never padded. A CPU gains little from batches, so there each is exactly as if alone.
                for _, alike in groupby(list(pool.map(self._prepare, chunk)), lambda image: image[0].shape):
                    images = list(alike)
                    for batch in ([image] for image in images) if self.hardware.device.type == "cpu" else [images]:
                        yield from self._detect(batch, threshold, all_labels)

    def _prepare(self, source: ImageSource) -> Prepared:
        pixels = read_image(source)
        height, width, _ = pixels.shape
        return resize(pixels, *self.sizing.of(width, height), self.sizing.antialias), (width, height)

    @torch.no_grad()
    def _detect(self, batch: list[Prepared], threshold: float, all_labels: bool) -> list[Detections]:
        images = torch.from_numpy(np.stack([pixels for pixels, _ in batch])).permute(0, 3, 1, 2)
        with self.hardware.autocast():
            output = self._network(images.to(self.hardware.device))
        decoded = (tensor.cpu().numpy() for tensor in decode(output, all_labels))
        found = []
        for (_, size), boxes, scores, labels in zip(batch, *decoded, strict=True):
            kept = (scores >= threshold) & (boxes[:, 2:] > boxes[:, :2]).all(1)
            categories = [self.categories[label] for label in labels[kept]]
            ids = np.array([category.id for category in categories], np.int64)
            pixels = boxes[kept] * np.array(size * 2, np.float32)
            found.append(Detections(pixels, scores[kept], ids, [category.name for category in categories]))
        return found
