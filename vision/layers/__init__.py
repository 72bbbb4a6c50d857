"""Transformer parts that know nothing of detection. Tokens are [batch, length, width] throughout."""

from vision.layers.attention import MultiHeadAttention
from vision.layers.blocks import DecoderBlock, EncoderBlock, Residual
from vision.layers.feed_forward import MLP, FeedForward
from vision.layers.masks import causal_mask, padding_mask
from vision.layers.positions import LearnedPositions, sinusoidal_1d, sinusoidal_2d

__all__ = [
    "MLP",
    "DecoderBlock",
    "EncoderBlock",
    "FeedForward",
    "LearnedPositions",
    "MultiHeadAttention",
    "Residual",
    "causal_mask",
    "padding_mask",
    "sinusoidal_1d",
    "sinusoidal_2d",
]
