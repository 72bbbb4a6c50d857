"""Video in and out, a frame at a time, through OpenCV."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

import cv2
import numpy as np

from vision.errors import UserError

_USUAL_RATE = 25.0
_WHOLE = 0.9  # of the stated frames; some containers only estimate their number


class VideoReader:
    def __init__(self, path: Path) -> None:
        self.path, self._capture = path, cv2.VideoCapture(str(path))
        self.frames = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        self.rate = max(self._capture.get(cv2.CAP_PROP_FPS), 0) or _USUAL_RATE

    def __iter__(self) -> Iterator[np.ndarray]:
        """Upright RGB frames. A video that breaks off raises after its last good one."""
        count = 0
        while (frame := self._capture.read()[1]) is not None:
            count += 1
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        self._capture.release()
        if not count:
            raise UserError(f"{self.path} cannot be read as a video. Replace it, or convert it to MP4.")
        if count < _WHOLE * self.frames - 1:
            raise UserError(f"{self.path} breaks off after {count} of its {self.frames} frames. Copy it again.")


def frame_pairs(video: VideoReader, thermal: Path | None) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Each frame with that of its `thermal` partner, if there is one."""
    if thermal is None:
        yield from ((frame, None) for frame in video)
        return
    for index, (frame, partner) in enumerate(zip_longest(video, VideoReader(thermal))):
        if frame is None or partner is None:
            raise UserError(f"Of {video.path} and {thermal}, one ends at frame {index}. Cut them alike.")
        yield frame, partner


class VideoWriter:
    """The first frame sets the size."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate, self._writer = path, rate, cv2.VideoWriter()

    def write(self, frame: np.ndarray) -> None:
        if not self._writer.isOpened():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            size, codec = (frame.shape[1], frame.shape[0]), cv2.VideoWriter.fourcc(*"mp4v")
            if not self._writer.open(str(self.path), codec, self.rate, size):
                raise UserError(f"{self.path} cannot be written as a video. Check the folder.")
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._writer.release()
