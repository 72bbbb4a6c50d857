"""What only a GPU can show. None of it needs a download."""

import gc
import json
import signal
import subprocess
import sys

import pytest
import torch

import vision
from tests.helpers import new_detector, train_step
from vision.config import load_config
from vision.data.loader import Batch
from vision.ops import assignment, choice, deformable_attention, deformable_attention_reference
from vision.ops.windows import window_attention, window_attention_reference
from vision.runtime.device import Hardware
from vision.runtime.graphs import Graphed
from vision.training.step import TrainStep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU and VIPER_TEST_GPU=1")

TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 2e-2}


def assert_alike(kernel, reference, inputs, dtype):
    outcomes = []
    for run, precision in ((kernel, dtype), (reference, torch.float32)):
        own = [one.cuda().requires_grad_() for one in (inputs[0].to(dtype).to(precision), *inputs[1:])]
        result = run(*own)
        grad = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result)
        outcomes.append([one.float() for one in (result, *torch.autograd.grad(result, own, grad))])
    for found, expected in zip(*outcomes, strict=True):
        assert (found - expected).norm() <= TOLERANCES[dtype] * expected.norm()


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(("heads", "depth"), [(8, 32), (3, 20)])
def test_deformable_kernel(dtype, heads, depth):
    torch.manual_seed(0)
    shapes, weights = [(37, 50), (19, 25), (1, 3)], torch.rand(3, 301, heads, 3, 4)
    # Off the cells' centres, where rounding decides which slope counts.
    places = (torch.randint(-100, 1100, (*weights.shape, 2)) + 0.123) / 1000
    places[0, :5], places[1, :5] = torch.nan, 1e30
    assert choice.triton_works("deformable", torch.device("cuda:0"), dtype)
    assert_alike(
        lambda value, *rest: deformable_attention(value, shapes, *rest),
        lambda value, *rest: deformable_attention_reference(value, shapes, *rest),
        [torch.randn(3, 2328, heads, depth), places, weights],
        dtype,
    )


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(("height", "width", "side", "shift"), [(100, 111, 7, 3), (5, 9, 4, 0)])
def test_window_kernel(dtype, height, width, side, shift):
    torch.manual_seed(0)
    assert choice.triton_works("windows", torch.device("cuda:0"), dtype)
    assert_alike(
        lambda *inputs: window_attention(*inputs, side, shift),
        lambda *inputs: window_attention_reference(*inputs, side, shift),
        [torch.randn(2, height, width, 288), torch.randn(288), torch.randn(3, side**2, side**2)],
        dtype,
    )


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_tiny_model_learns_and_scores_alike_on_the_cpu(blocks, tiny, tmp_path, precision, capsys):
    run = vision.train(
        "detr_swin", blocks, tmp_path, overrides=tiny | {"train.epochs": 25, "train.precision": precision}
    )
    assert "without CUDA graphs" not in capsys.readouterr().out
    on_cpu, on_gpu = (vision.evaluate(vision.load(run.best, device, "fp32"), blocks) for device in ("cpu", "cuda"))
    assert run.metrics["AP50"] > 0.85 and on_gpu["AP"] == pytest.approx(on_cpu["AP"], abs=0.01)


