"""Kernels, each with a PyTorch reference that specifies it."""

from vision.ops.deformable import deformable_attention
from vision.ops.deformable_reference import deformable_attention_reference

__all__ = ["deformable_attention", "deformable_attention_reference"]
