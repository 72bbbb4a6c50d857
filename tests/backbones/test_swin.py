import pytest
import timm
import torch
import torchvision

import vision
from vision.backbones import PRESETS, build_backbone
from vision.checkpoint.state_dicts import renamed

TIMM_TO_TORCHVISION = {
    r"^head\.fc": "head",
    r"^patch_embed\.proj": "features.0.0",
    r"^patch_embed\.norm": "features.0.2",
    **{rf"^layers\.{stage}\.downsample": f"features.{2 * stage}" for stage in range(4)},
    **{rf"^layers\.{stage}\.blocks": f"features.{2 * stage + 1}" for stage in range(4)},
    r"mlp\.fc1": "mlp.0",
    r"mlp\.fc2": "mlp.3",
}


@pytest.fixture(scope="module")
def ours():
    return vision.create_backbone("swin_tiny", pretrained=True).eval()


@pytest.fixture(scope="module")
def timms():
    return timm.create_model("swin_tiny_patch4_window7_224.ms_in1k", pretrained=True).eval()


@torch.no_grad()
def test_equals_timm_at_224(ours, timms):
    images = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    expected = timms.forward_intermediates(images, intermediates_only=True)
    torch.testing.assert_close(ours(images), expected, atol=1e-4, rtol=1e-4)
    assert (ours.channels, ours.strides) == ([96, 192, 384, 768], [4, 8, 16, 32])


@pytest.mark.parametrize("size", [(250, 333), (32, 32), (97, 300)])
@torch.no_grad()
def test_equals_torchvision_at_odd_sizes(ours, timms, size):
    theirs = torchvision.models.swin_t().eval()
    missing, unexpected = theirs.load_state_dict(renamed(timms.state_dict(), TIMM_TO_TORCHVISION), strict=False)
    assert not unexpected and all(key.endswith("relative_position_index") for key in missing)
    x = images = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(0))
    expected = [(x := theirs.features[2 * stage : 2 * stage + 2](x)).permute(0, 3, 1, 2) for stage in range(4)]
    torch.testing.assert_close(ours(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["swin_tiny", "swin_small", "swin_base", "swin_large"])
def test_each_size_has_timms_parameters(name):
    source, spec = PRESETS[name]
    with torch.device("meta"):
        ours, theirs = build_backbone(spec), timm.create_model(source.removeprefix("timm/"), features_only=True)
    assert sorted(p.numel() for p in ours.parameters()) == sorted(p.numel() for p in theirs.parameters())
