"""Layer norm for feature maps."""

from torch import Tensor, nn


class ChannelNorm(nn.LayerNorm):
    """Normalises each pixel of an NCHW map over its channels. It copies nothing if the map is channels-last."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
