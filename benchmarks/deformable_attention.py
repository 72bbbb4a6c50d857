"""Deformable attention, forward + backward beside transformers."""

import torch
from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention

from benchmarks.timing import race, report
from vision.ops import deformable_attention

CASES = {  # queries, level shapes
    "decoder": (500, [(80, 80), (40, 40), (20, 20)]),
    "encoder": (5440, [(64, 64), (32, 32), (16, 16), (8, 8)]),
    "small decoder": (100, [(28, 28), (14, 14)]),
}


def measure(
    queries: int, shapes: list[tuple[int, int]], batch: int = 2, device: str = "cpu", dtype: torch.dtype = torch.float32
) -> dict[str, float]:
    """`dtype` is that of the values. Below fp32 the peer runs under autocast, as in training."""
    heads, depth, points, options = 8, 32, 4, {"device": device, "requires_grad": True}
    value = torch.randn(batch, sum(h * w for h, w in shapes), heads, depth, dtype=dtype, **options)
    locations = torch.rand(batch, queries, heads, len(shapes), points, 2, **options)
    weights = torch.rand(batch, queries, heads, len(shapes), points, **options)
    inputs, grad = (value, locations, weights), torch.randn(batch, queries, heads * depth).to(value)
    peer = torch.autocast(device, dtype, enabled=dtype != torch.float32)(MultiScaleDeformableAttention().forward)

    def ours() -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(deformable_attention(value, shapes, locations, weights), inputs, grad)

    def theirs() -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(peer(value, None, shapes, None, locations, weights, 64), inputs, grad)

    found, expected = ours()[0].float(), theirs()[0].float()
    assert (found - expected).norm() < 0.02 * expected.norm()
    return race({"viper": ours, "transformers": theirs}, rounds=21)


def main() -> None:
    torch.manual_seed(0)
    for name, case in CASES.items():
        report(f"Deformable attention, {name}", measure(*case))


if __name__ == "__main__":
    main()
