"""The split is a fact of the run and of its model."""

import json
import shutil
from dataclasses import replace

import pytest

import vision
from vision.checkpoint.checkpoint import Checkpoint


@pytest.fixture
def unsplit(make_blocks, tmp_path):
    """Makes a folder of the first so many images of one set."""
    whole = make_blocks({1: "red"}, train=40) / "train"

    def make(count):
        folder = shutil.copytree(whole, tmp_path / f"photos{count}")
        content = json.loads((folder / "_annotations.coco.json").read_text())
        content["images"] = content["images"][:count]
        content["annotations"] = [box for box in content["annotations"] if box["image_id"] < 100 + count]
        (folder / "_annotations.coco.json").write_text(json.dumps(content))
        return folder

    return make


@pytest.fixture
def seen(monkeypatch):
    """The names of the images that training reads."""
    from vision.data.loader import TrainingBatches

    def read(self, index, real=TrainingBatches.read):
        names.add(self.split.path(index).name)
        return real(self, index)

    names = set()
    monkeypatch.setattr(TrainingBatches, "read", read)
    return names


def test_held_out_images_are_never_trained_on_as_the_data_grows(unsplit, seen, tiny, tmp_path):
    first = vision.train("detr_swin", unsplit(24), tmp_path / "first", overrides=tiny)
    before = set(seen)
    second = vision.train("detr_swin", more := unsplit(40), tmp_path / "second", first.best, tiny | {"seed": 5})
    assert {name for name in seen if int(name[5:-4]) < 24} == before

    listed = json.loads((second.folder / "split.json").read_text())
    assert set(listed["train"]) == seen and len(listed["val"]) == 40 - len(seen) > 0
    assert vision.evaluate(vision.load(second.best, precision="fp32"), more) == second.metrics


def test_test_images_are_not_trained_on(make_blocks, seen, tiny, tmp_path):
    data = make_blocks({1: "red"})
    content = json.loads((data / "train/_annotations.coco.json").read_text())
    (data / "test").mkdir()
    (data / "test/_annotations.coco.json").write_text(
        json.dumps(content | {"images": content["images"][:1], "annotations": []})
    )
    shutil.copy(data / "train/train0.png", data / "test")
    vision.train("detr_swin", data, tmp_path, overrides=tiny)
    assert seen == {f"train{index}.png" for index in range(1, 8)}


def test_nothing_is_held_out_from_a_model_that_does_not_list_its_images(trained, unsplit, tmp_path):
    replace(Checkpoint.read(trained.best), split=None).write(old := tmp_path / "old.safetensors")
    with pytest.raises(vision.UserError, match="does not record which images"):
        vision.train("finetune", unsplit(10), tmp_path / "run", old)
