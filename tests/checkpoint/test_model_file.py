import errno
import os
import shutil
import socket
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import vision
from vision.checkpoint import model_file as model_format

VERSION_1 = Path(__file__).parents[1] / "fixtures/version_1/run/best.safetensors"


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


DAMAGES = {
    "half zeroed": lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
    "one bit": lambda content: content[:-400] + bytes([content[-400] ^ 1]) + content[-399:],
    "a setting": lambda content: content.replace(b'antialias\\": true', b'antialias\\": null'),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_file_that_changed_since_it_was_written_is_refused(tmp_path, damage):
    model_format.write_model_file(path := tmp_path / "best.safetensors", *model_format.read_model_file(VERSION_1))
    vision.load(path)
    (changed := tmp_path / "changed.safetensors").write_bytes(DAMAGES[damage](path.read_bytes()))
    for call in (vision.load, vision.create_backbone):
        with pytest.raises(vision.UserError, match=r"changed\.safetensors is damaged"):
            call(changed)


def test_a_file_of_version_1_is_refused_if_its_weights_are_not_finite(tmp_path):
    (path := tmp_path / "old.safetensors").write_bytes(VERSION_1.read_bytes()[:-4] + b"\xff" * 4)
    with pytest.raises(vision.UserError, match=r"old\.safetensors is damaged.*not finite"):
        vision.load(path)


def test_a_file_that_is_replaced_while_it_is_read_opens(tmp_path, monkeypatch):
    model_format.write_model_file(path := tmp_path / "best.safetensors", {"save": 1}, {"weight": torch.zeros(2)})
    os.utime(path, (0, 0))
    read_tensors = model_format.read_tensors

    def overtaken(path):
        monkeypatch.undo()
        tensors = read_tensors(path)
        model_format.write_model_file(path, {"save": 2}, {"weight": torch.ones(2)})
        return tensors

    monkeypatch.setattr(model_format, "read_tensors", overtaken)
    description, tensors = model_format.read_model_file(path)
    assert description == {"save": 2} and tensors["weight"].tolist() == [1, 1]
