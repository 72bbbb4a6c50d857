"""The RGB-T branch as a backbone, so that every neck and head works with it."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.backbones import Backbone
from vision.fusion.align import Aligner
from vision.fusion.fuse import DeformableFusion
from vision.structures import Alignment

_LEAST_CONTRAST = 1 / 255  # a camera whose picture varies by this much counts as half present


class TwoCameras(Backbone):
    """Takes [B, 4, H, W], colour and then thermal, and gives maps in the geometry of the camera `frame`.

    Unless it is `shared`, the thermal camera gets a copy of `body`. Unless `aligned`, the maps are simply averaged.
    """

    body_mean: Tensor
    body_std: Tensor

    def __init__(self, body: Backbone, frame: str = "thermal", shared: bool = True, aligned: bool = True) -> None:
        super().__init__()
        self.colour, self.thermal = body, None if shared else copy.deepcopy(body)
        self.frame, self.channels, self.strides, self.spec = frame, body.channels, body.strides, body.spec
        self.mean, self.std = (0.0,) * 4, (1.0,) * 4
        for name, values in (("body_mean", body.mean), ("body_std", body.std)):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.align = Aligner(self.channels[0]) if aligned else None
        self.fuse = nn.ModuleList(DeformableFusion(channels) for channels in self.channels if aligned)

    def stages(self) -> list[list[nn.Module]]:
        stages = zip(*(body.stages() for body in self._bodies()), strict=True)
        return [[nn.ModuleList(twins) for twins in zip(*stage, strict=True)] for stage in stages]

    def set_checkpointing(self, enabled: bool) -> None:
        for body in self._bodies():
            body.set_checkpointing(enabled)

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.with_alignment(images)[0]

    def with_alignment(self, images: Tensor) -> tuple[list[Tensor], Alignment | None]:
        return self.fused(images, *self.each_camera(images))

    def each_camera(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The colour maps and the thermal maps."""
        colour, thermal = ((part - self.body_mean) / self.body_std for part in images.split(3, 1))
        if self.thermal:
            return self.colour(colour), self.thermal(thermal)
        both = torch.cat([colour, thermal]).contiguous(memory_format=torch.channels_last)
        levels = [level.unflatten(0, (2, -1)).unbind() for level in self.colour(both)]
        return [level[0] for level in levels], [level[1] for level in levels]

    def fused(
        self, images: Tensor, colour: list[Tensor], thermal: list[Tensor]
    ) -> tuple[list[Tensor], Alignment | None]:
        if self.align is None:
            return [(one + other) / 2 for one, other in zip(colour, thermal, strict=True)], None
        reference, other, presence = colour, thermal, _presence(images)
        if self.frame == "thermal":
            reference, other, presence = thermal, colour, presence.flip(1)
        # Each task trains only its own part: detection must not bend the warp, nor alignment the features.
        alignment = self.align(reference[0].detach(), other[0].detach(), presence[:, 0] * presence[:, 1])
        levels = zip(self.fuse, reference, other, strict=True)
        return [fuse(*maps, alignment.warps.detach(), presence) for fuse, *maps in levels], alignment

    def _bodies(self) -> list[Backbone]:
        return [self.colour, self.thermal] if self.thermal else [self.colour]


def _presence(images: Tensor) -> Tensor:
    """[B, 2] from 0, for a camera that is blank or shows only noise, to 1."""
    variances = F.avg_pool2d(images, 8).var((2, 3))
    variances = torch.stack([variances[:, :3].mean(1), variances[:, 3]], 1)
    return variances / (variances + _LEAST_CONTRAST**2)
