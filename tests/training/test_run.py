import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import vision
from vision.config import load_config
from vision.evaluation.results import Results


def records(run, kind):
    lines = map(json.loads, (run.folder / "log.jsonl").read_text().splitlines())
    return [line for line in lines if line["kind"] == kind]


def test_a_tiny_model_learns(trained):
    assert trained.metrics["AP50"] > 0.9 and trained.metrics["AP"] > 0.5
    assert trained.metrics["AP"] == max(record["AP"] for record in records(trained, "val"))


@pytest.mark.parametrize("shape", [(240, 60), (60, 240)])
def test_wide_and_tall_images_both_learn(trained, make_blocks, shape):
    assert vision.evaluate(trained.best, make_blocks({7: "red", 8: "blue"}, val=12, sizes=[shape]))["AP50"] > 0.85


def test_the_run_folder_is_complete(trained):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert load_config(trained.folder / "config.yaml").train.epochs == 25
    about = (written := json.loads((trained.folder / "metrics.json").read_text())).pop("about")
    assert written == trained.metrics and (about["model"], about["split"], about["cap"]) == (
        str(trained.best),
        "val",
        100,
    )
    assert (
        about["threshold"] == vision.load(trained.best).threshold
        and len(json.loads((trained.folder / "split.json").read_text())["val"]) == about["images"]
    )
    assert all(Image.open(trained.folder / name).width > 500 for name in ("curves.png", "predictions.jpg"))
    assert {"train/loss", "val/AP"} <= set(
        EventAccumulator(str(trained.folder / "tensorboard")).Reload().Tags()["tensors"]
    )


def test_a_new_run_never_overwrites_an_old_one(make_blocks, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = make_blocks({0: "red", 1: "blue"})
    first, second = (vision.train("detr_swin", data, overrides=tiny | {"data.workers": n}) for n in (0, 2))
    assert (first.folder.name, second.folder.name) == ("detr_swin", "detr_swin-2")
    torch.testing.assert_close(load_file(first.best), load_file(second.best), atol=0, rtol=0)
    with pytest.raises(vision.UserError, match="already holds"):
        vision.train("detr_swin", data, first.folder, overrides=tiny)
    with pytest.raises(vision.UserError, match="already holds"):
        vision.evaluate(first.best, data, out=first.folder)


def test_one_class_with_ten_queries_and_no_validation_split(make_blocks, tiny, tmp_path, capsys):
    data = make_blocks({3: "red"}, train=48)
    shutil.rmtree(data / "val")
    run = vision.train("detr_swin", data, tmp_path, overrides=tiny | {"model.head.queries": 10, "train.epochs": 15})
    assert "held out" in capsys.readouterr().out.lower() and run.metrics["AP50"] > 0.7
    assert set(vision.load(run.best).predict(data / "train/train0.png").category_ids) == {3}


def test_more_objects_than_queries_is_reported(make_blocks, tiny, tmp_path, capsys):
    vision.train("detr_swin", make_blocks({1: "red"}), tmp_path, overrides=tiny | {"model.head.queries": 1})
    assert "set model.head.queries=2 or more" in capsys.readouterr().out


def test_random_weights_are_never_frozen(make_blocks, tiny, tmp_path):
    settings = tiny | {"model.backbone.pretrained": False, "model.backbone.freeze": 2}
    run = vision.train("detr_swin", make_blocks({1: "red"}), tmp_path, overrides=settings)
    assert load_config(run.folder / "config.yaml").model.backbone.freeze == 0


def test_early_stopping(trained, blocks, tmp_path):
    frozen = {"train.lr": 1e-20, "train.backbone_lr": 1e-20, "train.patience": 2, "train.validate_every": 1}
    run = vision.train("finetune", blocks, tmp_path, trained.best, frozen | {"train.batch_size": 16})
    assert [record["epoch"] for record in records(run, "val")] == [1, 2, 3]


def test_without_validation_boxes_the_last_model_is_kept(make_blocks, tiny, tmp_path, capsys):
    data, settings = make_blocks({1: "red"}, val=1, empty=1), {"train.epochs": 3, "train.patience": 1}
    assert vision.train("detr_swin", data, tmp_path, overrides=tiny | settings).metrics["AP"] is None
    assert capsys.readouterr().out.count("  best\n") == 3


def test_a_budget_too_small_for_anything_still_gives_a_model(make_blocks, tiny, tmp_path):
    settings = tiny | {"train.epochs": 999, "train.minutes": 0.001}
    run = vision.train("detr_swin", make_blocks({1: "red"}), tmp_path, overrides=settings)
    assert [record["step"] for record in records(run, "val")] == [1] and run.best.is_file()


def test_a_run_that_diverges_announces_no_best_model(make_blocks, tiny, tmp_path, capsys):
    settings = tiny | {"train.epochs": 4, "train.lr": 30, "train.muon_lr": 30, "train.backbone_lr": 30}
    with pytest.raises(vision.UserError, match="diverged"):
        vision.train("detr_swin", make_blocks({1: "red"}), tmp_path, overrides=settings)
    assert "The best model is" not in capsys.readouterr().out


def test_the_resume_state_has_the_threshold_of_its_latest_validation(blocks, tiny, tmp_path):
    run = vision.train("detr_swin", blocks, tmp_path, overrides=tiny | {"train.epochs": 2, "train.validate_every": 2})
    assert vision.load(run.folder / "resume.safetensors").threshold == vision.load(run.best).threshold < 0.4


def test_a_tiny_model_learns_on_the_shipped_defaults(blocks, tiny_swin, tmp_path):
    """In the machine's own precision, with frozen stages, balanced mosaics and a batch of two."""
    small = {"model.backbone.name": tiny_swin, "model.head.queries": 20, "data.size": 64, "train.epochs": 8}
    run = vision.train("detr_swin", blocks, tmp_path, overrides=small)
    config = load_config(run.folder / "config.yaml")
    assert (config.model.backbone.freeze, config.data.aspect, config.train.precision) == (2, 1, "auto")
    assert run.metrics["AP50"] > 0.9


@pytest.mark.parametrize(("given", "counts_all"), [(None, True), (2, False)])
def test_validation_counts_every_object_of_a_crowded_image(make_blocks, tiny, tmp_path, monkeypatch, given, counts_all):
    data = make_blocks({1: "red"}, train=2, val=1)
    content = json.loads((labels := data / "val/_annotations.coco.json").read_text())
    boxes = [[index % 30 * 3, index // 30 * 3, 2, 2] for index in range(250)]
    labels.write_text(
        json.dumps(content | {"annotations": [{"image_id": 100, "category_id": 1, "bbox": box} for box in boxes]})
    )

    def perfect(model, split, *_):
        return Results(split.owners(), split.labels, split.boxes, np.linspace(0.9, 0.5, len(split.boxes)))

    monkeypatch.setattr("vision.training.trainer.detect_split", perfect)
    run = vision.train("detr_swin", data, tmp_path, overrides=tiny | ({"train.max_detections": given} if given else {}))
    assert run.metrics["AP"] == pytest.approx(1 if counts_all else 1 / 101)
    assert (vision.load(run.best).threshold < 0.5) == counts_all
