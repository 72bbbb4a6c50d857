"""The many ways in which one published detector can lie on disk."""

import json
import shutil
from argparse import Namespace
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

import vision
from vision.checkpoint.sources import open_checkpoint


def tiny_rf_detr(rows=3, windows=2, stages=(3, 6, 9, 12)):
    vit = transformers.RfDetrDinov2Config(
        hidden_size=64, num_attention_heads=1, patch_size=16, image_size=96, num_windows=windows, out_indices=[*stages]
    )
    head = {"d_model": 32, "decoder_ffn_dim": 16, "decoder_layers": 2, "num_queries": 10, "group_detr": 2}
    torch.manual_seed(0)
    config = transformers.RfDetrConfig(backbone_config=vit, num_labels=rows, layer_norm_eps=1e-6, **head)
    model = transformers.RfDetrForObjectDetection(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) * 0.05
    return model


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model, folder = tiny_rf_detr(), tmp_path_factory.mktemp("rf_detr")
    model.save_pretrained(folder)
    return model, folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[1], tmp_path / "copy")


def assert_computes_as(source, model):
    ours = open_checkpoint(source).detector(source).eval()
    images = torch.randint(256, (1, 3, 96, 96), generator=torch.Generator().manual_seed(0)).float()
    with torch.no_grad():
        found, expected = ours(images), model(pixel_values=(images - ours.mean) / ours.std)
    torch.testing.assert_close((found.logits, found.boxes), (expected.logits, expected.pred_boxes), atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"save_original_format": False}, {"max_shard_size": "1MB"}])
def test_transformers_own_key_names_and_shards(original, tmp_path, options):
    original[0].save_pretrained(tmp_path, **options)
    assert_computes_as(tmp_path, original[0])


@pytest.mark.parametrize("kind", ["ViT", "Dinov2"])
def test_a_backbone_with_transformers_own_key_names(kind, tmp_path):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 16}
    model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**shape)).eval()
    model.save_pretrained(tmp_path, save_original_format=False)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    images = torch.randn(1, 3, 32, 32)
    found = vision.create_backbone(tmp_path).cls_embedding(images)
    torch.testing.assert_close(found, model(images).last_hidden_state[:, 0], atol=1e-4, rtol=0)


