"""Multi-head self- and cross-attention."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from vision.layers.masks import causal_mask

_MOST_UNFUSED_SCORES = 1200**2  # for one head; past this, keeping them for the backward pass costs too much memory


def head_width(width: int, heads: int) -> int:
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
        """`key` defaults to `query`, and `value` to `key`.

        `padding` [B, keys] and `mask` [queries, keys] or [B, queries, keys] are True where a key is hidden.
        A query that sees no key attends to nothing.
        """
        key = query if key is None else key
        value = key if value is None else value
        q, k, v = (rearrange(x, "b n (h d) -> b h n d", d=self.depth) for x in self._project(query, key, value))
        masks = [
            None if mask is None else mask.unsqueeze(-3),
            None if padding is None else padding[:, None, None],
            causal_mask(query.shape[1], key.shape[1], query.device) if causal else None,
        ]
        hidden = None
        for part in masks:
            if part is not None:
                hidden = part if hidden is None else hidden | part

        dropout = self.dropout if self.training else 0.0
        if hidden is None:
            mixed = attend(q, k, v, dropout=dropout)
        else:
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
