import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from vision.ops import boxes


@given(st.integers(0, 2**31))
def test_geometry_equals_torchvision(seed):
    a, b = (torch.rand(n, 4, generator=torch.Generator().manual_seed(seed + n)) + 0.01 for n in (7, 5))
    corners = [ops.box_convert(x, "cxcywh", "xyxy") for x in (a, b)]
    torch.testing.assert_close(boxes.to_corners(a), corners[0])
    torch.testing.assert_close(boxes.to_centres(corners[0]), a)
    for ours, oracle in ((boxes.iou, ops.box_iou), (boxes.generalized_iou, ops.generalized_box_iou)):
        a, b = corners[0][:, None], corners[1][None]
        torch.testing.assert_close(ours(a, b), oracle(*corners))
        torch.testing.assert_close(torch.from_numpy(ours(a.numpy(), b.numpy())), oracle(*corners))


def test_empty_boxes_give_finite_overlaps_and_gradients():
    empty = torch.tensor([[0.5, 0.5, 0.5, 0.5]], requires_grad=True)
    overlap = boxes.generalized_iou(empty, empty.detach())
    overlap.sum().backward()
    assert overlap.isfinite().all() and empty.grad.isfinite().all()
