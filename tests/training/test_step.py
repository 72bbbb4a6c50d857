from itertools import pairwise

import pytest
import torch

import vision
from tests.helpers import new_detector, train_step
from vision.config import load_config
from vision.data.dataset import open_dataset
from vision.data.loader import BatchSpec, TrainingBatches
from vision.data.transforms.augment import Augmentation
from vision.runtime.device import Hardware
from vision.structures import Sizing
from vision.training.ema import MovingAverage
from vision.training.muon import Muon
from vision.training.schedule import Schedule


@pytest.fixture
def make_trainer(tiny):
    def make(settings):
        config = load_config("detr_swin", tiny | settings)
        torch.manual_seed(0)
        return train_step(new_detector(config.model, 3), config.train, Hardware.choose("cpu", config.train.precision))

    return make


@pytest.fixture(scope="module")
def batch(make_blocks):
    split = open_dataset(make_blocks({1: "red", 2: "blue"}, train=4, empty=1)).splits["train"]
    return lambda parts: TrainingBatches(split, Augmentation(Sizing(64), 0, (1, 1), 1, 0), 0, parts)[
        BatchSpec(range(4), 64, 0)
    ]


@pytest.mark.parametrize("head", ["deformable", "classic"])
def test_accumulation_gives_the_gradients_of_one_batch(make_trainer, batch, head):
    gradients = []
    for parts in (1, 2, 3):
        trainer = make_trainer({"model.head.name": head})
        trainer.accumulate_gradients(batch(parts))
        gradients.append([parameter.grad for parameter in trainer.network.detector.parameters()])
    torch.testing.assert_close(gradients[1:], gradients[:1] * 2, atol=1e-4, rtol=1e-3)


def test_non_finite_steps_are_skipped_and_then_stop_the_run(make_trainer, batch):
    trainer = make_trainer({})
    before = [parameter.clone() for parameter in trainer.network.detector.parameters()]
    trainer.network.detector.mean[0] = torch.nan
    with pytest.raises(vision.UserError, match=r"step 20 on train\d\.png"):
        for _ in range(30):
            trainer(batch(1))
    assert all(map(torch.equal, before, trainer.network.detector.parameters()))


def test_rates_decay_towards_the_input_and_frozen_stages_stay(make_trainer, batch):
    trainer = make_trainer({"train.backbone_lr": 1e-4, "train.layer_decay": 0.5, "model.backbone.freeze": 1})
    rate = {p: group["peak_lr"] for group in trainer.optimisers.adamw.param_groups for p in group["params"]}
    first, *_, last = trainer.network.detector.backbone.stages()
    assert [rate[next(layer.parameters())] for layer in last] == [5e-5, 1e-4]
    assert rate[trainer.network.detector.head.classify.bias] == trainer.config.lr
    before = first[0].project.weight.clone()
    trainer(batch(1))
    assert torch.equal(first[0].project.weight, before)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_equals_torchs(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(shape)) for _ in range(2))
    settings = {"lr": 0.1, "weight_decay": 0.1}
    mine = Muon([ours], settings["weight_decay"], torch.float32)
    oracle = torch.optim.Muon([theirs], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings)
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        mine.step(*torch.tensor([settings["lr"], 1, 0])), oracle.step()
    torch.testing.assert_close(ours, theirs, atol=5e-3, rtol=0)


