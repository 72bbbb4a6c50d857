import pytest
import timm
import torch
import transformers
from torchvision.models import detection

import vision
from vision.backbones import Backbone, adapters
from vision.ops.boxes import to_centres

BOX = torch.tensor([[12.0, 10, 50, 44]])
SMALL = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
CONFIGS = {
    "detr": lambda: transformers.DetrConfig(num_queries=5, dropout=0.0, **SMALL),
    "deformable_detr": lambda: transformers.DeformableDetrConfig(num_queries=5, dropout=0.0, **SMALL),
    "rt_detr_v2": lambda: transformers.RTDetrV2Config(num_queries=5, num_denoising=0, **SMALL),
}


@pytest.fixture(params=["tiny_swin", "tiny_vit"])
def source(request):
    return request.getfixturevalue(request.param)


def images():
    torch.manual_seed(0)
    pixels = torch.rand(2, 3, 64, 64) * 0.2
    pixels[:, 0, 10:44, 12:50] = 1
    return pixels


def assert_trains(model, loss, steps=10):
    backbone = next(module for module in model.modules() if isinstance(module, Backbone))
    optimiser, losses = torch.optim.AdamW(model.train().parameters(), 2e-4), []
    for _ in range(steps):
        optimiser.zero_grad()
        losses.append(loss())
        losses[-1].backward()
        optimiser.step()
    assert sum(losses[-2:]) < 0.9 * sum(losses[:2])
    assert all(parameter.grad is not None for parameter in backbone.parameters())
    assert all(parameter.grad.any() for parameter in backbone.stages()[0][0].parameters())


@pytest.mark.parametrize("make", [adapters.faster_rcnn, adapters.retinanet, adapters.fcos])
def test_torchvision_detectors_train(make, source):
    pixels, few = images(), {"box_batch_size_per_image": 8} if make is adapters.faster_rcnn else {}
    model = make(source, 2, min_size=64, max_size=64, **few)
    targets = [{"boxes": BOX, "labels": torch.tensor([1])}] * 2
    assert_trains(model, lambda: sum(model(list(pixels), targets).values()))
    assert model.transform.image_std == list(vision.create_backbone(source).std)


@pytest.mark.parametrize("kind", ["FasterRCNN", "MaskRCNN", "KeypointRCNN", "RetinaNet", "FCOS", "mask_rcnn"])
def test_any_torchvision_detector_steps_and_predicts_with_its_own_defaults(kind, tiny_swin):
    one_stage = kind in ("RetinaNet", "FCOS")
    few = {"box_batch_size_per_image": 4, "rpn_post_nms_top_n_test": 2, "box_score_thresh": 0}
    options = {"min_size": 128, "max_size": 128} | ({"score_thresh": 0} if one_stage else few)
    pixels = list(images()[:1])
    if kind == "mask_rcnn":
        model = adapters.mask_rcnn(tiny_swin, 2, **options)
    else:
        model = getattr(detection, kind)(adapters.torchvision_backbone(tiny_swin, one_stage), 2, **options)
    target = {"boxes": BOX, "labels": torch.tensor([1]), "masks": (pixels[0][:1] == 1).byte()}
    target["keypoints"] = torch.tensor([30.0, 20, 1]).repeat(1, 17, 1)
    sum(model(pixels, [target]).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.backbone.parameters())

    with torch.no_grad():
        (found,) = model.eval()(pixels)
        maps = model.backbone(torch.zeros(1, 3, 128, 128))
    extra = {"MaskRCNN": "masks", "mask_rcnn": "masks", "KeypointRCNN": "keypoints"}.get(kind, "scores")
    assert len(found["boxes"]) == len(found[extra]) > 0
    strides = [128 // level.shape[2] for level in maps.values()]
    assert strides == ([8, 16, 32, 64, 128] if one_stage else [4, 8, 16, 32, 64])
    if not one_stage:
        assert model.roi_heads.box_roi_pool.scales == [1 / 4, 1 / 8, 1 / 16, 1 / 32]


def test_a_backbone_sees_its_own_normalisation_under_torchvisions_default(tiny_vit):
    backbone, pixels, seen = vision.create_backbone(tiny_vit), images(), []
    backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model = detection.FCOS(adapters.torchvision_backbone(backbone, one_stage=True), 2, min_size=64, max_size=64)
    model.eval()(list(pixels))
    torch.testing.assert_close(seen[0], (pixels - 0.5) / 0.25)
    with pytest.raises(vision.UserError, match=r"strides=\[4, 8, 16, 32\]"):
        adapters.torchvision_backbone(vision.create_backbone(tiny_vit, strides=[16, 32]))


@pytest.mark.parametrize("kind", CONFIGS)
def test_transformers_detectors_keep_the_weights_train_and_reload(kind, source, tmp_path):
    pixels, model = images(), adapters.transformers_detector(CONFIGS[kind](), source)
    inside = next(module for module in model.modules() if isinstance(module, Backbone))
    torch.testing.assert_close(inside(pixels)[-1], vision.create_backbone(source)(pixels)[-1])

    labels = [{"boxes": to_centres(BOX / 64), "class_labels": torch.tensor([1])}] * 2
    assert_trains(model, lambda: model(pixel_values=pixels, labels=labels).loss, steps=40)
    model.save_pretrained(tmp_path)
    reloaded = transformers.AutoModelForObjectDetection.from_pretrained(tmp_path)
    torch.testing.assert_close(reloaded(pixel_values=pixels).logits, model.eval()(pixel_values=pixels).logits)


def test_timm_creates_our_backbones(source):
    adapters.register_with_timm(viper_mine=source)
    assert {"viper_swin_tiny", "viper_vit_small"} <= set(timm.list_models("viper_*"))
    model = timm.create_model("viper_mine", pretrained=True, features_only=True, out_indices=(1, -2))
    maps = model(images())
    assert model.feature_info.reduction() == [8, 16] == [64 // level.shape[2] for level in maps]
    assert model.feature_info.channels() == [level.shape[1] for level in maps]
    torch.testing.assert_close(maps[1], vision.create_backbone(source)(images())[2])
    with pytest.raises(vision.UserError, match="in_chans"):
        timm.create_model("viper_mine", features_only=True, in_chans=1)
