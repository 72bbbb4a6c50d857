import json
import multiprocessing

import numpy as np
import pytest
import torch

import vision
from vision.checkpoint.start import Start
from vision.data.cache import ImageCache
from vision.runtime.device import Hardware
from vision.structures import Category
from vision.training import machine

GPU = Hardware(torch.device("cuda"), "bf16")


@pytest.fixture
def chosen(tiny, monkeypatch):
    def choose(images, ranks=1, megabytes=80_000, hardware=GPU, **settings):
        monkeypatch.setattr(Hardware, "free_memory", lambda _: megabytes << 20)
        open_keys = {key: value for key, value in tiny.items() if not key.startswith("train.")}
        start = Start.of(vision.load_config("detr_swin", open_keys | settings))
        return machine.with_batch_size(
            start.config, start.checkpoint([Category(0, "a")]), images, hardware, ranks
        ).train

    return choose


def test_the_batch_follows_the_device_the_ranks_and_the_dataset(chosen, monkeypatch):
    monkeypatch.setattr(machine, "_images_that_fit", lambda *_: 100)
    cpu = Hardware(torch.device("cpu"), "fp32")
    assert [chosen(5000, ranks, hardware=cpu).batch_size for ranks in (1, 3)] == [2, 6]
    assert [chosen(images).batch_size for images in (20, 205, 5000)] == [2, 8, 16]
    assert [chosen(images, ranks=8).batch_size for images in (205, 100_000)] == [16, 128]


def test_the_batch_fits_the_memory(chosen):
    sizes = [chosen(5000, megabytes=500, **{"data.size": side}).batch_size for side in (64, 512, 4096)]
    assert sizes[0] == 16 > sizes[1] > sizes[2] == 1


def test_the_estimate_of_activations_equals_what_a_real_pass_keeps(tiny):
    detector, real = vision.create_model("detr_swin", ["a"], tiny).detector, {}
    estimate = machine._saved_bytes(detector, 2, 96, "fp32") - machine._saved_bytes(detector, 1, 96, "fp32")
    for images in (1, 2):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
            detector(torch.zeros(images, 3, 96, 96))
        real[images] = sum({one.untyped_storage().data_ptr(): one.untyped_storage().nbytes() for one in kept}.values())
    assert estimate == pytest.approx(real[2] - real[1], rel=0.1)


def test_only_rates_that_are_left_open_follow_a_batch_that_is_left_open(chosen):
    train = chosen(5000, **{"train.backbone_lr": 1e-5})
    assert (train.lr, train.muon_lr, train.backbone_lr) == (2e-3, 4e-3, 1e-5)
    assert chosen(5000, **{"train.batch_size": 16}).lr == 1e-3


def test_only_long_gpu_runs_compile():
    usual, coco = vision.load_config("detr_swin"), vision.load_config("coco/swin_tiny", {"train.compile": "auto"})
    assert not machine.should_compile(usual, 5000, GPU, 1) and machine.should_compile(coco, 118_000, GPU, 1)
    assert not machine.should_compile(coco, 118_000, Hardware(torch.device("cpu"), "fp32"), 1)


def test_a_resumed_run_keeps_what_was_chosen_and_the_log_has_the_pace(make_blocks, tiny, tmp_path, monkeypatch):
    settings = {key: value for key, value in tiny.items() if key != "train.batch_size"}
    data = make_blocks({1: "red"})
    vision.train("detr_swin", data, tmp_path, overrides=settings, callbacks=[lambda _: True])
    monkeypatch.setattr(machine, "_SMALL_BATCH", 4)  # as on another machine
    vision.train("detr_swin", data, tmp_path, overrides=settings, resume=True)
    first, *_, last = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    assert vision.load_config(tmp_path / "config.yaml").train.batch_size == 2 and last["step"] == 4
    assert 0 < first["data_wait"] < 2 / first["images_per_second"]


def test_the_cache_is_shared_with_workers_and_bounded():
    images = [np.full((side, 2, 3), side, np.uint8) for side in (1, 2, 3, 4)]
    cache, decoded = ImageCache(np.array([6, 6, 18, 24]), most_bytes=40), []  # the second is longer than its slot

    def read_all():
        return [cache.get(i, lambda i=i: decoded.append(i) or images[i].copy()) for i in range(4)]

    (worker := multiprocessing.get_context("fork").Process(target=read_all)).start()
    worker.join()
    read_all()[0][:] = 9
    assert all(map(np.array_equal, read_all(), images)) and decoded == [1, 3] * 2
