"""Attention masks. True always means hidden."""

import torch
from torch import Tensor


def padding_mask(lengths: Tensor, length: int) -> Tensor:
    """[B, length], True past the end of each sequence."""
    return torch.arange(length, device=lengths.device) >= lengths[:, None]


def causal_mask(queries: int, keys: int, device: torch.device | None = None) -> Tensor:
    """[queries, keys], True where the key comes after the query. The queries are the last of the keys."""
    return torch.ones(queries, keys, dtype=torch.bool, device=device).triu(1 + keys - queries)
