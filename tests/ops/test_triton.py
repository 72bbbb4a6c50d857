"""The Triton kernels without a GPU: interpreted, and compiled ahead of time."""

import os
import subprocess
import sys

import pytest
import torch

from vision.ops import choice

triton = pytest.importorskip("triton")

INTERPRETED = """
import torch
from vision.ops import choice, deformable, deformable_triton, windows, windows_triton

deformable.kernels, windows.kernels = lambda *_: deformable_triton, lambda *_: windows_triton
windows_triton._PROGRAMS = 6  # so that a program takes several windows
for dtype in (torch.float32, torch.float16, torch.bfloat16):
    choice.compare("deformable", torch.device("cpu"), dtype)
    if dtype != torch.bfloat16:  # the interpreter has no matrix product for it
        choice.compare("windows", torch.device("cpu"), dtype)

_, _, (value, places, weights) = deformable.trial(torch.Generator())
for far in (torch.nan, torch.inf, -1e30):
    inputs = value[..., :3], places.index_fill(-1, torch.tensor(0), far), weights, [4, 5, 2, 3]
    result = deformable_triton.forward(*inputs)
    assert not any(one.any() for one in (result, *deformable_triton.backward(result + 1, *inputs)))

from vision.ops import assignment, assignment_triton

rng = torch.Generator().manual_seed(0)
for queries, objects in [(1, 1), (7, 5), (5, 12), (40, 33)]:
    counts = torch.tensor([0, 1, objects // 2, objects])
    uniform = torch.rand(4, queries, objects, generator=rng)
    # Distinct costs have one best matching. Ties, equal costs and huge ones must still give a least total.
    assert torch.equal(assignment_triton.solve(uniform, counts), assignment.assignment_reference(uniform, counts))
    for costs in ((3 * uniform).floor() - 1, 0 * uniform, uniform.where(uniform < 0.4, 1e6)):
        found, expected = assignment_triton.solve(costs, counts), assignment.assignment_reference(costs, counts)
        for cost, ours, theirs, count in zip(costs.double(), found, expected, counts):
            taken = ours[ours >= 0]
            assert len(taken.unique()) == len(taken) == min(count, queries) and (taken < count).all()
            totals = [cost[one >= 0, one[one >= 0]].sum() for one in (ours, theirs)]
            assert abs(totals[0] - totals[1]) < 1e-6
"""


def test_interpreted_kernels_equal_the_reference():
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", INTERPRETED], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("card", "dtype"), [(80, "fp16"), (80, "fp32"), (90, "bf16")])
@pytest.mark.parametrize("op", ["deformable", "windows"])
def test_kernels_compile_ahead_of_time(op, card, dtype):
    from triton.backends.compiler import GPUTarget

    module = choice.kernels(op, torch.empty(0, device="meta"))
    fixed = module.constants(8, 32, 3, 4) if op == "deformable" else {}
    types = {
        **dict.fromkeys(["rows", "queries", "batch", "tokens", "windows", "count", "heads"], "i32"),
        **dict.fromkeys(["value", "result", "grad", "qkv", "to_qkv"], f"*{dtype}"),
        **{"sides": "*i32", "regions": "*i64", "cells": "i32" if op == "deformable" else "*i64"},
        **dict.fromkeys(fixed, "constexpr"),
    }
    for kernel in (module.forward_kernel, module.backward_kernel):
        source = triton.compiler.ASTSource(kernel, {name: types.get(name, "*fp32") for name in kernel.arg_names}, fixed)
        compiled = triton.compile(source, GPUTarget("cuda", card, 32), {"num_stages": 1})
        assert f"sm_{card}" in compiled.asm["ptx"] and compiled.asm["cubin"]


@pytest.mark.parametrize(("card", "lanes", "warps"), [(75, 512, 2), (90, 32, 1)])
def test_the_solver_compiles_ahead_of_time(card, lanes, warps):
    from triton.backends.compiler import GPUTarget

    from vision.ops.assignment_triton import solve_kernel

    types = dict(zip(solve_kernel.arg_names, ["*fp32", "*i32", "*i64", "i32", "i32", "constexpr"], strict=True))
    source = triton.compiler.ASTSource(solve_kernel, types, {"LANES": lanes})
    assert triton.compile(source, GPUTarget("cuda", card, 32), {"num_warps": warps}).asm["cubin"]


@pytest.mark.parametrize("fault", ["missing", "wrong", "none"])
def test_a_kernel_that_fails_its_trial_gives_way_to_the_reference(fault, monkeypatch, caplog):
    from vision.ops import deformable_cpu

    right = deformable_cpu.forward
    if fault == "missing":
        monkeypatch.setitem(sys.modules, "vision.ops.deformable_cpu", None)
    if fault == "wrong":
        monkeypatch.setattr(deformable_cpu, "forward", lambda *inputs: right(*inputs) * 1.01)
    choice._passes_trial.cache_clear()
    with torch.inference_mode(), torch.autocast("cpu"):
        verdicts = [choice.triton_works("deformable", torch.device("cpu"), torch.float32) for _ in range(2)]
    assert verdicts == [fault == "none"] * 2
    assert caplog.text.count("The slower reference runs") == (fault != "none")
