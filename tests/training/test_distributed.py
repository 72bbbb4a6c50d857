"""Real processes that talk through gloo on the loopback interface."""

import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import vision
from vision.checkpoint.checkpoint import Checkpoint

SCRIPT = Path(__file__).with_name("rank_script.py")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
RGBT = {"model.cameras": "both", "model.frame": "thermal"}
MODELS = {
    "rgb": {},
    "classic": {"model.head.name": "classic"},
    "groups": {"model.head.dense": False, "model.head.groups": 2, "model.head.refine": False},
    "denoising": {"model.head.denoising": 8, "model.neck.encoder_layers": 1, "train.accumulate": 2},
    "rgbt": RGBT,
    "rgbt, separate": RGBT | {"model.fusion.shared": False, "model.backbone.freeze": 1},
    "rgbt, added": RGBT | {"model.fusion.name": "add"},
    "an idle rank": {"train.batch_size": 1},
}
CHECKPOINTED = {"model.backbone.checkpointing": True, "train.accumulate": 2}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"--master-port={server.getsockname()[1]}"


def on_ranks(count, tasks, folder):
    (folder / "job.json").write_text(json.dumps(tasks, default=str))
    command = [*TORCHRUN, free_port(), f"--nproc-per-node={count}", SCRIPT, folder / "job.json"]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return torch.load(folder / "job.pt")


def alone(*task):
    return runpy.run_path(str(SCRIPT))["run_all"]({"task": task})["task"]


@pytest.fixture(scope="module")
def scorings(trained, trained_on_pairs, make_blocks):
    few = make_blocks({1: "red", 2: "lime"}, val=2, sizes=((128, 96),), paired=True, seed=1)
    more = make_blocks({1: "red", 2: "lime"}, val=7, sizes=((128, 96),), paired=True, seed=1)
    return {
        f"{kind} on {size}": ("metrics", run.best, data)
        for kind, run in (("rgb", trained), ("rgbt", trained_on_pairs))
        for size, data in (("few", few), ("more", more))
    }


@pytest.fixture(scope="module")
def on_two(tiny, pairs, scorings, tmp_path_factory):
    tasks = {name: ("gradients", tiny | settings, pairs) for name, settings in MODELS.items()} | scorings
    for name in ("rgb", "rgbt"):
        tasks[f"{name}, checkpointed"] = ("gradients", tiny | MODELS[name] | CHECKPOINTED, pairs)
        tasks[f"{name}, nan"] = ("with_nan_on_the_last_rank", tiny | MODELS[name], pairs)
    return on_ranks(2, tasks, tmp_path_factory.mktemp("two"))


@pytest.mark.parametrize("name", MODELS)
def test_two_ranks_give_the_gradients_of_one_though_one_sees_no_object(on_two, tiny, pairs, name):
    # Denoising draws its noise for each part, so the parts must be the same.
    for parts in [4] if name == "denoising" else [1] if name == "an idle rank" else [1, 2]:
        expected = alone("gradients", tiny | MODELS[name] | {"train.accumulate": parts}, pairs)
        torch.testing.assert_close(on_two[name], expected, atol=2e-4, rtol=2e-3)


@pytest.mark.parametrize("name", ["rgb", "rgbt"])
def test_checkpointing_and_accumulation_give_the_plain_gradients(on_two, name):
    torch.testing.assert_close(on_two[f"{name}, checkpointed"], on_two[name], atol=2e-4, rtol=2e-3)


@pytest.mark.parametrize("name", ["rgb", "rgbt"])
def test_all_ranks_skip_a_step_that_is_not_finite_on_one(on_two, name):
    first, second = on_two[f"{name}, nan"]
    assert all(rank["skipped"] and rank["recovered"] for rank in (first, second))
    assert first["message"] == second["message"] and "step 22" in first["message"]
    assert all(image in first["message"] for image in first["names"] + second["names"])


def test_one_two_and_three_ranks_score_alike(on_two, scorings, tmp_path):
    on_three = on_ranks(3, scorings, tmp_path)
    for name, task in scorings.items():
        assert on_two[name] == on_three[name] == alone(*task) and on_two[name]["AP"] > 0


def test_two_nodes_train_together_and_only_the_first_needs_weights_or_writes(tiny, tiny_swin, pairs, tmp_path):
    shutil.copytree(tiny_swin, tmp_path / "0/weights")
    (tmp_path / "1").mkdir()
    settings = tiny | {"model.backbone.name": "weights", "train.epochs": 999, "train.minutes": 0.2}
    train = ["-m", "vision", "train", "detr_swin_rgbt", "--data", pairs, *(f"{k}={v}" for k, v in settings.items())]
    start = [*TORCHRUN, free_port(), "--nnodes=2", "--nproc-per-node=1"]
    nodes = [
        subprocess.Popen(
            [*start, f"--node-rank={node}", *train],
            cwd=tmp_path / node,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in "01"
    ]
    printed = [node.communicate(timeout=120)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0] and "Training on 2 x" in printed[0] and not printed[1]
    assert vision.load(tmp_path / "0/runs/detr_swin_rgbt").cameras.use == "both" and not any((tmp_path / "1").iterdir())


@pytest.mark.parametrize("config", ["detr_swin", "detr_swin_rgbt"])
def test_a_failure_on_one_rank_ends_all_and_the_run_resumes_on_fewer(config, tiny, pairs, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\n"
        "if os.environ.get('RANK') == '1':\n"
        "    from vision.training.step import TrainStep\n"
        "    step = TrainStep.__call__\n"
        "    TrainStep.__call__ = lambda self, *rest: step(self, *rest) if self.step < 5 else {}['planted']\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings, out = tiny | {"train.save_minutes": 0, "train.device": "cpu", "train.ema": 0}, tmp_path / "run"
    with pytest.raises(RuntimeError, match=r"(?s)Rank 1 failed.*KeyError: 'planted'"):
        vision.train(config, pairs, out, overrides=settings, devices=2)
    assert time.time() - (out / "resume.safetensors").stat().st_mtime < 10

    resumed = vision.train(config, pairs, out, overrides=settings, resume=True)
    unbroken = vision.train(config, pairs, tmp_path / "unbroken", overrides=settings)
    ours, theirs = (torch.cat([one.flatten() for one in load_file(run.best).values()]) for run in (resumed, unbroken))
    assert (ours - theirs).abs().median() < 1e-4  # the rates add up to 1e-2; rounding differs with the ranks


def test_a_mistake_under_devices_is_one_message(cli, tiny, pairs):
    code, printed = cli("train", "detr_swin", "--data", pairs, "--devices", 2, "model.backbone.name=swin_tin")
    assert code == 2 and printed.count("Did you mean swin_tiny") == 1


def test_a_signal_to_the_launcher_makes_its_ranks_save_and_stop(tiny, pairs, tmp_path):
    words = [f"{key}={value}" for key, value in (tiny | {"train.epochs": 999, "data.workers": 1}).items()]
    train = [sys.executable, "-m", "vision", "train", "detr_swin", "--data", pairs, "--out", tmp_path, "--devices", "2"]
    launcher = subprocess.Popen([*train, *words], env=ENVIRONMENT)
    try:
        while launcher.poll() is None and not ((log := tmp_path / "log.jsonl").exists() and log.stat().st_size):
            time.sleep(0.1)
        launcher.terminate()
        assert launcher.wait(60) == 143
    finally:
        launcher.kill()
    assert Checkpoint.read(tmp_path / "resume.safetensors").training["state"]["step"] > 0
