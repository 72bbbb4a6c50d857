"""Multi-head self- and cross-attention."""

import operator
from functools import reduce

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from vision.layers.masks import causal_mask

_MOST_UNFUSED_SCORES = 1200**2  # for one head; past this, keeping them for the backward pass costs too much memory


def head_width(width: int, heads: int) -> int:
    """The width of one head. Raises a ValueError unless `heads` divides `width`."""
    if heads < 1 or width % heads:
        raise ValueError(f"A width of {width} cannot be split over {heads} heads: choose heads that divide the width.")
    return width // heads


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, dropout: float = 0.0) -> Tensor:
    """softmax(query @ key.T / sqrt(D) + bias) @ value, on [..., length, D]."""
    small = query.shape[-2] * key.shape[-2] <= _MOST_UNFUSED_SCORES
    if not (query.device.type == "cpu" and query.dtype == torch.bfloat16 and small):
        return F.scaled_dot_product_attention(query, key, value, bias, dropout)
    # In bf16 on a CPU, two plain matrix products are several times faster than the fused kernel.
    scores = (query * query.shape[-1] ** -0.5) @ key.transpose(-1, -2)
    if bias is not None:
        scores += bias
    return F.dropout(scores.softmax(-1), dropout) @ value


class MultiHeadAttention(nn.Module):
    """Scaled dot-product attention in several heads, for self- and cross-attention.

    Args:
        width: The width of the tokens.
        heads: The number of attention heads. It must divide `width`.
        dropout: The dropout rate on the attention weights.
    """

    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.depth, self.dropout = head_width(width, heads), dropout
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        *,
        padding: Tensor | None = None,
        causal: bool = False,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Attend. A query that sees no key attends to nothing.

        Args:
            query: [B, queries, width].
            key: [B, keys, width]; by default `query`.
            value: [B, keys, width]; by default `key`.
            padding: [B, keys], True where a key is hidden.
            causal: Hide the keys that come after each query.
            mask: [queries, keys] or [B, queries, keys], True where a key is hidden.

        Returns:
            [B, queries, width].
        """
        key = query if key is None else key
        value = key if value is None else value
        q, k, v = (rearrange(x, "b n (h d) -> b h n d", d=self.depth) for x in self._project(query, key, value))
        masks = []
        if mask is not None:
            masks.append(mask.unsqueeze(-3))
        if padding is not None:
            masks.append(padding[:, None, None])
        if causal:
            masks.append(causal_mask(query.shape[1], key.shape[1], query.device))

        dropout = self.dropout if self.training else 0.0
        if not masks:
            mixed = attend(q, k, v, dropout=dropout)
        else:
            hidden = reduce(operator.or_, masks)
            blind = hidden.all(-1, keepdim=True)  # softmax over no keys would be NaN
            bias = torch.zeros_like(hidden, dtype=q.dtype).masked_fill(hidden & ~blind, -torch.inf)
            mixed = attend(q, k, v, bias, dropout).masked_fill(blind, 0)
        return self.out(rearrange(mixed, "b h n d -> b n (h d)"))

    def probs(self, query: Tensor, key: Tensor) -> Tensor:
        """The attention itself, [B, heads, queries, keys], which `forward` never forms."""
        q, k, _ = (rearrange(x, "b n (h d) -> b h n d", d=self.depth) for x in self._project(query, key, key))
        return (q @ k.mT * self.depth**-0.5).float().softmax(-1)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        if query is key is value:
            return self.qkv(query).chunk(3, -1)
        return tuple(map(F.linear, (query, key, value), self.qkv.weight.chunk(3), self.qkv.bias.chunk(3)))
