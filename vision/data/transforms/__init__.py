"""Resizing and augmentation."""

from vision.data.transforms.sample import Sample, Transform

__all__ = ["Sample", "Transform"]
