import errno
import json
import multiprocessing
import os
import shutil
import signal
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import vision
from benchmarks.kills import survive_kills
from vision.checkpoint.checkpoint import Checkpoint
from vision.training.step import TrainStep
from vision.training.trainer import Trainer
from vision.utils.folders import claimed

RANDOM = {"model.head.dropout": 0.1, "model.head.denoising": 4, "model.backbone.drop_path": 0.2}


@pytest.fixture(scope="module")
def data(make_blocks):
    return make_blocks({1: "red", 2: "blue"}, train=10, val=2, paired=True)


@pytest.fixture
def train(data, tiny, tmp_path, monkeypatch):
    """Trains 10 steps into a folder of `tmp_path`. With `stop`, the step of that number gets a signal."""

    def run(name, settings=(), stop=None, number=signal.SIGTERM, config="detr_swin", data=data, **options):
        def step(self, *arguments, real=TrainStep.__call__):
            if self.step + 1 == stop:
                signal.raise_signal(number)
            return real(self, *arguments)

        overrides = tiny | {"train.epochs": 4, "train.device": "cpu"} | dict(settings)
        with monkeypatch.context() as patch:
            patch.setattr(TrainStep, "__call__", step)
            try:
                return vision.train(config, data, tmp_path / name, overrides=overrides, **options)
            except SystemExit as exit:
                return exit.code

    return run


def log(run):
    return [
        json.loads(line) | dict.fromkeys(["seconds", "images_per_second", "data_wait"])
        for line in (run.folder / "log.jsonl").read_text().splitlines()
    ]


@pytest.mark.parametrize(
    ("config", "settings"),
    [("detr_swin", RANDOM | {"data.workers": 1}), ("detr_swin_rgbt", {}), ("detr_swin", {"train.precision": "fp16"})],
)
def test_stopping_and_resuming_changes_no_bit(train, config, settings):
    unbroken = train("unbroken", settings, config=config)
    assert train("broken", settings, 2, config=config) == 143
    assert train("broken", settings, 8, signal.SIGINT, config=config, resume=True) == 130  # with a validation due
    resumed = train("broken", settings, config=config, resume=True)
    for name in ("best.safetensors", "resume.safetensors"):
        torch.testing.assert_close(load_file(resumed.folder / name), load_file(unbroken.folder / name), atol=0, rtol=0)
    assert log(resumed) == log(unbroken) and resumed.metrics == unbroken.metrics
    assert train("broken", settings, config=config, resume=True).metrics == unbroken.metrics  # it had ended


def test_a_worse_epoch_after_resuming_leaves_the_best_alone(train, tmp_path):
    train("run", stop=4)
    best = Checkpoint.read(path := tmp_path / "run/best.safetensors")
    replace(best, metrics=best.metrics | {"AP": 0.99}).write(path)  # as if a kill had come between the two saves
    before = path.read_bytes()
    assert train("run", resume=True).metrics["AP"] == 0.99 and path.read_bytes() == before


def test_what_changed_is_named(train, data, tmp_path):
    train("run", stop=1)
    with pytest.raises(vision.UserError, match=r"train.lr: 0.001 then, 0.01 now"):
        train("run", {"train.lr": 0.01}, resume=True)
    copy = shutil.copytree(data, tmp_path / "copy")
    assert train("run", {"train.accumulate": 2}, 2, data=copy, resume=True) == 143  # neither changes the result

    shutil.copy(copy / "train/visible/train0.png", copy / "train/visible/train1.png")
    labels = copy / "val/_annotations.coco.json"
    content = json.loads(labels.read_text())
    labels.write_text(json.dumps(content | {"annotations": content["annotations"][1:]}))
    with pytest.raises(vision.UserError, match=r"(?s)the training images: 10 .*the validation boxes: 4 .* then, 3 "):
        train("run", data=copy, resume=True)


def test_the_run_is_found_without_out(train, data, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(vision.UserError, match="no run of detr_swin"):
        vision.train("detr_swin", data, resume=True)
    train("runs/detr_swin-2", stop=9, resume=True)  # a job script can always pass --resume
    assert vision.train("detr_swin", overrides=tiny | {"train.epochs": 4}, resume=True).folder.name == "detr_swin-2"
    assert vision.train("runs/detr_swin-2/config.yaml", resume=True).folder.name == "detr_swin-2"


def test_a_run_that_is_still_going_is_not_resumed(train, tmp_path, monkeypatch):
    train("run", stop=1)
    monkeypatch.setattr("vision.utils.folders._SECONDS_TO_LET_GO", 0)
    with claimed(tmp_path / "run", "", resume=True), pytest.raises(vision.UserError, match="Another process"):
        train("run", resume=True)


def test_a_full_disk_leaves_the_previous_state(train, tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def save_state(self, real=Trainer.save):
        if self.step.step == 4:
            patch.setattr(os, "fsync", no_space)
        real(self)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Trainer, "save", save_state)
        train("run", {"train.save_minutes": 0})
    assert Checkpoint.read(tmp_path / "run/resume.safetensors").training["state"]["step"] == 3
    assert not list(tmp_path.glob("run/*.partial"))


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, "train.accumulate=2"),
        ({"train.accumulate": 4}, "checkpointing=true"),
        ({"train.accumulate": 4, "model.backbone.checkpointing": True}, "data.size under 64"),
    ],
)
def test_running_out_of_memory_ends_with_advice(train, monkeypatch, settings, advice):
    def too_much(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(TrainStep, "accumulate_gradients", too_much)
    with pytest.raises(vision.UserError, match="ran out of memory"):
        train("run")
    for given in (settings, {}):  # what a resume was given is kept, even if it then fails
        with pytest.raises(vision.UserError, match=advice):
            train("run", given, resume=True)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_killed_runs_resume_to_the_same_weights(data, tiny, tmp_path):
    words = [f"{key}={value}" for key, value in (tiny | RANDOM | {"train.epochs": 10}).items()]
    kills = survive_kills(["detr_swin", "--data", str(data), *words], tmp_path, kills=2)
    assert len(kills) == 2 and 0 < kills[0].step < kills[1].step < 25


def test_a_killed_loader_worker_saves_the_run_and_says_how_to_go_on(train, tmp_path, monkeypatch):
    def step(self, *arguments, real=TrainStep.__call__):
        if self.step == 1:
            os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)
        return real(self, *arguments)

    monkeypatch.setattr("torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL", 0.5)
    with monkeypatch.context() as patch, pytest.raises(vision.UserError, match=r"(?s)worker was killed.*--resume"):
        patch.setattr(TrainStep, "__call__", step)
        train("run", {"data.workers": 1})
    assert Checkpoint.read(tmp_path / "run/resume.safetensors").training["state"]["step"] >= 2
