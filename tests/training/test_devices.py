"""What can be known about the GPU path without a GPU."""

from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import vision
from tests.helpers import denoising, new_detector
from vision.config import load_config
from vision.losses import SetCriterion
from vision.models.postprocess import decode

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


def test_no_tensor_is_left_on_the_host_and_no_value_is_read(detector, make_targets, monkeypatch):
    real = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda _, **options: real("cpu", **options))  # meta has none
    criterion = SetCriterion(matcher=lambda sets, *_: torch.zeros_like(sets.boxes[..., 0]).long())
    targets = make_targets([3, 0])
    targets.warps = torch.eye(2, 3).repeat(2, 1, 1)
    detector, targets = detector.to("meta"), targets.map(lambda tensor: tensor.to("meta"))
    images = torch.empty(2, len(detector.mean), 64, 96, device="meta")
    with OneDevice():
        sum(criterion(detector(images, denoising(detector, targets)), targets).values()).backward()
        boxes, _, _ = decode(detector.eval()(images))
    assert boxes.is_meta and all(parameter.grad.is_meta for parameter in detector.parameters())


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
