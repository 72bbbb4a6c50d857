import math

import pytest
import torch
from torch import nn

from vision import layers
from vision.checkpoint.state_dicts import renamed
from vision.layers.norm import LayerNorm

PADDING = layers.padding_mask(torch.tensor([5, 3]), 5)
MEMORY_PADDING = layers.padding_mask(torch.tensor([4, 7]), 7)
FROM_TORCH = {
    "self_attn": "attention",
    "multihead_attn": "cross_attention",
    "in_proj_": "qkv.",
    "out_proj": "out",
    "linear1": "feed_forward.up",
    "linear2": "feed_forward.down",
    "norm1": "around_attention.norm",
}


def copy_of(theirs, ours, **more):
    torch.manual_seed(0)
    for parameter in theirs.parameters():
        nn.init.normal_(parameter, std=0.3)
    ours.load_state_dict(renamed(theirs.state_dict(), FROM_TORCH | more))
    return ours


def test_cross_attention_equals_torch():
    theirs = nn.MultiheadAttention(16, 4, batch_first=True)
    ours = copy_of(theirs, layers.MultiHeadAttention(16, 4))
    query, key, value = torch.randn(2, 5, 16), torch.randn(2, 7, 16), torch.randn(2, 7, 16)
    expected, _ = theirs(query, key, value, MEMORY_PADDING)
    torch.testing.assert_close(ours(query, key, value, padding=MEMORY_PADDING), expected)


@pytest.mark.parametrize("pre_norm", [True, False])
def test_encoder_block_equals_torch(pre_norm):
    theirs = nn.TransformerEncoderLayer(16, 4, 24, 0.0, "gelu", batch_first=True, norm_first=pre_norm)
    ours = copy_of(theirs, layers.EncoderBlock(16, 4, 24, pre_norm=pre_norm), norm2="around_feed_forward.norm")
    x, future = torch.randn(2, 5, 16), nn.Transformer.generate_square_subsequent_mask(5).isinf()
    torch.testing.assert_close(ours(x, padding=PADDING, causal=True), theirs(x, future, PADDING))


@pytest.mark.parametrize("pre_norm", [True, False])
def test_decoder_block_equals_torch(pre_norm):
    theirs = nn.TransformerDecoderLayer(16, 4, 24, 0.0, "gelu", batch_first=True, norm_first=pre_norm)
    ours = layers.DecoderBlock(16, 4, 24, pre_norm=pre_norm)
    copy_of(theirs, ours, norm2="around_cross_attention.norm", norm3="around_feed_forward.norm")
    x, memory = torch.randn(2, 5, 16), torch.randn(2, 7, 16)
    expected = theirs(x, memory, layers.causal_mask(5, 5), None, PADDING, MEMORY_PADDING)
    torch.testing.assert_close(ours(x, memory, padding=PADDING, memory_padding=MEMORY_PADDING, causal=True), expected)


def test_bf16_agrees_with_fp32_and_a_fully_hidden_sequence_stays_finite():
    attention, x = layers.MultiHeadAttention(16, 4), torch.randn(2, 5, 16, requires_grad=True)
    padding = layers.padding_mask(torch.tensor([3, 0]), 5)
    with torch.autocast("cpu", torch.bfloat16):
        rough = attention(x, padding=padding)
    rough.sum().backward()
    torch.testing.assert_close(rough.float(), attention(x, padding=padding), atol=0.02, rtol=0.02)
    assert x.grad.isfinite().all() and not x.grad[1].any()


def test_heads_must_divide_the_width():
    with pytest.raises(ValueError, match="30 cannot be split over 4 heads"):
        layers.EncoderBlock(30, 4)


def test_stochastic_depth_drops_whole_samples_only_in_training():
    torch.manual_seed(0)
    residual, x = layers.Residual(4, drop_path=0.5), torch.zeros(400, 3, 4)
    updates = residual(x, torch.ones_like)
    assert set(updates.mean((1, 2)).tolist()) == {0, 2} and updates.mean() == pytest.approx(1, abs=0.15)
    assert (residual.eval()(x, torch.ones_like) == 1).all()


def test_sinusoids_follow_the_papers():
    from transformers.models.detr.modeling_detr import DetrSinePositionEmbedding

    angle = 7 / 10000 ** (4 / 16)
    assert layers.sinusoidal_1d(9, 16)[7, 4:6].tolist() == pytest.approx([math.sin(angle), math.cos(angle)])
    expected = DetrSinePositionEmbedding(8, normalize=True)(torch.Size([1, 16, 3, 5]), "cpu", torch.float32)
    expected = expected.flatten(2).mT if expected.ndim == 4 else expected
    torch.testing.assert_close(layers.sinusoidal_2d(3, 5, 16), expected[0])


def test_learned_positions_refuse_a_longer_sequence():
    positions = layers.LearnedPositions(4, 8)
    torch.testing.assert_close(positions(torch.zeros(1, 3, 8))[0], positions.table[:3])
    with pytest.raises(ValueError, match="longer than the 4"):
        positions(torch.zeros(1, 5, 8))


def test_layer_norm_in_bf16_is_within_rounding_of_fp32():
    torch.manual_seed(0)
    norm, tokens = LayerNorm(96), (5 * torch.randn(4, 96) + 20).bfloat16()
    torch.nn.init.normal_(norm.weight), torch.nn.init.normal_(norm.bias)
    found = norm.in_own_precision(tokens)
    assert found.dtype == torch.bfloat16 and torch.autograd.grad(found.sum(), norm.weight)[0].dtype == torch.float32
    torch.testing.assert_close(found.float(), norm(tokens.float()), atol=0.03, rtol=0.01)
