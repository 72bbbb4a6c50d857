import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vision.ops.windows import window_attention, window_attention_reference


def inputs(height, width, heads, side, seed=0):
    torch.manual_seed(seed)
    return torch.randn(2, height, width, 96 * heads) * 2, torch.randn(96 * heads), torch.randn(heads, side**2, side**2)


def with_gradients(function, tensors, side, shift):
    tensors = [tensor.clone().requires_grad_() for tensor in tensors]
    result = function(*tensors, side, shift)
    grad = torch.randn(result.shape, generator=torch.Generator().manual_seed(0)).bfloat16().to(result.dtype)
    return [tensor.float() for tensor in (result, *torch.autograd.grad(result, tensors, grad))]


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 3), st.sampled_from([2, 7, 8]), st.booleans())
def test_kernel_equals_reference_in_values_and_gradients(height, width, heads, side, shifted):
    arguments = inputs(height, width, heads, side), side, side // 2 * shifted
    expected = with_gradients(window_attention_reference, *arguments)
    torch.testing.assert_close(with_gradients(window_attention, *arguments), expected, atol=2e-4, rtol=1e-4)


def test_bf16_is_the_fp32_result_rounded():
    qkv, *rest = inputs(9, 16, 2, 7)
    expected = with_gradients(window_attention_reference, [qkv.bfloat16().float(), *rest], 7, 3)
    actual = with_gradients(window_attention, [qkv.bfloat16(), *rest], 7, 3)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=2**-8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nan_spreads_through_its_window_and_no_further(dtype):
    qkv, *rest = inputs(7, 14, 1, 7)
    qkv[0, 0, 0] = torch.nan
    spoiled = window_attention(qkv.to(dtype), *rest, 7, 0).isnan()
    assert spoiled[0, :, :7].all() and spoiled.sum() == 49 * 32


def test_it_is_a_well_formed_custom_op():
    qkv, outside, bias = inputs(5, 6, 1, 4)
    tensors = [tensor.requires_grad_() for tensor in (qkv, outside, bias)]
    report = torch.library.opcheck(torch.ops.viper.window_attention, (*tensors, 4, 2))
    assert set(report.values()) == {"SUCCESS"}
