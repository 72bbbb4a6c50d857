"""What can be known about the GPU path without a GPU."""

from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import vision
from tests.helpers import denoising, new_detector, train_step
from vision.config import load_config
from vision.models.postprocess import decode
from vision.runtime.device import Hardware

MODELS = {
    "denoising": {"model.head.denoising": 8, "model.neck.encoder_layers": 1, "model.backbone.drop_path": 0.1},
    "classic": {"model.head.name": "classic", "model.backbone.checkpointing": True},
    "groups": {"model.head.dense": False, "model.head.groups": 2, "model.neck.name": "c2f"},
    "rgbt": {"model.cameras": "both", "model.frame": "thermal"},
}


@pytest.fixture(params=MODELS)
def detector(request, tiny, tiny_vit):
    backbone = {"model.backbone.name": tiny_vit} if request.param == "groups" else {}
    return new_detector(load_config("detr_swin", tiny | MODELS[request.param] | backbone).model, 3)


class OneDevice(TorchFunctionMode):
    """Meta tensors accept some CPU operands that CUDA would refuse, or would stop to copy."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        devices = {leaf.device.type for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf) and leaf.ndim}
        assert len(devices) < 2, function
        return function(*args, **kwargs or {})


def test_the_whole_step_reads_no_value_and_leaves_no_tensor_on_the_host(detector, make_targets, monkeypatch):
    """Meta tensors have no values."""
    real = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda _, *rest, **options: real("cpu", *rest, **options))  # meta has none
    # The fused optimiser has no meta kernel. It must get tensors where a graph would keep numbers.
    monkeypatch.setattr(
        torch, "_fused_adamw_", lambda *_, lr, grad_scale, found_inf, **__: torch.stack([lr, grad_scale, found_inf])
    )
    step = train_step(detector, load_config("detr_swin").train, Hardware(torch.device("meta"), "fp16"))
    targets = make_targets([3, 0])
    targets.warps, targets.regions, targets.region_labels = (
        torch.eye(2, 3).repeat(2, 1, 1),
        targets.boxes,
        targets.labels,
    )
    targets = targets.map(lambda tensor: tensor.to("meta"))
    images = torch.empty(2, len(detector.mean), 64, 96, device="meta")
    with OneDevice():
        (losses,) = step.gradients(True, images.new_empty(3), images, *vars(targets).values())
        (skipped,) = step.update(images.new_empty(2))
        boxes, _, _ = decode(detector.eval()(images))
    assert losses.is_meta and len(losses) >= 2 and skipped.is_meta and boxes.is_meta


def test_the_model_compiles_to_one_graph_for_all_batches(detector, make_targets):
    torch.compiler.reset()
    graphs = []
    compiled = torch.compile(detector, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True)
    for counts in ([3, 0], [1, 17], [0, 0]):
        images = torch.randint(256, (2, len(detector.mean), 64, 64), dtype=torch.uint8)
        with torch.autocast("cpu"):
            assert compiled(images, denoising(detector, make_targets(counts))).boxes.isfinite().all()
    assert len(graphs) == 1 and "grid_sample" not in graphs[0]


def test_a_compiled_run_gives_the_plain_runs_weights(make_blocks, tiny, tmp_path, monkeypatch):
    graphs, data, compile = [], make_blocks({1: "red"}), torch.compile
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(compile, backend=lambda graph, _: graphs.append(graph) or graph))
    plain, compiled = (
        vision.train("detr_swin", data, tmp_path / str(on), overrides=tiny | {"train.compile": on})
        for on in (False, True)
    )
    torch.testing.assert_close(load_file(compiled.best), load_file(plain.best))
    assert len(graphs) == 1


def test_a_run_goes_on_if_compiling_fails(make_blocks, tiny, tmp_path, monkeypatch, capsys):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda *_: {}["no compiler"]))
    run = vision.train("detr_swin", make_blocks({1: "red"}), tmp_path, overrides=tiny | {"train.compile": True})
    assert capsys.readouterr().out.count("runs uncompiled") == 1 and run.best.exists()