@pytest.mark.parametrize(("queries", "objects"), [(300, 32), (900, 128), (20, 512), (300, 2048)])
def test_the_solver_equals_scipy(queries, objects):
    torch.manual_seed(0)
    costs, counts = torch.rand(6, queries, objects), torch.tensor([0, 1, objects // 3, objects // 2, objects, objects])
    assert assignment._triton_works(torch.device("cuda:0"))
    found = assignment.linear_assignment(costs.cuda(), counts.cuda())
    assert torch.equal(found.cpu(), assignment.assignment_reference(costs, counts))
    tied = assignment.linear_assignment(costs.cuda() * torch.nan, counts.cuda())
    assert (tied >= 0).sum(1).tolist() == counts.clamp(max=queries).tolist()


STEPS = {
    "default": {},
    "denoising": {"model.head.denoising": 8, "model.head.dropout": 0.1, "model.backbone.drop_path": 0.1},
    "classic": {"model.head.name": "classic"},
    "rgbt": {"model.cameras": "both", "model.frame": "thermal"},
    "batch norm": {"model.backbone.name": "resnet18", "model.backbone.pretrained": False},
    "checkpointed": {"model.backbone.checkpointing": True},
}


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", STEPS)
def test_graphed_steps_give_the_plain_losses_and_never_wait(tiny, make_targets, name, precision):
    losses = []
    for graphs in (False, True):
        torch.manual_seed(0)
        config = load_config("detr_swin", tiny | STEPS[name] | {"train.graphs": graphs})
        step = train_step(new_detector(config.model, 3), config.train, Hardware.choose("cuda", precision))

        def parts(position, step=step):
            images = torch.randint(256, (2, len(step.network.detector.mean), 64, 64), dtype=torch.uint8)
            targets = make_targets([3, position % 4])
            targets.warps = torch.eye(2, 3).repeat(2, 1, 1)
            return [Batch(images, targets, [], 2 * position + part).pin_memory() for part in (0, 1)]

        ended = [one for position in range(24) for one in step(parts(position), 0.01 * position)] + step.finish()
        losses.append(torch.tensor([sum(one.values()) for one in ended[-6:]]))
    assert len(step.run_gradients.graphs) == 2 and len(step.run_update.graphs) == 1
    torch.testing.assert_close(*losses, rtol=0.1, atol=0)

    torch.cuda.set_sync_debug_mode("error")
    try:
        step.run_gradients.disable(), step.run_update.disable()
        step.accumulate_gradients(parts(24)), step.run_update(step._numbers(1, 1))
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("when", ["always", "in the capture"])
def test_after_a_failed_capture_the_plain_function_runs_and_can_draw(when, capsys):
    total = torch.zeros((), device="cuda")

    def add(value):
        if when == "always" or torch.cuda.is_current_stream_capturing():
            value.item()
        return [total.add_(value + 0 * torch.rand((), device="cuda"))]

    graphed = Graphed(add, "sum", torch.device("cuda"), lambda: [total])
    assert [graphed(torch.tensor(1.0))[0].item() for _ in range(4)] == [1, 2, 3, 4]
    assert "runs without CUDA graphs" in capsys.readouterr().out


def test_the_other_graphs_outlive_one_that_is_dropped():
    graphed = Graphed(lambda matrix: [matrix @ matrix.T], "product", torch.device("cuda"))
    matrices = [torch.randn(8 + rows, 65536, device="cuda") for rows in range(9)]
    for matrix in matrices:
        graphed(matrix), graphed(matrix), graphed(matrix)
    torch.cuda.empty_cache()
    bystanders = [torch.ones(1 << 23, device="cuda") for _ in range(4)]
    torch.testing.assert_close(graphed(matrices[-1])[0], matrices[-1] @ matrices[-1].T, atol=0.5, rtol=1e-3)
    assert len(graphed.graphs) == 8 and all((one == 1).all() for one in bystanders)


def test_graphed_predictions_equal_plain_ones(trained, blocks):
    images, model = sorted(blocks.glob("*/*.png")), vision.load(trained.best, "cuda", "fp32")
    found = model.predict(images, 0)
    assert model.run_decoded.graphs
    model.run_decoded.disable()
    for one, expected in zip(found, model.predict(images, 0), strict=True):
        assert one.scores == pytest.approx(expected.scores, abs=1e-4)


def test_nccl_trains_on_every_gpu_and_the_run_resumes_on_one(pairs, tiny, tmp_path):
    words = [f"{key}={value}" for key, value in (tiny | {"train.accumulate": 2, "train.precision": "auto"}).items()]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", "gpu"]
    train = ["-m", "vision", "train", "detr_swin_rgbt", "--data", pairs, "--out", tmp_path, *words]
    done = subprocess.run([*torchrun, *train], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    resumed = vision.train(tmp_path / "config.yaml", resume=True)
    assert resumed.metrics.items() < json.loads((tmp_path / "metrics.json").read_text()).items()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_stopped_run_goes_on_learning(blocks, tiny, tmp_path, monkeypatch, precision):
    def step(self, *arguments, real=TrainStep.__call__):
        if self.step == 100:
            signal.raise_signal(signal.SIGTERM)
        return real(self, *arguments)

    monkeypatch.setattr(TrainStep, "__call__", step)
    settings = tiny | {"train.epochs": 25, "train.precision": precision}
    with pytest.raises(SystemExit):
        vision.train("detr_swin", blocks, tmp_path, overrides=settings)
    assert vision.train("detr_swin", blocks, tmp_path, overrides=settings, resume=True).metrics["AP50"] > 0.85


def test_the_compiled_graph_keeps_the_triton_kernel(tiny):
    graphs, detector = [], new_detector(load_config("detr_swin", tiny).model, 3).cuda()
    compiled = torch.compile(detector, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True)
    compiled(torch.zeros(2, 3, 64, 64, device="cuda"))
    assert len(graphs) == 1 and "deformable_attention" in graphs[0] and "grid_sample" not in graphs[0]


def test_the_advice_on_running_out_of_memory_works(make_blocks, tiny, tmp_path):
    data = make_blocks({1: "red"}, train=16, val=16)
    settings = tiny | {"data.size": 1024, "train.batch_size": 16, "data.workers": 0}
    gc.collect(), torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**31 / torch.cuda.get_device_properties(0).total_memory)
    try:
        for _ in range(5):
            try:
                vision.train("detr_swin", data, tmp_path, overrides=settings, resume=True)
                break
            except vision.UserError as error:
                key, value = str(error).partition("--resume ")[2].partition(",")[0].split("=")
                settings[key] = value
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert int(settings["train.accumulate"]) > 1 and (tmp_path / "best.safetensors").exists()
