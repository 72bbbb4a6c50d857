"""Attention masks. True always means hidden."""

import torch
from torch import Tensor


def padding_mask(lengths: Tensor, length: int) -> Tensor:
    """A mask for sequences that were padded at their ends.

    Args:
        lengths: [B] the true lengths.
        length: The padded length.

    Returns:
        [B, length], True past the end of each sequence.
    """
    return torch.arange(length, device=lengths.device) >= lengths[:, None]


def causal_mask(queries: int, keys: int, device: torch.device | None = None) -> Tensor:
    """A mask that hides the future.

    Args:
        queries: The number of queries, which are the last of the keys.
        keys: The number of keys.
        device: Where to make it.

    Returns:
        [queries, keys], True where the key comes after the query.
    """
    return torch.ones(queries, keys, dtype=torch.bool, device=device).triu(1 + keys - queries)
