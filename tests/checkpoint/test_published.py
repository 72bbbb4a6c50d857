import json
from types import SimpleNamespace

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import vision
from vision.structures import Sizing

RF_DETR_SHAPES = {  # patch, windows, position grid, decoder layers, output stages
    "nano": (16, 2, 24, 2, [3, 6, 9, 12]),
    "small": (16, 2, 32, 3, [3, 6, 9, 12]),
    "medium": (16, 2, 36, 4, [3, 6, 9, 12]),
    "large": (16, 2, 44, 4, [3, 6, 9, 12]),
    "base": (14, 4, 37, 3, [2, 5, 8, 11]),
}


def save_rf_detr(folder, shape):
    patch, windows, grid, layers, stages = RF_DETR_SHAPES[shape]
    vit = transformers.RfDetrDinov2Config(
        hidden_size=384,
        num_attention_heads=6,
        patch_size=patch,
        num_windows=windows,
        image_size=grid * patch,
        out_indices=stages,
    )
    torch.manual_seed(0)
    config = transformers.RfDetrConfig(
        layer_norm_eps=1e-6, backbone_config=vit, decoder_layers=layers, decoder_n_points=2, num_labels=91
    )
    model = transformers.RfDetrForObjectDetection(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.02
    model.save_pretrained(folder)
    return model


def assert_same_outputs(ours, theirs, size):
    images = torch.randint(256, (1, 3, *size), generator=torch.Generator().manual_seed(0)).float()
    proposals = []
    for proposer in getattr(ours.head, "proposers", []):
        proposer.register_forward_hook(lambda _, __, result: proposals.append(result[1]))
    with torch.no_grad():
        output, expected = ours(images), theirs(pixel_values=(images - ours.mean) / ours.std)

    # Two proposals whose scores differ by rounding alone may be ranked either way, and so reach each other's query.
    clear = torch.ones(output.logits.shape[1], dtype=torch.bool)
    for chosen in proposals:
        tied = chosen.logits[0].amax(-1).diff() > -5e-6
        clear[1:] &= ~tied
        clear[:-1] &= ~tied
    assert clear.float().mean() > 0.95
    torch.testing.assert_close(output.logits[0, clear], expected.logits[0, clear], atol=1e-3, rtol=0)
    torch.testing.assert_close(output.boxes[0, clear], expected.pred_boxes[0, clear], atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def detr():
    return vision.load("facebook/detr-resnet-50", precision="fp32")


def test_detr_outputs_equal_transformers(detr):
    theirs = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    assert_same_outputs(detr.detector, theirs, (250, 333))


def test_the_faster_copy_predicts_what_the_plain_network_does(detr):
    pixels = torch.randint(256, (101, 150, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)).numpy()
    plain, fast = (
        vision.Model(detr.detector, detr.categories, Sizing(101, 150), detr.hardware, final=final).predict(pixels, 0)
        for final in (False, True)
    )
    torch.testing.assert_close(fast.scores, plain.scores, atol=1e-4, rtol=0)
    torch.testing.assert_close(fast.boxes[0], plain.boxes[0], atol=0.01, rtol=0)


def test_detr_finds_what_transformers_found_in_a_photo(detr, shared_data):
    stored = json.loads((shared_data / "coco_mini/detr_r50_val2017_results.json").read_text())
    expected = sorted(
        (row for row in stored if row["image_id"] == 139 and row["score"] > 0.98), key=lambda row: row["bbox"]
    )
    found = detr.predict(Image.open(shared_data / "coco_mini/val2017/000000000139.jpg"), threshold=0.9)
    assert len(expected) > 3
    for row in expected:
        x, y, width, height = row["bbox"]
        errors = abs(found.boxes - [x, y, x + width, y + height]).max(1)
        assert errors.min() < 1 and found.category_ids[errors.argmin()] == row["category_id"]


@pytest.mark.parametrize("shape", RF_DETR_SHAPES)
def test_rf_detr_outputs_equal_transformers(shape, tmp_path):
    theirs = save_rf_detr(tmp_path, shape)
    side = 20 * RF_DETR_SHAPES[shape][0]
    assert_same_outputs(vision.load(tmp_path).detector, theirs, (side, side))


@pytest.mark.parametrize("shape", ["nano", "base"])
def test_rf_detr_outputs_equal_the_rfdetr_package_on_a_wide_image(shape, tmp_path):
    """transformers cuts the windows of a non-square image differently from the authors."""
    settings = getattr(pytest.importorskip("rfdetr.config"), f"RFDETR{shape.title()}Config")
    from rfdetr.models.lwdetr import build_model_from_config

    save_rf_detr(tmp_path, shape)
    theirs = build_model_from_config(settings(pretrain_weights="unused.pth", device="cpu")).eval()
    theirs.load_state_dict(load_file(tmp_path / "model.safetensors") | {"_kp_active_mask": theirs._kp_active_mask})

    def run(pixel_values):
        output = theirs(pixel_values)
        return SimpleNamespace(logits=output["pred_logits"], pred_boxes=output["pred_boxes"])

    patch = RF_DETR_SHAPES[shape][0]
    assert_same_outputs(vision.load(tmp_path).detector, run, (16 * patch, 28 * patch))


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("shape", ["Nano", "Base"])
def test_a_pth_gives_the_outputs_of_the_rfdetr_package(shape, recorded, tmp_path):
    settings = getattr(pytest.importorskip("rfdetr.config"), f"RFDETR{shape}Config")
    from rfdetr.models.lwdetr import build_model_from_config

    torch.manual_seed(0)
    config = settings(pretrain_weights="unused.pth", device="cpu", num_classes=2)
    theirs = build_model_from_config(config).eval().requires_grad_(False)
    for parameter in theirs.parameters():
        parameter += torch.randn_like(parameter) * 0.02
    content = {"model": theirs.state_dict(), "args": {"class_names": ["cat", "dog"]}}
    torch.save(content | {"model_config": config.model_dump() if recorded else None}, tmp_path / "best.pth")

    def run(pixel_values):
        output = theirs(pixel_values)
        return SimpleNamespace(logits=output["pred_logits"], pred_boxes=output["pred_boxes"])

    ours = vision.load(tmp_path / "best.pth")
    assert ours.sizing == Sizing(config.resolution, antialias=False)
    assert_same_outputs(ours.detector, run, (16 * config.patch_size, 28 * config.patch_size))


def test_rf_detr_fine_tunes_and_a_damaged_one_is_refused_by_key(make_blocks, tmp_path):
    save_rf_detr(tmp_path, "nano")
    data, settings = (
        make_blocks({1: "red"}, train=2, val=1),
        {"data.size": 64, "train.epochs": 1, "train.batch_size": 2},
    )
    run = vision.train("rf_detr", data, tmp_path / "run", init=tmp_path, overrides=settings)
    assert set(vision.load(run.best).predict(data / "val/val0.png", threshold=0).names) == {"red"}

    tensors = load_file(tmp_path / "model.safetensors")
    save_file(tensors | {"segmentation_head.bias": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(vision.UserError, match=r"Unexpected: segmentation_head\.bias"):
        vision.load(tmp_path)


def test_unsupported_checkpoints_are_refused(tiny_vit, tmp_path):
    with pytest.raises(vision.UserError, match="'dinov2', which is not a supported detector"):
        vision.load(tiny_vit)
    transformers.DetrConfig(activation_function="gelu").save_pretrained(tmp_path)
    with pytest.raises(vision.UserError, match="activation_function is 'gelu'"):
        vision.load(tmp_path)
