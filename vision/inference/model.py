"""A detector with its classes and preprocessing: images in, detections out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
import torch
from PIL import Image

from vision.console import say
from vision.cores import in_order
from vision.data.images import ImageSource
from vision.data.misalign import to_unit
from vision.data.resize import resize
from vision.data.scenes import Scene, read_scene
from vision.detr.detector import Detector
from vision.detr.postprocess import decode
from vision.errors import NonFiniteOutput, UserError
from vision.hardware import Hardware
from vision.inference.prepare import prepared_copy
from vision.inference.stream import check_is_image, image_pairs
from vision.model_format import model_file
from vision.structures import USUAL_THRESHOLD, Cameras, Category, Detections, Output, Sizing, SplitRecord
from vision.weights.sources import open_checkpoint

Item = TypeVar("Item")
Source = ImageSource | None  # None stands for a camera that is missing

_GPU_BATCH = 16


def load(source: str | Path, device: str = "auto", precision: str = "auto") -> "Model":
    """Open one of our model files, or the hub id or folder of a published DETR or RF-DETR."""
    hardware, saved = Hardware.choose(device, precision), open_checkpoint(source)
    detector = saved.detector(source)
    model = Model(detector, saved.categories, saved.sizing, hardware, saved.cameras, saved.threshold, final=True)
    model.source, model.split = str(source), saved.split
    model.is_published = model_file(source) is None
    return model


class Model:
    """A detector that is ready to predict.

    Args:
        detector: The plain fp32 network.
        categories: Its classes, in the order of its outputs.
        sizing: How images are resized for it.
        hardware: Where it runs, and in what precision.
        cameras: Which images it sees; by default, one in colour.
        threshold: The least score that is kept by default.
        final: Whether the caller is done with `detector`. Predictions then come from a faster copy, until the
            attribute `detector` is used.
    """

    source: str | None = None  # what it was loaded from
    split: SplitRecord | None = None
    is_published = False

    def __init__(
        self,
        detector: Detector,
        categories: list[Category],
        sizing: Sizing,
        hardware: Hardware,
        cameras: Cameras | None = None,
        threshold: float | None = None,
        *,
        final: bool = False,
    ) -> None:
        self.categories, self.sizing, self.hardware = categories, sizing, hardware
        self.cameras = cameras or Cameras()
        self.threshold = USUAL_THRESHOLD if threshold is None else threshold
        self._detector = detector.to(hardware.device).eval()
        self.network = prepared_copy(detector, hardware) if final else detector
        # A CPU gains little from batches, so there each image is exactly as if alone.
        self.batch_size = 1 if hardware.device.type == "cpu" else _GPU_BATCH

    @property
    def detector(self) -> Detector:
        """The plain fp32 network. Every change to it reaches the predictions."""
        # Whoever holds it can change it at any time, and unseen through `.data`, so no copy can be trusted from here.
        self.network = self._detector
        return self._detector

    @detector.setter
    def detector(self, detector: Detector) -> None:
        self.network = self._detector = detector.to(self.hardware.device)

    @overload
    def predict(
        self, source: Source, threshold: float | None = None, *, thermal: Source = None, tile: int | None = None
    ) -> Detections: ...
    @overload
    def predict(
        self,
        source: list[Any],
        threshold: float | None = None,
        *,
        thermal: list[Any] | None = None,
        tile: int | None = None,
    ) -> list[Detections]: ...
    def predict(
        self, source: Any, threshold: float | None = None, *, thermal: Any = None, tile: int | None = None
    ) -> Any:
        """Takes a path, a PIL image or an RGB array, and for pairs the `thermal` one too. A list gives a list."""
        if not isinstance(source, list | tuple):
            return self.predict([source], threshold, thermal=[thermal], tile=tile)[0]
        if thermal is not None and not (isinstance(thermal, list | tuple) and len(thermal) == len(source)):
            raise UserError(f"There are {len(source)} images, so `thermal` must be a list of as many.")
        for image in [*source, *(thermal or [])]:
            check_is_image(image)
        return list(self.stream(source, threshold, thermal=thermal, tile=tile))

    def stream(
        self,
        sources: Source | Iterable[Source],
        threshold: float | None = None,
        *,
        thermal: Source | Iterable[Source] = None,
        tile: int | None = None,
    ) -> Iterator[Detections]:
        """Detections for each image and each video frame in turn, in flat memory.

        Args:
            sources: An image, a video, a folder of them in the order of their names, or an iterable of any of these.
            threshold: The least score to keep; by default, the model's own.
            thermal: The thermal partners, in the same form. The files of two folders pair by name.
            tile: Cut large images into overlapping tiles of this side, in pixels.
        """
        pairs = image_pairs(sources, thermal, self.cameras)
        return self.detect(lambda pair: self.read(*pair), pairs, threshold, tile=tile)

    def attention(self, source: Source, rank: int = 1, *, thermal: Source = None) -> Image.Image:
        """Where the decoder looks for the detection of this rank, 1 being the best."""
        from vision.inference.attention import query_attention

        scene = self.read(source, thermal)
        found = next(self.detect(lambda scene: scene, [scene], 0))
        if not 1 <= rank <= len(found):
            raise UserError(f"There is no detection of rank {rank}. Give one from 1 to {len(found)}.")
        return query_attention(self, scene, found[rank - 1 : rank])

    def cls_attention(self, source: Source, *, thermal: Source = None) -> Image.Image:
        """Where a ViT backbone's CLS token looks."""
        from vision.inference.attention import cls_attention

        return cls_attention(self, self.read(source, thermal))

    def check_takes_thermal(self) -> None:
        if self.cameras.use == "visible":
            raise UserError("This model takes no thermal image. Leave it out, or train one with detr_swin_rgbt.")

    def read(self, visible: Source, thermal: Source = None, quietly: bool = False) -> Scene:
        if thermal is not None:
            self.check_takes_thermal()
        if visible is None and thermal is None:
            raise UserError("None is not an image. Pass a path, a PIL image or a NumPy array.")
        if self.cameras.use != "both":
            return read_scene([visible if thermal is None else thermal], self.cameras)
        if (visible is None or thermal is None) and not quietly:
            given, missing = (thermal, "colour") if visible is None else (visible, "thermal")
            name = given if isinstance(given, str | Path) else "An image"
            say(f"{name} has no {missing} partner, so the model sees one camera only.")
        return read_scene([visible, thermal], self.cameras)

    def detect(
        self,
        read: Callable[[Item], Scene],
        items: Iterable[Item],
        threshold: float | None = None,
        *,
        tile: int | None = None,
        all_labels: bool = False,
    ) -> Iterator[Detections]:
        """The detections in each item's scene, which is read on other threads.

        See `decode` for `all_labels`. Tiles do without it, as further labels would change how their boxes merge.
        """
        threshold = self.threshold if threshold is None else threshold
        if not 0 <= threshold <= 1:
            raise UserError(f"The threshold is {threshold}, but scores run from 0 to 1. Give a value in that range.")
        if tile is not None:
            from vision.inference.tiles import detect_in_tiles  # SciPy is slow to import

            detect_all = partial(self.detect, lambda scene: scene, threshold=0)
            yield from (detect_in_tiles(detect_all, read(item), tile, threshold) for item in items)
            return
        ahead = 0 if self.hardware.device.type == "cpu" else 2 * self.batch_size
        scenes = in_order(lambda item: self.resized(read(item)), items, ahead)
        for _, alike in groupby(scenes, lambda scene: scene.pixels.shape):  # images are never padded
            while batch := list(islice(alike, self.batch_size)):
                yield from self._detect_batch(batch, threshold, all_labels)

    def resized(self, scene: Scene) -> Scene:
        size = self.sizing.of(*scene.pixels.shape[1::-1])
        return replace(scene, pixels=resize(scene.pixels, *size, self.sizing.antialias))

    @torch.no_grad()
    def run(self, batch: Sequence[Scene]) -> Output:
        """The network's output for resized scenes."""
        images = torch.from_numpy(np.stack([scene.pixels for scene in batch])).to(self.hardware.device)
        with self.hardware.autocast(), _evaluating(self.network):
            output = self.network(images.permute(0, 3, 1, 2))
        self._check_finite(output)
        return output

    def _check_finite(self, output: Output) -> None:
        finite = output.logits.amax(-1).isfinite().all()  # -inf for only some classes is a way to rule them out
        finite &= output.boxes.isfinite().all()
        if output.alignment:
            finite &= output.alignment.warps.isfinite().all()
        if finite:
            return
        if self.hardware.dtype == torch.float16:
            advice = "It may overflow in fp16: set the precision to bf16 or fp32."
        else:
            advice = "Its weights are damaged, or its training diverged: copy it again, or train with a lower train.lr."
        raise NonFiniteOutput(f"{self.source or 'The model'} gives NaN or infinite outputs. {advice}")

    def _detect_batch(self, batch: list[Scene], threshold: float, all_labels: bool) -> list[Detections]:
        try:
            output = self.run(batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            output = None
        if output is None:  # outside the handler, which holds on to the failed call's tensors
            self.batch_size = half = len(batch) // 2
            return [
                found
                for part in (batch[:half], batch[half:])
                for found in self._detect_batch(part, threshold, all_labels)
            ]

        decoded = (tensor.cpu().numpy() for tensor in decode(output, all_labels))
        warps = output.alignment.warps.cpu().numpy() if output.alignment else [None] * len(batch)
        ids = np.array([category.id for category in self.categories], np.int64)
        found = []
        for scene, warp, boxes, scores, labels in zip(batch, warps, *decoded, strict=True):
            kept = (scores >= threshold) & (boxes[:, 2:] > boxes[:, :2]).all(1)
            pixels, labels = boxes[kept] * np.array(scene.size * 2, np.float32), labels[kept]
            names = [self.categories[label].name for label in labels.tolist()]
            found.append(Detections(pixels, scores[kept], ids[labels], names, _in_pixels(warp, scene)))
        return found


@contextmanager
def _evaluating(network: torch.nn.Module) -> Iterator[None]:
    """Eval mode for a while: a user may predict between two steps of their own training."""
    training = [module for module in network.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _in_pixels(warp: np.ndarray | None, scene: Scene) -> np.ndarray | None:
    if warp is None or scene.other_size is None:
        return None
    return (np.linalg.inv(to_unit(scene.other_size)) @ np.vstack([warp, [0, 0, 1]]) @ to_unit(scene.size))[:2]
