import errno
import os
import shutil
import socket

import pytest
import torch
from safetensors.torch import save_file

import vision
from vision import model_format


def test_the_file_alone_restores_the_model_without_a_network(make_blocks, tiny, tmp_path, monkeypatch):
    data, source = make_blocks({0: "red"}), shutil.copytree(tiny["model.backbone.name"], tmp_path / "swin")
    run = vision.train("detr_swin", data, tmp_path / "run", overrides=tiny | {"model.backbone.name": str(source)})
    shutil.rmtree(source)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("went to the network"))
    model = vision.load(run.best.rename(tmp_path / "alone.safetensors"), precision="fp32")
    assert vision.evaluate(model, data) == run.metrics


def test_a_full_disk_leaves_the_previous_file(trained, tmp_path, monkeypatch):
    path = shutil.copy(trained.best, tmp_path / "best.safetensors")

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        model_format.write_model_file(path, {}, {"other": torch.ones(1)})
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == trained.best.read_bytes()


def test_a_kill_during_a_save_leaves_the_previous_file(trained, tmp_path):
    path = shutil.copy(trained.best, tmp_path / "best.safetensors")
    if (child := os.fork()) == 0:
        os.fsync = lambda _: os.kill(os.getpid(), 9)
        model_format.write_model_file(path, {}, {})
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -9
    assert len(vision.load(path).categories) == 3


def test_other_files_are_refused_with_the_cause(trained, tmp_path, monkeypatch):
    (tmp_path / "cut.safetensors").write_bytes(trained.best.read_bytes()[:-100])
    save_file({"x": torch.ones(1)}, tmp_path / "foreign.safetensors")
    with monkeypatch.context() as later:
        later.setattr(model_format, "FORMAT_VERSION", 99)
        model_format.write_model_file(tmp_path / "newer.safetensors", {}, {})
    causes = {"cut": "damaged", "foreign": "not a Viper-DETR", "newer": "version 99", "absent": "does not exist"}
    for name, cause in causes.items():
        with pytest.raises(vision.UserError, match=f"{name}.safetensors .*{cause}"):
            vision.load(tmp_path / f"{name}.safetensors")
