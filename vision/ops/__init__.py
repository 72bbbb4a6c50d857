"""Kernels, each with a PyTorch reference that specifies it, and box geometry."""

from typing import TYPE_CHECKING

from vision.utils.lazy import lazy_names

if TYPE_CHECKING:
    from vision.ops.deformable import deformable_attention
    from vision.ops.deformable_reference import deformable_attention_reference

__all__ = ["deformable_attention", "deformable_attention_reference"]

__getattr__ = lazy_names(
    __name__, {"deformable_attention": "deformable", "deformable_attention_reference": "deformable_reference"}
)
