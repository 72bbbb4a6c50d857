from itertools import permutations

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torchvision import ops

from vision.layers.deformable import Levels
from vision.losses import HungarianMatcher, SetCriterion
from vision.losses.dense_matcher import CELLS_PER_OBJECT, dense_match
from vision.structures import Output, Predictions

reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def random_predictions(*shape, columns=3):
    return Predictions(torch.randn(*shape, columns), torch.rand(*shape, 4) * 0.5 + 0.1)


@reusing_fixtures
@given(st.integers(0, 999), st.lists(st.integers(0, 4), min_size=1, max_size=3))
def test_the_match_is_the_cheapest_of_all_assignments(make_targets, seed, counts):
    torch.manual_seed(seed)
    targets, sets = make_targets(counts), random_predictions(1, len(counts), 5, columns=4)
    for image, matches in enumerate(HungarianMatcher()(sets, targets, softmax=True)[0]):
        boxes, wanted = sets.boxes[0, image], targets.boxes[image]
        giou = ops.generalized_box_iou(*(ops.box_convert(x, "cxcywh", "xyxy") for x in (boxes, wanted)))
        cost = 5 * (boxes[:, None] - wanted).abs().sum(-1) - 2 * giou
        cost = (cost - sets.logits[0, image].softmax(-1)[:, targets.labels[image]]).tolist()
        least = min(sum(cost[q][o] for o, q in enumerate(order)) for order in permutations(range(5), counts[image]))
        assert sorted(matches[matches >= 0].tolist()) == list(range(counts[image]))
        assert sum(cost[q][o] for q, o in enumerate(matches.tolist()) if o >= 0) == pytest.approx(least, abs=1e-4)


def test_each_group_gets_every_object_and_nan_does_not_raise(make_targets):
    sets = random_predictions(2, 1, 12)
    sets.logits[0, 0, 0] = sets.boxes[1, 0, 5] = torch.nan
    matches = HungarianMatcher()(sets, make_targets([2]), groups=3)
    assert (matches.view(6, 4).sort().values == torch.tensor([-1, -1, 0, 1])).all()


@reusing_fixtures
@given(st.integers(0, 999), st.integers(0, 30))
def test_dense_matches_are_few_and_near_their_object(make_targets, seed, count):
    torch.manual_seed(seed)
    shapes, targets = [(12, 16), (6, 8)], make_targets([count, 1])
    cells = torch.cat(Levels(torch.zeros(1), shapes).cells())
    matches = dense_match(Predictions(torch.randn(2, len(cells), 3), cells.expand(2, -1, -1)), shapes, targets)
    assert (matches[1] == 0).any() and matches[0].max() < count
    for image, objects in enumerate(matches):
        taken = objects >= 0
        assert (objects[taken].bincount() <= CELLS_PER_OBJECT).all()
        boxes, own = targets.boxes[image, objects[taken]], cells[taken]
        assert ((own[:, :2] - boxes[:, :2]).abs() <= boxes[:, 2:].maximum(own[:, 2:]) / 2 + 1e-6).all()


@pytest.mark.parametrize("softmax", [True, False])
def test_losses_equal_transformers(make_targets, softmax):
    import transformers
    from transformers.loss.loss_for_object_detection import ForObjectDetectionLoss
    from transformers.loss.loss_lw_detr import LwDetrForObjectDetectionLoss

    targets, sets = make_targets([4, 0, 2]), random_predictions(3, 9, columns=3 + softmax)
    labels = [
        {"class_labels": targets.labels[i, :n], "boxes": targets.boxes[i, :n]}
        for i, n in enumerate(targets.valid.sum(1))
    ]
    if softmax:
        _, terms, _ = ForObjectDetectionLoss(
            sets.logits, labels, "cpu", sets.boxes, transformers.DetrConfig(num_labels=3)
        )
    else:
        config = transformers.LwDetrConfig(num_labels=3, group_detr=1, auxiliary_loss=False)
        _, terms, _ = LwDetrForObjectDetectionLoss(
            sets.logits, labels, "cpu", sets.boxes, config, None, None, sets.logits, sets.boxes
        )
    ours = SetCriterion()(Output(sets.logits, sets.boxes, softmax=softmax), targets)
    torch.testing.assert_close(ours["class"], terms["loss_ce"])
    torch.testing.assert_close(ours["box"], 5 * terms["loss_bbox"] + 2 * terms["loss_giou"])


@pytest.mark.parametrize("softmax", [True, False])
def test_a_detection_in_an_ignore_region_is_not_taught_as_background(make_targets, softmax):
    targets = make_targets([0])
    targets.regions, targets.region_labels = torch.tensor([[[0.25, 0.5, 0.5, 1.0]]]), torch.tensor([[1]])
    inside, mostly_outside = [0.2, 0.2, 0.1, 0.1], [0.52, 0.5, 0.1, 0.1]
    logits = torch.zeros(1, 2, 2 + softmax, requires_grad=True)
    SetCriterion()(Output(logits, torch.tensor([[inside, mostly_outside]]), softmax=softmax), targets)[
        "class"
    ].backward()
    # With a score for each class, the region excuses only its own.
    assert (logits.grad[0, :, :2] > 0).tolist() == [[not softmax, False], [True, True]]
