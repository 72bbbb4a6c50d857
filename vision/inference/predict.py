"""Predict on images and videos in flat memory, and write what was found."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from vision.atomic import atomic_file
from vision.console import progress, say
from vision.cores import in_order
from vision.data.scenes import Scene
from vision.errors import UserError
from vision.evaluation.results import corners_to_xywh
from vision.inference.model import Model
from vision.inference.pictures import picture
from vision.inference.sources import Source
from vision.inference.video import VideoReader, VideoWriter
from vision.structures import Detections


@dataclass
class Prediction:
    """One call of `viper-detr predict`. Pictures get a source's whole name and more, so no input is overwritten."""

    model: Model
    folder: Path
    threshold: float | None = None
    tile: int | None = None
    draw: bool = True
    attention: int | None = None  # the rank of the detection whose attention is drawn
    _faults: list[str] = field(default_factory=list)
    _objects: int = 0
    _scenes: int = 0

    def run(self, sources: Sequence[Source]) -> None:
        """Unreadable files are reported after the rest are done."""
        if self.model.cameras.use == "thermal" and any(source.thermal for source in sources):
            alone = [source.path for source in sources if not source.thermal]
            self._faults += [f"{path} has no thermal partner, and the model sees nothing else." for path in alone]
            sources = [source for source in sources if source.thermal]
        images, videos = ([one for one in sources if one.is_video == kind] for kind in (False, True))
        with atomic_file(self.folder / "detections.json") as file:
            file.write(b"[")
            self._images(images, file)
            for video in videos:
                self._video(video, file)
            file.write(b"]")
        say(f"Found {self._objects:,} objects in {self._scenes:,} images and frames. The files are in {self.folder}.")
        if self._faults:
            raise UserError("\n".join(self._faults))

    def _images(self, sources: Sequence[Source], file: BinaryIO) -> None:
        def read(source: Source) -> tuple[Source, Scene] | None:
            try:
                return source, self.model.read(source.path, source.thermal)
            except UserError as error:
                self._faults.append(str(error))
                return None

        def save(outcome: tuple[Source, Scene, Detections]) -> tuple[Source, Scene, Detections]:
            source, scene, found = outcome
            if self.draw:
                self._save(picture(scene, found, self.model.cameras.frame), source, "boxes")
            return outcome

        with progress("Predicting") as update:
            outcomes = in_order(save, self._detected(filter(None, in_order(read, sources))))
            for done, (source, scene, found) in enumerate(outcomes, 1):
                self._record(file, found, source)
                if self.attention:
                    self._save_attention(source, scene, found[self.attention - 1 : self.attention])
                update(done / len(sources), f"{done:,}/{len(sources):,} images")

    def _video(self, source: Source, file: BinaryIO) -> None:
        video = VideoReader(source.path)
        if self.model.cameras.use == "both" and not source.thermal:
            say(f"{source.path} has no thermal partner, so the model sees one camera only.")

        def scenes() -> Iterator[tuple[int, Scene]]:
            try:
                for index, pair in enumerate(zip_longest(video, VideoReader(source.thermal) if source.thermal else [])):
                    if source.thermal and (pair[0] is None or pair[1] is None):
                        raise UserError(
                            f"Of {source.path} and {source.thermal}, one ends at frame {index}. Cut them alike."
                        )
                    yield index, self.model.read(*pair, quietly=True)
            except UserError as error:
                self._faults.append(str(error))

        with (
            closing(VideoWriter(self._path(source, "boxes.mp4"), video.rate)) as writer,
            progress(source.path.name) as update,
        ):
            for index, scene, found in self._detected(scenes()):
                self._record(file, found, source, frame=index)
                if self.draw:
                    writer.write(np.asarray(picture(scene, found, self.model.cameras.frame)))
                update(min((index + 1) / max(video.frames, 1), 1), f"{index + 1:,}/{video.frames:,} frames")

    def _detected(self, scenes: Iterator[tuple[Any, Scene]]) -> Iterator[tuple[Any, Scene, Detections]]:
        waiting: deque[tuple[Any, Scene]] = deque()

        def remembered() -> Iterator[Scene]:
            for key, scene in scenes:
                waiting.append((key, scene))
                yield scene

        for found in self.model.detect(lambda scene: scene, remembered(), self.threshold, tile=self.tile):
            yield *waiting.popleft(), found

    def _record(self, file: BinaryIO, found: Detections, source: Source, **where: object) -> None:
        if (cameras := self.model.cameras).use != "visible":  # in whose pixels the boxes are
            where["camera"] = "thermal" if cameras.use == "thermal" else cameras.frame if source.thermal else "visible"
        columns = found.category_ids.tolist(), found.names, found.scores.tolist(), corners_to_xywh(found.boxes).tolist()
        for category_id, name, score, box in zip(*columns, strict=True):
            row = {
                "file_name": source.name,
                **where,
                "category_id": category_id,
                "name": name,
                "score": score,
                "bbox": box,
            }
            file.write(b",\n" * (self._objects > 0) + json.dumps(row).encode())
            self._objects += 1
        self._scenes += 1

    def _save_attention(self, source: Source, scene: Scene, chosen: Detections) -> None:
        from vision.inference.attention import cls_attention, find_vit, query_attention  # matplotlib is slow to import

        if find_vit(self.model):
            self._save(cls_attention(self.model, scene), source, "cls")
        if chosen:
            self._save(query_attention(self.model, scene, chosen), source, "attention")
        else:
            say(f"{source.name} has fewer than {self.attention} detections, so it gets no attention picture.")

    def _save(self, image: Image.Image, source: Source, kind: str) -> None:
        image.save(self._path(source, f"{kind}.jpg"), quality=90)

    def _path(self, source: Source, ending: str) -> Path:
        path = self.folder / f"{source.name}.{ending}"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
