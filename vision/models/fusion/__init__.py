"""Colour and thermal features: aligned first, then fused."""