def test_weights_in_pytorch_model_bin(original, folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert_computes_as(folder, original[0])


def test_what_a_config_leaves_out_is_as_transformers_reads_it(folder):
    config = json.loads((folder / "config.json").read_text())
    del config["layer_norm_eps"], config["c2f_num_blocks"], config["backbone_config"]["layer_norm_eps"]
    (folder / "config.json").write_text(json.dumps(config))
    theirs = transformers.RfDetrForObjectDetection.from_pretrained(folder).eval()
    assert open_checkpoint(folder).config.neck.eps == theirs.config.layer_norm_eps
    assert_computes_as(folder, theirs)


@pytest.mark.parametrize("size", [{"max_height": 96, "max_width": 96}, {"max_height": 64, "max_width": 160}, 64])
def test_images_are_sized_as_by_transformers_processor(folder, size):
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": size}))
    resized = transformers.DetrImageProcessor.from_pretrained(folder)(torch.zeros(3, 100, 200), return_tensors="pt")
    assert open_checkpoint(folder).sizing.of(200, 100)[::-1] == resized["pixel_values"].shape[2:]


@pytest.mark.parametrize("remembered", [True, False])
def test_a_cached_repository_without_its_optional_file_opens_offline(original, tmp_path, monkeypatch, remembered):
    repository, commit = tmp_path / "models--someone--tiny", "0" * 40
    shutil.copytree(original[1], repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    if remembered:
        (repository / ".no_exist" / commit).mkdir(parents=True)
        (repository / ".no_exist" / commit / "preprocessor_config.json").touch()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_computes_as("someone/tiny", original[0])
    with pytest.raises(vision.UserError, match="could not be downloaded"):
        open_checkpoint("someone/other")


def test_published_weights_that_are_not_finite_are_refused(folder):
    tensors = load_file(folder / "model.safetensors")
    tensors["class_embed.bias"][1] = torch.inf
    save_file(tensors, folder / "model.safetensors")
    torch.save({"model": tensors}, folder / "last.pth")
    for source in (folder, folder / "last.pth"):
        with pytest.raises(vision.UserError, match=r"class_embed\.bias .*not finite"):
            vision.load(source)


def save_pth(model, folder, **records):
    """transformers saves the authors' key names."""
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors") | {"_kp_active_mask": torch.zeros(0, 0, dtype=torch.bool)}
    torch.save({"model": tensors, **records}, path := folder / "checkpoint_best_total.pth")
    return path


def test_a_pth_of_rfdetr_gives_its_network_size_and_classes(tmp_path):
    model = tiny_rf_detr(windows=3, stages=(2, 4, 8, 11))
    network = {"num_windows": 3, "out_feature_indexes": [2, 4, 8, 11], "resolution": 192}
    path = save_pth(model, tmp_path, args={"class_names": ["cat", "dog"]}, model_config=network)
    assert_computes_as(path, model)
    ours = vision.load(path)
    assert [(category.id, category.name) for category in ours.categories[:2]] == [(0, "cat"), (1, "dog")]
    assert (ours.sizing.size, ours.is_published) == (192, True)


def test_older_pth_files_get_the_shape_and_classes_of_their_release(original, tmp_path):
    path = save_pth(original[0], tmp_path, args=Namespace(class_names=["cat", "dog"], num_classes=3))
    assert_computes_as(path, original[0])
    assert [category.name for category in open_checkpoint(path).categories[1:]] == ["cat", "dog"]
    coco = open_checkpoint(save_pth(tiny_rf_detr(rows=91), tmp_path, args=Namespace())).categories
    assert [coco[row].name for row in (1, 18, 90)] == ["person", "dog", "toothbrush"]


def test_other_pth_files_are_refused_with_the_cause(original, tmp_path):
    masks = save_pth(original[0], tmp_path, args={}, model_config={"segmentation_head": True})
    (tmp_path / "cut.pth").write_bytes(masks.read_bytes()[:-1000])
    torch.save({"model": torch.nn.Linear(1, 1)}, tmp_path / "objects.pth")
    torch.save({"fc.weight": torch.ones(1)}, tmp_path / "other.pth")
    causes = {masks.stem: "segmentation_head", "cut": "damaged", "objects": "Python objects", "other": "no RF-DETR"}
    for name, cause in causes.items():
        with pytest.raises(vision.UserError, match=f"{name}.pth .*{cause}"):
            vision.load(Path(tmp_path, f"{name}.pth"))


@pytest.mark.parametrize(("height", "width", "turned"), [(64, 160, "portrait"), (160, 64, "landscape"), (96, 96, None)])
def test_unequal_bounds_of_a_processor_are_named(folder, caplog, height, width, turned):
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": {"max_height": height, "max_width": width}}))
    open_checkpoint(folder)
    assert f"{turned} images are larger" in caplog.text if turned else "max_height" not in caplog.text


def test_class_names_of_older_pth_files_are_never_placed_by_a_silent_guess(original, tmp_path, caplog):
    def names(given, counted):
        path = save_pth(original[0], tmp_path, args=Namespace(class_names=given, num_classes=counted))
        return [category.name for category in open_checkpoint(path).categories]

    assert names(["cat", "dog", "N/A"], 3) == ["cat", "dog", "N/A"] and "off by one" not in caplog.text
    assert names(["cat", "dog"], 3) == ["N/A", "cat", "dog"] and "'cat' is taken to be row 1" in caplog.text
    assert names(["cat", "dog"], 2) == ["cat", "dog", "N/A"] and "'cat' is taken to be row 0" in caplog.text
    with pytest.raises(vision.UserError, match=r"total\.pth .*which row is which"):
        names(["cat"], 3)