@pytest.mark.parametrize("steps", [40, 4000])
def test_every_stage_scales_with_the_length_of_the_run(steps):
    settings = {"train.epochs": steps, "train.batch_size": 1, "train.warmup": 0.05, "train.decay": 0.5}
    stages = {"augment.mosaic": 0.5, "augment.mosaic_until": 0.8, "augment.start_size": 0.5, "data.size": 448}
    schedule = Schedule(load_config("detr_swin", settings | stages), 1, 1)
    orders, rates = list(schedule.batch_specs()), []
    while schedule.done < 1:
        rates.append(schedule.rate())
        schedule.advance(0)
    assert rates.count(1) / steps == pytest.approx(0.45, abs=0.03) and 0 < rates[0] < 0.3 and 0 < rates[-1] < 0.03
    assert sum(order.mosaic > 0 for order in orders) == 0.8 * steps
    assert (orders[0].side, orders[-steps // 5].side) == (224, 448)

    ramp = torch.nn.Linear(1, 1)
    average = MovingAverage(ramp, 0.05)
    for step in range(1, steps + 1):
        ramp.bias.data.fill_(step / steps)
        average.update(torch.tensor(average.weight(step)))
    assert average.detector.bias.item() == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(("first_step", "train_images"), [(1, 100), (40, 100), (1, 100_000)])
def test_the_whole_schedule_fits_into_the_minutes(first_step, train_images):
    now = 10.0  # setting up took this long; a step takes a second, and a validation 25
    config = load_config("detr_swin", {"train.minutes": 30, "train.epochs": 999, "train.batch_size": 2})
    schedule, rates, validated = Schedule(config, train_images, 100), [], [0]
    schedule.note_trial_validation(now, 25)
    while schedule.done < 1:
        rates.append(schedule.rate())
        now += 1 if schedule.state.step else first_step
        schedule.advance(now)
        if schedule.state.validation_is_due:
            now += 25
            schedule.note_validation(now, 0)
            validated.append(now)
    assert 1790 <= now <= 1800 and len(rates) > 1500
    assert rates[1] < 0.05 and max(rates) == 1 and rates[-1] < 0.01
    assert max(later - earlier for earlier, later in pairwise(validated)) < 660


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_update_equals_torchs_scaler_clipping_and_adamw(make_trainer, precision, monkeypatch):
    monkeypatch.setattr("vision.training.loss_scale._STEPS_TO_GROW", 2)
    ours = make_trainer({"train.muon_lr": None, "train.precision": precision, "train.ema": 0})
    twins = {parameter: torch.nn.Parameter(parameter.detach().clone()) for parameter in ours.parameters}
    groups = [group | {"params": [twins[p] for p in group["params"]]} for group in ours.optimisers.adamw.param_groups]
    oracle = torch.optim.AdamW([group | {"fused": False, "capturable": False} for group in groups])
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    for rate, size in [(0.5, 1), (1, torch.inf), (1, 1e-4), (0.2, 3), (0.7, 1)]:
        scale = scaler.scale(torch.ones(()))
        for parameter, twin in twins.items():
            gradient = torch.randn_like(twin) * size
            parameter.grad.copy_(gradient * ours.loss_scale.scale)
            twin.grad = gradient * scale
        assert ours.update(torch.tensor([rate, 1.0])) == [size == torch.inf]
        for group in oracle.param_groups:
            group["lr"] = rate * group["peak_lr"]
        scaler.unscale_(oracle), torch.nn.utils.clip_grad_norm_(twins.values(), 1), scaler.step(oracle), scaler.update()
    torch.testing.assert_close(list(twins), list(twins.values()), atol=1e-6, rtol=1e-5)
    assert ours.loss_scale.scale == (scaler.get_scale() if precision == "fp16" else 1)


@pytest.mark.parametrize("head", ["deformable", "classic"])
def test_padding_to_fixed_counts_changes_no_gradient(make_trainer, make_blocks, head):
    split = open_dataset(make_blocks({1: "red", 2: "blue"}, train=4, empty=1)).splits["train"]
    split.ignored[0] = True
    outcomes = []
    for fixed in (False, True):
        trainer = make_trainer({"model.head.name": head})
        batches = TrainingBatches(split, Augmentation(Sizing(64), 0, (1, 1), 1, 0), 0, fixed_shapes=fixed)
        parts = batches[BatchSpec(range(4), 64, 0)]
        outcomes.append((trainer.accumulate_gradients(parts), trainer.flat_gradient))
    assert parts[0].targets.boxes.shape == parts[0].targets.regions.shape == (4, 32, 4)
    torch.testing.assert_close(*outcomes)
