"""The entry point of deformable attention, and its registration as a torch custom op."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vision.ops.choice import Trial, has_kernel, kernels
from vision.ops.deformable_reference import deformable_attention_reference


def deformable_attention(
    value: Tensor, shapes: Sequence[tuple[int, int]], locations: Tensor, weights: Tensor
) -> Tensor:
    """For each query and head, a weighted sum of bilinear samples from several feature maps.

    Args:
        value: [B, S, heads, D], the maps flattened and concatenated.
        shapes: The (height, width) of each map.
        locations: [B, Q, heads, levels, points, 2] as x, y in 0..1. Outside a map, or at NaN, the sample is zero.
        weights: [B, Q, heads, levels, points].

    Returns:
        [B, Q, heads * D] in the dtype of `value`, computed in fp32 or better.
    """
    shapes = [(int(height), int(width)) for height, width in shapes]
    _check_shapes(value, shapes, locations, weights)
    exact = torch.promote_types(value.dtype, torch.float32)
    locations, weights = locations.to(exact), weights.to(exact)
    if has_kernel("deformable", value):
        read = value if value.is_cuda else value.to(exact)  # Triton widens the values as it reads them
        result = _forward(read, locations, weights, [side for shape in shapes for side in shape])
    else:
        result = deformable_attention_reference(value.to(exact), shapes, locations, weights)
    return result.to(value.dtype)


def trial(rng: torch.Generator) -> Trial:
    value, places, weights = (
        torch.rand(shape, generator=rng) for shape in ((2, 26, 3, 8), (2, 5, 3, 2, 2, 2), (2, 5, 3, 2, 2))
    )
    return (
        lambda *inputs: _forward(*inputs, [4, 5, 2, 3]),
        lambda value, *rest: deformable_attention_reference(value, [(4, 5), (2, 3)], *rest),
        [value, places * 1.4 - 0.2, weights],
    )


def _check_shapes(value: Tensor, shapes: list[tuple[int, int]], locations: Tensor, weights: Tensor) -> None:
    """The kernel checks no bounds, so a mismatch must not reach it."""
    if not (
        value.ndim == 4
        and weights.ndim == 5
        and all(height > 0 and width > 0 for height, width in shapes)
        and value.shape[1] == sum(height * width for height, width in shapes)
        and (weights.shape[0], weights.shape[2], weights.shape[3]) == (value.shape[0], value.shape[2], len(shapes))
        and locations.shape == (*weights.shape, 2)
    ):
        raise ValueError(
            "Expected value [B, S, heads, D] with S the total area of the shapes, locations "
            "[B, Q, heads, levels, points, 2] and weights [B, Q, heads, levels, points]; got "
            f"{list(value.shape)}, shapes {shapes}, {list(locations.shape)} and {list(weights.shape)}."
        )


@torch.library.custom_op("viper::deformable_attention", mutates_args=())
def _forward(value: Tensor, locations: Tensor, weights: Tensor, sides: Sequence[int]) -> Tensor:
    return kernels("deformable", value).forward(value, locations, weights, sides)


@torch.library.custom_op("viper::deformable_attention_backward", mutates_args=())
def _backward(
    grad: Tensor, value: Tensor, locations: Tensor, weights: Tensor, sides: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    return kernels("deformable", value).backward(grad, value, locations, weights, sides)


@_forward.register_fake
def _(value: Tensor, locations: Tensor, weights: Tensor, sides: Sequence[int]) -> Tensor:
    return value.new_empty(value.shape[0], weights.shape[1], value.shape[2] * value.shape[3])


@_backward.register_fake
def _(grad: Tensor, value: Tensor, locations: Tensor, weights: Tensor, sides: Sequence[int]) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (value, locations, weights))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.sides = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(grad, *ctx.saved_tensors, ctx.sides), None


_forward.register_autograd(_gradients, setup_context=_remember)
