"""A plugin with one part of each kind, written as docs/extending.md says."""

from typing import Literal

import torch
from torch import nn

import vision
from vision.backbones import Backbone
from vision.losses import SetCriterion
from vision.structures import Output


@vision.register("backbone", "patches")
class Patches(Backbone):
    def __init__(self, widths: tuple[int, int] = (4, 4)):
        super().__init__()
        self.widths, self.channels, self.strides = widths, list(widths), [8, 16]
        self.fine, self.coarse = nn.Conv2d(3, widths[0], 8, 8), nn.Conv2d(*widths, 2, 2)

    def stages(self):
        return [[self.fine], [self.coarse]]

    def forward(self, images):
        fine = self.fine(images).relu()
        return [fine, self.coarse(fine)]


@vision.register("fusion", "blend")
class Blend(nn.Module):
    def __init__(self, channels, share=0.5):
        super().__init__()
        self.share, self.gain = share, nn.Parameter(torch.ones(()))

    def forward(self, reference, other, presence):
        return [one + self.gain * self.share * two for one, two in zip(reference, other, strict=True)]


@vision.register("neck", "coarsest")
class Coarsest(nn.Module):
    def __init__(self, channels, width, kernel: Literal[1, 3] = 1):
        super().__init__()
        self.project = nn.Conv2d(channels[-1], width, kernel, padding=kernel // 2)

    def forward(self, maps):
        return [self.project(maps[-1])]


@vision.register("head", "cells")
class Cells(nn.Module):
    def __init__(self, classes, levels, width, *, dropout: float):
        super().__init__()
        self.dropout, self.query_norm = nn.Dropout(dropout), nn.LayerNorm(width)
        self.score, self.locate = nn.Linear(width, classes), nn.Linear(width, 4)

    def forward(self, memory):
        features = self.dropout(self.query_norm(memory.tokens))
        boxes = torch.cat(memory.cells()).logit() + self.locate(features)
        return Output(self.score(features), boxes.sigmoid())


@vision.register("criterion", "balanced")
class Balanced(SetCriterion):
    """Learns the weight of its box loss."""

    def __init__(self, start: float = 0.0, **options):
        super().__init__(**options)
        self.log_variance = nn.Parameter(torch.tensor(start))

    def forward(self, output, targets, totals):
        losses = super().forward(output, targets, totals)
        losses["box"] = losses["box"] * (-self.log_variance).exp()
        return losses | {"variance": self.log_variance * len(targets.valid) / totals.images}
