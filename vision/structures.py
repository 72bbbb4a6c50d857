"""The typed values that pass between data, model, loss and user. Importing them does not import torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class Category:
    """A class, with the id that the user's own files give it."""

    id: int
    name: str


@dataclass
class Targets:
    """The objects of a batch, padded to its most crowded image. Each image's real objects come first."""

    labels: Tensor  # [B, G]
    boxes: Tensor  # [B, G, 4] cx, cy, w, h in 0..1
    valid: Tensor  # [B, G], False on padding
    counts: list[int]  # objects in each image, kept on the host

    def to(self, device: torch.device) -> Targets:
        return Targets(self.labels.to(device), self.boxes.to(device), self.valid.to(device), self.counts)


@dataclass
class Predictions:
    """One set of scored boxes, in fp32."""

    logits: Tensor  # [B, Q, classes]
    boxes: Tensor  # [B, Q, 4] cx, cy, w, h in 0..1


@dataclass
class Output(Predictions):
    """What a detector returns: its final predictions and, in training, the other sets that carry a loss."""

    auxiliary: list[Predictions] = field(default_factory=list)  # earlier layers, matched one to one
    softmax: bool = False  # the classes compete, with no-object last; otherwise each has its own sigmoid
    groups: int = 1  # the queries are this many equal runs, each matched alone
    dense: Predictions | None = None  # one proposal for each feature cell, matched one to many
    shapes: list[tuple[int, int]] = field(default_factory=list)  # the levels that those cells fill
    denoised: list[Predictions] = field(default_factory=list)  # each layer's denoising queries
    denoised_objects: Tensor | None = None  # [B, N] the object that each of them must restore, or -1


@dataclass
class Detections:
    """What was found in one image, best first."""

    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2 in pixels of the upright image
    scores: np.ndarray  # [N]
    category_ids: np.ndarray  # [N] the ids of the training data's own files
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Sizing:
    """How images are resized for a model.

    They are stretched to `size` square or, with `max_size`, scaled until the short side is `size` or the long one
    `max_size`.
    """

    size: int
    max_size: int | None = None
    antialias: bool = True

    def of(self, width: int, height: int) -> tuple[int, int]:
        if self.max_size is None:
            return self.size, self.size
        scale = min(self.size / min(width, height), self.max_size / max(width, height))
        return max(32, int(width * scale + 1e-6)), max(32, int(height * scale + 1e-6))
