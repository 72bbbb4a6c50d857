import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from vision.ops import deformable_attention, deformable_attention_reference

SHAPES = [(6, 9), (3, 4)]


def inputs(shapes=SHAPES, batch=2, queries=7, heads=3, depth=8, points=2, seed=0):
    torch.manual_seed(seed)
    value = torch.randn(batch, sum(h * w for h, w in shapes), heads, depth)
    weights = torch.rand(batch, queries, heads, len(shapes), points)
    return value, torch.rand(*weights.shape, 2) * 1.6 - 0.3, weights


def with_gradients(function, shapes, *tensors):
    value, locations, weights = tensors = [tensor.clone().requires_grad_() for tensor in tensors]
    result = function(value, shapes, locations, weights)
    return result, *torch.autograd.grad(result, tensors, torch.linspace(-1, 1, result.numel()).view_as(result))


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=4),
    *[st.integers(1, 4)] * 3,
    st.sampled_from([3, 8, 32]),
    st.integers(1, 4),
    st.integers(0, 999),
)
def test_kernel_equals_reference_in_values_and_gradients(shapes, batch, queries, heads, depth, points, seed):
    tensors = inputs(shapes, batch, queries, heads, depth, points, seed)
    torch.testing.assert_close(
        with_gradients(deformable_attention, shapes, *tensors),
        with_gradients(deformable_attention_reference, shapes, *tensors),
        atol=1e-4,
        rtol=1e-4,
    )


def test_reference_equals_transformers():
    from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention

    value, locations, weights = inputs()
    expected = MultiScaleDeformableAttention()(value, None, SHAPES, None, locations, weights, 64)
    torch.testing.assert_close(deformable_attention_reference(value, SHAPES, locations, weights), expected)


def test_gradients_equal_finite_differences():
    tensors = [tensor.double().requires_grad_() for tensor in inputs(batch=1, queries=2, heads=1, depth=3)]
    assert torch.autograd.gradcheck(lambda v, xy, w: deformable_attention(v, SHAPES, xy, w), tensors)


@pytest.mark.parametrize("function", [deformable_attention, deformable_attention_reference])
@pytest.mark.parametrize("place", [torch.nan, torch.inf, -torch.inf, 1e30, -1e10, 3e9])
def test_nan_and_far_locations_sample_nothing(function, place):
    value, locations, weights = inputs()
    locations[..., 0] = place
    assert not any(tensor.any() for tensor in with_gradients(function, SHAPES, value, locations, weights))


def test_low_precision_and_strided_inputs():
    value, locations, weights = inputs()
    strided = value.bfloat16().transpose(1, 2).contiguous().transpose(1, 2)
    expected = deformable_attention_reference(strided.float(), SHAPES, locations, weights).bfloat16()
    torch.testing.assert_close(deformable_attention(strided, SHAPES, locations, weights), expected)


def test_mismatched_shapes_are_refused():
    value, locations, weights = inputs()
    with pytest.raises(ValueError, match="total area"):
        deformable_attention(value, [(60, 9), (3, 4)], locations, weights)


def test_it_is_a_well_formed_custom_op():
    tensors = [tensor.requires_grad_() for tensor in inputs()]
    report = torch.library.opcheck(torch.ops.viper.deformable_attention, (*tensors, [6, 9, 3, 4]))
    assert set(report.values()) == {"SUCCESS"}


def total(tensors):
    return deformable_attention(tensors[0], SHAPES, *tensors[1:]).sum().item()


def test_safe_in_forked_workers_and_concurrent_threads():
    tensors = inputs()
    expected = total(tensors)
    loader = DataLoader(
        [tensors] * 2, None, num_workers=2, collate_fn=total, multiprocessing_context="fork", timeout=60
    )
    assert [(result, total(tensors)) for result in loader] == [(expected, expected)] * 2
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(total, [tensors]).get(60) == expected
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(total, [tensors] * 16)) == {expected}
