"""Files of format version 1, which every later release must open whole. Never write them again.

The models are of a one-block ViT, and the run was stopped after two of its four steps. `expected.json` has what each
model found in the first image when it was written.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import vision
from vision.checkpoint.checkpoint import Checkpoint
from vision.training.step import TrainStep

FIXTURES = Path(__file__).parents[1] / "fixtures/version_1"


@pytest.mark.parametrize(
    ("name", "thermal"), [("run/best.safetensors", None), ("rgbt.safetensors", "data/thermal/0.png")]
)
def test_a_model_file_gives_the_same_detections(name, thermal):
    model, expected = (
        vision.load(FIXTURES / name, "cpu", "fp32"),
        json.loads((FIXTURES / "expected.json").read_text())[name],
    )
    found = model.predict(FIXTURES / "data/visible/0.png", 0, thermal=thermal and FIXTURES / thermal)
    assert found.names == expected["names"] and model.threshold == expected["threshold"]
    assert found.scores == pytest.approx(expected["scores"], abs=1e-4)
    assert found.boxes.ravel() == pytest.approx(expected["boxes"], abs=0.01)


def test_the_resume_state_is_restored_whole_and_the_run_ends(tmp_path, monkeypatch):
    def restore(self, numbers, tensors, real=TrainStep.restore):
        real(self, numbers, tensors)
        torch.testing.assert_close(
            self.state()[1], Checkpoint.read(FIXTURES / "run/resume.safetensors").training_tensors, atol=0, rtol=0
        )
        restored.append(self.step)

    restored = []
    monkeypatch.setattr(TrainStep, "restore", restore)
    folder = shutil.copytree(FIXTURES / "run", tmp_path / "run")
    vision.train(folder / "config.yaml", FIXTURES / "data", resume=True)
    assert restored == [2] and json.loads((folder / "log.jsonl").read_text().splitlines()[-1])["step"] == 4
