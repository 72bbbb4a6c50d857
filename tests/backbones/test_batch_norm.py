from dataclasses import replace

import pytest
import torch

import vision
from vision.checkpoint.checkpoint import Checkpoint
from vision.training.ema import MovingAverage


def updated_statistics(network, size=(2, 3, 64, 64)):
    """The batch norms whose running mean a forward pass in training changes."""
    before = {key: tensor.clone() for key, tensor in network.state_dict().items() if key.endswith("running_mean")}
    network.train()(torch.rand(size))
    after = network.state_dict()
    return [key for key in before if not torch.equal(before[key], after[key])]


@pytest.fixture(scope="module")
def from_scratch(make_blocks, tiny, tmp_path_factory):
    settings = tiny | {"model.backbone.name": "test_resnet", "model.backbone.pretrained": False}
    return vision.train("detr_swin", make_blocks({1: "red"}), tmp_path_factory.mktemp("run"), overrides=settings)


def test_random_weights_train_their_batch_norms_but_for_frozen_stages():
    backbone = vision.create_backbone("test_resnet", pretrained=False)
    every = [key for key in backbone.state_dict() if key.endswith("running_mean")]
    assert updated_statistics(backbone) == every
    assert 0 < len(updated_statistics(backbone, (1, 3, 32, 32))) < len(every)  # the last map has one value
    backbone.freeze(2)
    assert updated_statistics(backbone) == [key for key in every if "layer3" in key or "layer4" in key]


def test_a_run_from_random_weights_saves_averaged_statistics_and_resumes_with_them_training(from_scratch):
    saved = Checkpoint.read(from_scratch.best).tensors
    assert all(tensor.any() for key, tensor in saved.items() if key.endswith("running_mean"))
    assert updated_statistics(Checkpoint.read(from_scratch.folder / "resume.safetensors").detector("resume"))


def test_trained_weights_and_files_of_version_1_keep_their_statistics(from_scratch):
    saved = Checkpoint.read(from_scratch.best)
    version_1 = replace(saved, backbone={key: saved.backbone[key] for key in ("kind", "name", "strides")})
    backbone = saved.config.backbone.model_copy(update={"pretrained": True})
    fine_tuned = replace(saved, config=saved.config.model_copy(update={"backbone": backbone}))
    for network in (version_1.detector("old"), fine_tuned.detector("init"), vision.create_backbone(from_scratch.best)):
        assert updated_statistics(network) == []
    assert updated_statistics(vision.create_backbone(from_scratch.best, pretrained=False))


def test_the_average_follows_the_statistics_and_repairs_those_of_a_step_that_overflowed():
    norm = torch.nn.BatchNorm2d(2)
    average = MovingAverage(torch.nn.Sequential(norm), share=1)
    norm.running_mean[:] = torch.tensor([4, torch.nan])
    average.update(torch.tensor(average.weight(step=3)))
    assert (average.detector[0].running_mean.tolist(), norm.running_mean.tolist()) == ([1, 0], [4, 0])
