"""Starting from a model of other cameras."""

from functools import cache

import pytest
import torch

import vision
from tests.helpers import new_detector
from vision.checkpoint.checkpoint import Checkpoint
from vision.checkpoint.transfer import inherit_settings, transfer
from vision.config import load_config
from vision.config.build import build_detector, rebuilt_backbone
from vision.structures import Category

CLASSES = [Category(1, "red")]
RIGS = {
    "visible": {"model.cameras": "visible"},
    "thermal": {"model.cameras": "thermal"},
    "shared": {"model.cameras": "both", "model.frame": "thermal", "model.fusion.shared": True},
    "unshared": {"model.cameras": "both", "model.frame": "thermal", "model.fusion.shared": False},
}


@pytest.fixture(scope="module")
def saved(tiny, tmp_path_factory):
    """For a rig, a detector whose weights all differ, and its file."""

    @cache
    def make(rig):
        config = load_config("detr_swin", tiny | RIGS[rig])
        detector = new_detector(config.model, 1).requires_grad_(False)
        for parameter in detector.parameters():
            parameter += torch.randn_like(parameter) * 0.05
        path = tmp_path_factory.mktemp(rig) / "best.safetensors"
        parts = config.model, detector.backbone.spec, CLASSES, config.sizing(), detector.state_dict(), config.cameras()
        Checkpoint(*parts).write(path)
        return detector, path

    return make


def started_from(path, settings):
    checkpoint = Checkpoint.read(path)
    config = inherit_settings(load_config("finetune", {"init": str(path)} | settings), checkpoint)
    detector = build_detector(config.model, 1, rebuilt_backbone(config.model, checkpoint.backbone))
    return detector, "\n".join(transfer(checkpoint, detector, config, CLASSES))


def bodies(detector, rig):
    backbone = detector.backbone
    if rig == "unshared":
        return {"visible": backbone.colour, "thermal": backbone.thermal}
    return {"visible": backbone.colour} if rig == "shared" else {rig: backbone}


@pytest.mark.parametrize("new", RIGS)
@pytest.mark.parametrize("old", RIGS)
def test_each_camera_starts_from_its_own_backbone_or_else_from_the_only_one(saved, tiny, old, new):
    source, path = saved(old)
    offered = bodies(source, old)
    by_name = load_config("detr_swin", tiny | RIGS[new] | {"model.backbone.name": str(path)})
    for detector in (started_from(path, RIGS[new])[0], new_detector(by_name.model, 1)):
        for camera, body in bodies(detector, new).items():
            expected = offered.get(camera) or next(iter(offered.values()))
            assert all(map(torch.equal, body.parameters(), expected.parameters()))


def test_create_backbone_gives_either_cameras(saved):
    source, path = saved("unshared")
    for camera, body in bodies(source, "unshared").items():
        assert all(map(torch.equal, vision.create_backbone(path, camera=camera).parameters(), body.parameters()))


def test_a_change_of_frame_leaves_each_camera_its_weights(saved):
    source, path = saved("unshared")
    detector, account = started_from(path, {"model.frame": "visible"})
    before, after = source.backbone.fusion, detector.backbone.fusion
    assert "from thermal to visible" in account
    assert all(map(torch.equal, before.align.describe[0].parameters(), after.align.describe[1].parameters()))

    # Where the cameras are aligned and each cell reads only its own place, the frame must make no difference.
    colour, thermal = torch.randn(2, 1, source.backbone.channels[0], 4, 4)
    still, fused = (torch.eye(2, 3)[None], torch.ones(1, 2)), []
    for fusion, maps in ((before.levels[0], (thermal, colour)), (after.levels[0], (colour, thermal))):
        no_offsets = {key: torch.zeros_like(one) for key, one in fusion.offsets.state_dict(prefix="offsets.").items()}
        fused.append(torch.func.functional_call(fusion, no_offsets, (*maps, *still)))
    torch.testing.assert_close(*fused, atol=1e-4, rtol=0)
