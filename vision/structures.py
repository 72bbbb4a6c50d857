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

    logits: Tensor  # [B, Q, classes]; the classic head appends a no-object column
    boxes: Tensor  # [B, Q, 4] cx, cy, w, h in 0..1


@dataclass
class Output(Predictions):
    """What a detector returns: its final predictions and, in training, the other sets that carry a loss."""

    auxiliary: list[Predictions] = field(default_factory=list)  # earlier layers, matched one to one
    groups: int = 1  # the queries are this many equal runs, each matched alone
    dense: Predictions | None = None  # one proposal for each feature cell, matched one to many
    cells: Tensor | None = None  # [S, 4] the cells of `dense`, as boxes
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
