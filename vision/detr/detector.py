"""The whole network: backbone, neck and head."""

import torch
from torch import Tensor, nn

from vision.backbones import Backbone
from vision.layers.deformable import Levels
from vision.structures import Noised, Output, Targets


class Detector(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, neck: nn.Module, encoder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.neck, self.encoder, self.head = backbone, neck, encoder, head
        self.register_buffer("mean", 255 * torch.tensor(backbone.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(backbone.std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor, noised: Noised | None = None) -> Output:
        """`images` is [B, 3, H, W], or 4 with thermal last, with values from 0 to 255."""
        maps, alignment = self.backbone.with_alignment((images - self.mean) / self.std)
        output = self.head(self.encoder(Levels.of(self.neck(maps))), noised)
        output.alignment = alignment
        return output

    def noised(self, targets: Targets) -> Noised | None:
        """Random denoising queries for `forward`, if the head trains with them."""
        denoiser = getattr(self.head, "denoiser", None)
        return denoiser.draw(targets) if denoiser else None
