import pytest
import torch

from tests.helpers import denoising, new_detector
from vision.config import load_config
from vision.losses import SetCriterion

DESIGNS = {
    "default": {},
    "denoising": {"model.head.denoising": 10},
    "dino": {"model.head.dense": False, "model.head.denoising": 10, "model.neck.encoder_layers": 1},
    "rf_detr": {
        "model.head.dense": False,
        "model.head.refine": False,
        "model.head.groups": 3,
        "model.neck.name": "c2f",
    },
    "classic": {"model.head.name": "classic", "model.neck.name": "linear"},
}


@pytest.fixture
def build(tiny):
    def make(settings):
        torch.manual_seed(0)
        detector = new_detector(load_config("detr_swin", tiny | settings).model, 3)
        with torch.no_grad():
            for parameter in detector.head.parameters():  # layers that start at zero would hide faults
                parameter += torch.randn_like(parameter) * 0.02
        return detector

    return make


def images(count=2):
    return torch.randint(256, (count, 3, 64, 96), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("counts", [[3, 0], [0, 0], [2000, 1]])
@pytest.mark.parametrize("design", DESIGNS)
def test_every_parameter_gets_a_finite_gradient_from_fp32_outputs(build, make_targets, design, counts):
    detector, targets = build(DESIGNS[design]), make_targets(counts)
    with torch.autocast("cpu", torch.bfloat16):
        output = detector(images(), denoising(detector, targets))
    sets = [output, *output.auxiliary, *output.denoised, output.dense or output]
    assert {tensor.dtype for one in sets for tensor in (one.logits, one.boxes)} == {torch.float32}
    assert (output.boxes != output.boxes.bfloat16()).float().mean() > 0.9
    assert [one.boxes.shape[1] for one in output.denoised] == [10, 10] * (design in ("denoising", "dino"))

    loss = sum(SetCriterion()(output, targets).values())
    loss.backward()
    assert loss.isfinite() and loss.dtype == torch.float32
    assert [name for name, p in detector.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


@pytest.mark.parametrize("design", DESIGNS)
def test_training_extras_and_other_images_do_not_leak_into_a_prediction(build, make_targets, design):
    detector = build(DESIGNS[design])
    together = detector(images(), denoising(detector, make_targets([3, 5])))
    alone = detector.eval()(images()[1:])
    torch.testing.assert_close(together.logits[1:, :20], alone.logits, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(together.boxes[1:, :20], alone.boxes, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("head", ["deformable", "classic"])
def test_the_backbones_name_alone_swaps_it(build, make_targets, tiny_vit, head):
    for name in (tiny_vit, "resnet18"):
        detector, targets = build({"model.head.name": head, "model.backbone.name": name}), make_targets([1, 2])
        sum(SetCriterion()(detector(images(), denoising(detector, targets)), targets).values()).backward()
        assert all(parameter.grad is not None for parameter in detector.parameters())


def test_denoising_covers_each_object_and_only_real_ones(build, make_targets):
    objects = denoising(build(DESIGNS["denoising"]), make_targets([2, 0, 50])).objects
    assert (objects[:, 1::2] == -1).all()
    assert [set(row.tolist()) for row in objects[:2, ::2]] == [{0, 1}, {-1}]
    assert len(objects[2, ::2].unique()) == 5


@pytest.mark.parametrize("design", ["denoising", "dino"])
def test_untrained_denoising_queries_score_as_rarely_as_the_others(tiny, make_targets, design):
    detector = new_detector(load_config("detr_swin", tiny | DESIGNS[design]).model, 80)
    targets = make_targets([3, 5], classes=80)
    output = detector(images(), denoising(detector, targets))
    for layer in output.denoised:
        assert layer.logits.sigmoid().median().item() == pytest.approx(0.01, abs=0.003)
    losses = SetCriterion()(output, targets)
    assert losses.pop("denoising") < sum(losses.values())
