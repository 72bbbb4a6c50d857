"""The whole network: backbone, neck and head."""

import torch
from torch import Tensor, nn

from vision.backbones import Backbone
from vision.errors import UserError
from vision.layers.deformable import Levels
from vision.structures import DenoisingQueries, Output


class Detector(nn.Module):
    """Images in, logits and boxes out.

    Args:
        backbone: From normalised images to NCHW maps.
        neck: From those to maps of the head's width.
        encoder: From `Levels` to `Levels`. It may be the identity.
        head: From `Levels` to an `Output`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, neck: nn.Module, encoder: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.neck, self.encoder, self.head = backbone, neck, encoder, head
        self.register_buffer("mean", 255 * torch.tensor(backbone.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(backbone.std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor, denoising: DenoisingQueries | None = None) -> Output:
        """Detect.

        Args:
            images: [B, 3, H, W], with values from 0 to 255.
            denoising: The extra queries, for a head that trains with them.

        Returns:
            Logits [B, Q, classes] and boxes [B, Q, 4], as cx, cy, w, h in 0..1; in training, also the other sets
            that carry a loss.
        """
        return self.detect(self.backbone((images - self.mean) / self.std), denoising)

    def detect(self, maps: list[Tensor], denoising: DenoisingQueries | None) -> Output:
        """`forward`, from the backbone's maps on."""
        memory = self.encoder(Levels.of(self.neck(maps)))
        output = self.head(memory, denoising) if denoising else self.head(memory)
        if not isinstance(output, Output):
            raise UserError(f"{type(self.head).__name__} must return a vision.structures.Output(logits, boxes).")
        return output


class RGBTDetector(Detector):
    """Takes [B, 4, H, W], with thermal last. Its `RGBTBackbone` also says how it aligned the cameras."""

    def forward(self, images: Tensor, denoising: DenoisingQueries | None = None) -> Output:
        maps, alignment = self.backbone((images - self.mean) / self.std)
        output = self.detect(maps, denoising)
        output.alignment = alignment
        return output
