import json

import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

import vision
from vision.backbones import ViT
from vision.checkpoint.backbones import configured_backbones
from vision.config import load_config


def assert_equal_tokens(backbone, images, expected, prefix=1):
    torch.testing.assert_close(backbone.cls_embedding(images), expected[:, 0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(backbone.body(images)[0].flatten(2).mT, expected[:, prefix:], atol=1e-4, rtol=1e-4)


def noise(*size):
    return torch.randn(1, 3, *size, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", (224, 224)),
        ("deit_tiny_patch16_224.fb_in1k", (160, 288)),
        ("vit_small_patch14_dinov2.lvd142m", (140, 224)),
    ],
)
@torch.no_grad()
def test_published_weights_equal_timm(name, size):
    ours = vision.create_backbone(f"timm/{name}").eval()
    theirs = timm.create_model(name, pretrained=True, dynamic_img_size=True).eval()
    assert_equal_tokens(ours, noise(*size), theirs.forward_features(noise(*size)))
    assert (ours.mean, ours.std) == (tuple(theirs.pretrained_cfg["mean"]), tuple(theirs.pretrained_cfg["std"]))


@pytest.mark.parametrize(
    ("name", "size", "mean"),
    [("facebook/dinov2-small", (140, 224), 0.485), ("google/vit-base-patch16-224", (96, 160), 0.5)],
)
@torch.no_grad()
def test_published_weights_equal_transformers(name, size, mean):
    ours, theirs = vision.create_backbone(name).eval(), transformers.AutoModel.from_pretrained(name).eval()
    assert_equal_tokens(ours, noise(*size), theirs(noise(*size), interpolate_pos_encoding=True).last_hidden_state)
    assert ours.mean[0] == mean


@pytest.mark.parametrize(
    "name", ["vit_small_patch14_reg4_dinov2", "deit_tiny_distilled_patch16_224", "deit3_small_patch16_224"]
)
@torch.no_grad()
def test_registers_and_other_prefix_tokens_equal_timm(name, tmp_path):
    torch.manual_seed(0)
    theirs = timm.create_model(name, depth=2, img_size=224).eval()
    for parameter in theirs.parameters():
        parameter += torch.randn_like(parameter) * 0.05
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": name, "pretrained_cfg": theirs.pretrained_cfg}))
    expected = theirs.forward_features(noise(224, 224))
    assert_equal_tokens(vision.create_backbone(tmp_path).eval(), noise(224, 224), expected, theirs.num_prefix_tokens)


@pytest.mark.parametrize(("global_blocks", "reaches"), [([], False), ([1], True)])
@torch.no_grad()
def test_only_global_blocks_see_across_windows(global_blocks, reaches):
    vit, images = ViT(16, 2, 2, patch=4, windows=2, global_blocks=global_blocks), noise(16, 32)
    changed = images.clone()
    changed[..., :8, :16] += 1
    moved = (vit(images)[0] != vit(changed)[0]).any(1)[0]
    assert moved[:2, :4].all() and moved[2:].any() == moved[:, 4:].any() == reaches


@pytest.mark.parametrize("name", ["vit_tiny", "vit_small", "vit_base", "vit_large"])
def test_each_size_has_timms_blocks(name):
    counterpart = "vit_tiny_patch16_224" if name == "vit_tiny" else f"{name}_patch14_dinov2"
    with torch.device("meta"):
        ours, theirs = vision.create_backbone(name, pretrained=False).body, timm.create_model(counterpart)
    assert sorted(p.shape for p in ours.blocks.parameters()) == sorted(p.shape for p in theirs.blocks.parameters())
    assert ours.blocks[0].attention.depth == theirs.blocks[0].attn.head_dim


@torch.no_grad()
def test_the_windows_setting_changes_the_maps_but_not_their_sizes(tiny_vit):
    configs = (load_config("detr_vit", {"model.backbone": {"name": tiny_vit, "windows": n}}) for n in (None, 3))
    plain, windowed = (configured_backbones(config.model)[0](noise(80, 112)) for config in configs)
    assert [level.shape for level in plain] == [level.shape for level in windowed]
    assert not torch.allclose(plain[1], windowed[1], atol=1e-3)
