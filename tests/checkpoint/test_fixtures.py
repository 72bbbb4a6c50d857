"""Files of each format version, which every later release must open whole. Never write them again.

The models are of a one-block ViT, and each run was stopped two steps before its end. `expected.json` has what each
model found in the first image when it was written. All versions share the images of the first.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import vision
from vision.checkpoint.checkpoint import Checkpoint
from vision.training.step import TrainStep

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA = FIXTURES / "version_1/data"


@pytest.mark.parametrize("version", ["version_1", "version_2"])
@pytest.mark.parametrize(("name", "thermal"), [("run/best.safetensors", None), ("rgbt.safetensors", "thermal/0.png")])
def test_a_model_file_gives_the_same_detections(version, name, thermal):
    model = vision.load(FIXTURES / version / name, "cpu", "fp32")
    expected = json.loads((FIXTURES / version / "expected.json").read_text())[name]
    found = model.predict(DATA / "visible/0.png", 0, thermal=thermal and DATA / thermal)
    assert found.names == expected["names"] and model.threshold == expected["threshold"]
    assert found.scores == pytest.approx(expected["scores"], abs=1e-4)
    assert found.boxes.ravel() == pytest.approx(expected["boxes"], abs=0.01)
    if version != "version_1":
        assert model.threshold != 0.4 and (len(model.split.trained), len(model.split.held_out)) == (2, 1)


@pytest.mark.parametrize(("version", "steps"), [("version_1", 4), ("version_2", 200)])
def test_the_resume_state_is_restored_whole_and_the_run_ends(version, steps, tmp_path, monkeypatch):
    def restore(self, numbers, tensors, real=TrainStep.restore):
        real(self, numbers, tensors)
        saved = Checkpoint.read(FIXTURES / version / "run/resume.safetensors").training_tensors
        torch.testing.assert_close(self.state()[1], saved, atol=0, rtol=0)
        restored.append(self.step)

    restored = []
    monkeypatch.setattr(TrainStep, "restore", restore)
    folder = shutil.copytree(FIXTURES / version / "run", tmp_path / "run")
    vision.train(folder / "config.yaml", DATA, resume=True)
    assert restored == [steps - 2] and json.loads((folder / "log.jsonl").read_text().splitlines()[-1])["step"] == steps
