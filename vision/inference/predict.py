"""Predict on images and videos in flat memory, and write what was found."""

import hashlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from vision.data.frames import Frame
from vision.errors import UserError, counted
from vision.evaluation.results import corners_to_xywh
from vision.inference.model import Model
from vision.inference.predict_folder import PredictFolder, Row
from vision.inference.sources import Source
from vision.inference.video import VideoReader, VideoWriter, frame_pairs
from vision.structures import Detections
from vision.utils.console import progress, say
from vision.utils.threads import in_order
from vision.visualization.pictures import picture


@dataclass(frozen=True)
class _Item:
    """A frame, and where it came from."""

    source: Source
    frame: Frame
    index: int = 0  # within a video


@dataclass
class Prediction:
    """One call of `viper-detr predict`. Pictures get a source's whole name and more, so no input is overwritten."""

    model: Model
    folder: Path
    threshold: float | None = None
    tile: int | None = None
    draw: bool = True
    attention: int | None = None  # the rank of the detection whose attention is drawn
    _output: PredictFolder = field(init=False)
    _faults: list[str] = field(default_factory=list)
    _objects: int = 0
    _frames: int = 0

    def run(self, sources: Sequence[Source]) -> None:
        """Files that cannot be read or written are reported after the rest are done. A stop keeps what is finished."""
        if self.model.cameras.use == "thermal" and any(source.thermal for source in sources):
            alone = [source.path for source in sources if not source.thermal]
            self._faults += [f"{path} has no thermal partner, and the model sees nothing else." for path in alone]
            sources = [source for source in sources if source.thermal]
        self._output = PredictFolder(self.folder, self.model.source, self._settings(), sources, self.attention)
        try:
            self._images([source for source in self._output.sources if not source.is_video])
            for source in self._output.sources:
                if source.is_video:
                    self._video(source)
            self._output.commit()
        except BaseException:
            self._output.commit()
            if self._frames:
                say("\n".join([*self._faults, f"Stopped before the end. {self._summary()}"]))
            raise
        if self._frames:
            say(self._summary())
        if self._faults:
            raise UserError("\n".join(self._faults))

    def _summary(self) -> str:
        images = "1 image" if self._frames == 1 else f"{self._frames:,} images and frames"
        return f"Found {counted(self._objects, 'object')} in {images}. The files are in {self.folder}."

    def _settings(self) -> Row:
        """The model is known by its content, since training again puts another at the same path."""
        model = self.model
        digest = hashlib.sha256(repr((model.categories, model.sizing, model.cameras)).encode())
        for tensor in model.network.state_dict().values():
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        threshold = model.threshold if self.threshold is None else self.threshold
        return {"model_digest": digest.hexdigest(), "threshold": threshold, "tile": model.tile_for(self.tile)}

    def _images(self, sources: Sequence[Source]) -> None:
        def read(source: Source) -> _Item | None:
            try:
                return _Item(source, self.model.read(source.path, source.thermal))
            except UserError as error:
                self._faults.append(str(error))
                return None

        def draw(outcome: tuple[_Item, Detections]) -> tuple[_Item, Detections]:
            item, found = outcome
            if self.draw:
                self._save(picture(item.frame, found, self.model.cameras.frame), item.source, "boxes")
            return outcome

        with progress("Predicting") as update:
            readable = filter(None, in_order(read, sources))
            for done, (item, found) in enumerate(in_order(draw, self._detect_and_record(readable)), 1):
                if self.attention:
                    self._save_attention(item, found[self.attention - 1 : self.attention])
                update(done / len(sources), f"{done:,}/{len(sources):,} images")

    def _video(self, source: Source) -> None:
        video, path = VideoReader(source.path), self._output.picture(source, "boxes.mp4")
        if self.model.cameras.use == "both" and not source.thermal:
            say(f"{source.path} has no thermal partner, so the model sees one camera only.")

        def items() -> Iterator[_Item]:
            try:
                for index, pair in enumerate(frame_pairs(video, source.thermal)):
                    yield _Item(source, self.model.read(*pair, quietly=True), index)
            except UserError as error:
                self._faults.append(str(error))

        drawing = self.draw
        with (
            self._replacing(path) as partial,
            closing(VideoWriter(partial, video.rate)) as writer,
            progress(source.path.name) as update,
        ):
            for item, found in self._detect_and_record(items()):
                if drawing:
                    try:
                        writer.write(np.asarray(picture(item.frame, found, self.model.cameras.frame)))
                    except (UserError, OSError):
                        self._faults.append(_unwritable(path, "no video can be made there"))
                        drawing = False
                done = item.index + 1
                update(min(done / max(video.frames, 1), 1), f"{done:,}/{video.frames:,} frames")

    def _detect_and_record(self, items: Iterator[_Item]) -> Iterator[tuple[_Item, Detections]]:
        waiting: deque[_Item] = deque()

        def frames() -> Iterator[Frame]:
            for item in items:
                waiting.append(item)
                yield item.frame

        for found in self.model.detect(lambda frame: frame, frames(), self.threshold, tile=self.tile):
            item = waiting.popleft()
            self._output.add(item.source, item.index, self._rows(item, found))
            self._objects += len(found)
            self._frames += 1
            yield item, found

    def _rows(self, item: _Item, found: Detections) -> list[Row]:
        where: Row = {"file_name": item.source.name}
        if item.source.is_video:
            where["frame"] = item.index
        cameras = self.model.cameras
        if cameras.use == "thermal":  # in whose pixels the boxes are
            where["camera"] = "thermal"
        elif cameras.use == "both":
            where["camera"] = cameras.frame if item.source.thermal else "visible"
        columns = found.category_ids.tolist(), found.names, found.scores.tolist(), corners_to_xywh(found.boxes).tolist()
        return [
            where | {"category_id": category_id, "name": name, "score": score, "bbox": box}
            for category_id, name, score, box in zip(*columns, strict=True)
        ]

    def _save_attention(self, item: _Item, chosen: Detections) -> None:
        from vision.visualization.attention import (  # matplotlib is slow to import
            cls_attention,
            find_vit,
            query_attention,
        )

        if find_vit(self.model):
            self._save(cls_attention(self.model, item.frame), item.source, "cls")
        if chosen:
            self._save(query_attention(self.model, item.frame, chosen), item.source, "attention")
        else:
            say(f"{item.source.name} has fewer than {self.attention} detections, so it gets no attention picture.")

    def _save(self, image: Image.Image, source: Source, kind: str) -> None:
        path = self._output.picture(source, f"{kind}.jpg")
        with self._replacing(path) as partial:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                image.save(partial, quality=90)
            except OSError as error:
                self._faults.append(_unwritable(path, error))
                _remove(partial)

    @contextmanager
    def _replacing(self, path: Path) -> Iterator[Path]:
        """A hidden file to draw into, which becomes `path`. One that was stopped early replaces only a shorter one."""
        partial, finished = path.with_name(f".{path.name}"), False
        _remove(partial)
        try:
            yield partial
            finished = True
        finally:
            try:
                if partial.exists() and (finished or _size(partial) > _size(path)):
                    partial.replace(path)
            except OSError as error:
                self._faults.append(_unwritable(path, error))
            _remove(partial)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _unwritable(path: Path, cause: object) -> str:
    return f"{path} cannot be written ({cause}), but its detections are kept. Check the folder, or pass --no-draw."
