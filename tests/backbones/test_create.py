import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import vision
from vision.backbones import build_backbone

TIMM_NAMES = [
    "resnet18",
    "test_convnext",
    "test_efficientnet",
    "test_vit",
    "swin_tiny_patch4_window7_224",
    "maxvit_pico_rw_256",
]


@pytest.fixture(params=["tiny_swin", "tiny_vit", *TIMM_NAMES])
def name(request):
    return request.param if request.param in TIMM_NAMES else request.getfixturevalue(request.param)


def test_one_backbone_runs_any_size_as_it_declares(name):
    backbone = vision.create_backbone(name, pretrained=False)
    for size in [(224, 224), (250, 333), (32, 32)]:
        with torch.no_grad():
            maps = backbone(torch.randn(1, 3, *size))
        assert [level.shape[1] for level in maps] == backbone.channels
        for level, stride in zip(maps, backbone.strides, strict=True):
            assert all(abs(cells * stride - side) < 32 for cells, side in zip(level.shape[2:], size, strict=True))
    build_backbone(backbone.spec).load_state_dict(backbone.state_dict())


def test_checkpointing_gives_the_plain_gradients(name):
    gradients = []
    for checkpointing in (False, True):
        torch.manual_seed(0)
        backbone = vision.create_backbone(name, False, strides=[8, 16, 32], drop_path=0.2, checkpointing=checkpointing)
        sum(level.square().mean() for level in backbone(torch.randn(2, 3, 64, 64))).backward()
        gradients.append([parameter.grad for parameter in backbone.parameters()])
    assert all(gradient is not None for gradient in gradients[0])
    torch.testing.assert_close(*gradients)


def test_freezing_goes_stage_by_stage(name):
    backbone, trainable = vision.create_backbone(name, pretrained=False, strides=[16, 32]), []
    for stages in range(len(backbone.stages()) + 1):
        backbone.freeze(stages)
        trainable.append(sum(parameter.requires_grad for parameter in backbone.parameters()))
    assert trainable == sorted(set(trainable), reverse=True) and trainable[-1] == 0 and len(trainable) > 2


def test_an_unknown_name_gets_near_names():
    with pytest.raises(vision.UserError, match="Did you mean swin_tiny"):
        vision.create_backbone("swin_tny")


def test_weights_that_do_not_fit_are_refused_by_key(tiny_swin, tmp_path):
    folder = shutil.copytree(tiny_swin, tmp_path / "swin")
    tensors = load_file(folder / "model.safetensors")
    del tensors["layers.1.blocks.1.mlp.fc1.bias"]
    save_file(tensors | {"stray": torch.ones(1), "patch_embed.norm.bias": torch.ones(3)}, folder / "model.safetensors")
    with pytest.raises(vision.UserError, match=r"(?s)Missing: .*up\.bias.*Unexpected: stray.*norm\.bias is \[3\]"):
        vision.create_backbone(folder)


def test_a_model_file_gives_its_fine_tuned_backbone(trained, tiny_swin):
    images = torch.randn(1, 3, 64, 64)
    tuned = vision.create_backbone(trained.best)(images)
    torch.testing.assert_close(tuned, vision.load(trained.best).detector.backbone(images))
    assert not torch.allclose(tuned[-1], vision.create_backbone(tiny_swin)(images)[-1], atol=1e-2)


def test_a_fine_tuned_vit_serves_at_other_strides(make_blocks, tiny, tiny_vit, tmp_path, caplog):
    vision.train("detr_vit", make_blocks({1: "red"}), tmp_path, overrides=tiny | {"model.backbone.name": tiny_vit})
    images = torch.randn(1, 3, 64, 64)
    as_trained, other = (vision.create_backbone(tmp_path, strides=strides)(images) for strides in (None, [4, 32]))
    assert torch.equal(as_trained[-1], other[-1]) and "stride 4 start fresh" in caplog.text


def test_a_stage_that_the_run_left_out_comes_from_its_pretrained_weights(tiny, tiny_swin, tmp_path, caplog):
    model = vision.create_model("detr_swin", ["a"], tiny | {"model.backbone.strides": [8, 16]})
    model.detector.backbone.layers[2][0].project.weight.data.fill_(3)
    model.save(file := tmp_path / "model.safetensors")
    whole, original = vision.create_backbone(file, strides=[8, 16, 32]), vision.create_backbone(tiny_swin)
    torch.testing.assert_close(whole.layers[3].state_dict(), original.layers[3].state_dict())
    assert (whole.layers[2][0].project.weight == 3).all() and "past stride 16" in caplog.text
