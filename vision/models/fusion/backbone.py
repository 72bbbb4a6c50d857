"""The backbone of an RGB-T detector, so that every neck and head works with two cameras."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision.backbones import Backbone
from vision.structures import Alignment

_LEAST_CONTRAST = 1 / 255  # a camera whose picture varies by this much counts as half present


class RGBTBackbone(Backbone):
    """Takes [B, 4, H, W], colour and then thermal, and gives maps in the geometry of the camera `frame`.

    Args:
        bodies: One backbone for both cameras, or the colour camera's and the thermal camera's.
        fusion: Joins their maps.
        frame: The reference camera, "visible" or "thermal".
    """

    body_mean: Tensor
    body_std: Tensor

    def __init__(self, bodies: list[Backbone], fusion: nn.Module, frame: str = "thermal") -> None:
        super().__init__()
        body = bodies[0]
        self.colour = body
        self.thermal = bodies[1] if len(bodies) > 1 else None
        self.fusion, self.frame = fusion, frame
        self.channels, self.strides, self.spec = body.channels, body.strides, body.spec
        self.mean, self.std = (0.0,) * 4, (1.0,) * 4
        for name, values in (("body_mean", body.mean), ("body_std", body.std)):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    def stages(self) -> list[list[nn.Module]]:
        if not self.thermal:
            return self.colour.stages()
        stages = zip(self.colour.stages(), self.thermal.stages(), strict=True)
        return [[nn.ModuleList(twins) for twins in zip(*stage, strict=True)] for stage in stages]

    def forward(self, images: Tensor) -> tuple[list[Tensor], Alignment | None]:
        """From images [B, 4, H, W] in 0..1, the fused NCHW maps and the alignment, if the fusion makes one."""
        return self.fuse(images, *self.each_camera(images))

    def each_camera(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The colour maps and the thermal maps."""
        colour, thermal = ((part - self.body_mean) / self.body_std for part in images.split(3, 1))
        if self.thermal:
            return self.colour(colour), self.thermal(thermal)
        both = torch.cat([colour, thermal]).contiguous(memory_format=torch.channels_last)
        levels = [level.unflatten(0, (2, -1)).unbind() for level in self.colour(both)]
        return [level[0] for level in levels], [level[1] for level in levels]

    def fuse(
        self, images: Tensor, colour: list[Tensor], thermal: list[Tensor]
    ) -> tuple[list[Tensor], Alignment | None]:
        """`forward`, from the maps that `each_camera` gave for `images`."""
        if self.frame == "thermal":
            fused = self.fusion(thermal, colour, _presence(images).flip(1))
        else:
            fused = self.fusion(colour, thermal, _presence(images))
        return fused if isinstance(fused, tuple) else (fused, None)


def _presence(images: Tensor) -> Tensor:
    """[B, 2] from 0, for a camera that is blank or shows only noise, to 1."""
    variances = F.avg_pool2d(images, 8).var((2, 3))
    variances = torch.stack([variances[:, :3].mean(1), variances[:, 3]], 1)
    return variances / (variances + _LEAST_CONTRAST**2)
