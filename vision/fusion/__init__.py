"""Colour and thermal features: aligned first, then fused."""

from vision.fusion.backbone import TwoCameras

__all__ = ["TwoCameras"]
