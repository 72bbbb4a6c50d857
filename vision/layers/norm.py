"""Layer norm, for tokens and for feature maps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LayerNorm(nn.LayerNorm):
    """Keeps bf16 in bf16, as a CPU does. CUDA's autocast would widen the result, and with it the residual stream."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda and input.dtype == torch.bfloat16:
            return self.in_own_precision(input)
        return super().forward(input)

    def in_own_precision(self, input: Tensor) -> Tensor:
        """The kernel still takes the mean and the variance in fp32."""
        weight, bias = self.weight.to(input.dtype), self.bias.to(input.dtype)
        with torch.autocast(input.device.type, enabled=False):
            return F.layer_norm(input, self.normalized_shape, weight, bias, self.eps)


class ChannelNorm(LayerNorm):
    """Normalises each pixel of an NCHW map over its channels. It copies nothing if the map is channels-last."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
