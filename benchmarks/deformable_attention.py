"""Deformable attention, forward + backward in fp32, beside transformers."""

import torch
from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention

from benchmarks.timing import race, report
from vision.ops import deformable_attention

CASES = {  # queries, level shapes
    "decoder": (500, [(80, 80), (40, 40), (20, 20)]),
    "encoder": (5440, [(64, 64), (32, 32), (16, 16), (8, 8)]),
    "small decoder": (100, [(28, 28), (14, 14)]),
}


def measure(queries: int, shapes: list[tuple[int, int]]) -> dict[str, float]:
    batch, heads, depth, points = 2, 8, 32, 4
    value = torch.randn(batch, sum(h * w for h, w in shapes), heads, depth, requires_grad=True)
    locations = torch.rand(batch, queries, heads, len(shapes), points, 2, requires_grad=True)
    weights = torch.rand(batch, queries, heads, len(shapes), points, requires_grad=True)
    inputs, grad = (value, locations, weights), torch.randn(batch, queries, heads * depth)
    peer = MultiScaleDeformableAttention()

    def ours() -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(deformable_attention(value, shapes, locations, weights), inputs, grad)

    def theirs() -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(peer(value, None, shapes, None, locations, weights, 64), inputs, grad)

    torch.testing.assert_close(ours()[0], theirs()[0], atol=1e-3, rtol=1e-3)
    return race({"viper": ours, "transformers": theirs})


def main() -> None:
    torch.manual_seed(0)
    for name, case in CASES.items():
        report(f"Deformable attention, {name}", measure(*case))


if __name__ == "__main__":
    main()
