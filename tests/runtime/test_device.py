"""The choice of device, on pretended machines."""

import ctypes
from unittest.mock import Mock

import pytest
import torch

import vision
from vision.runtime import device as hardware
from vision.runtime.device import Hardware
from vision.utils.allocator import freed_memory_kept

V100, GTX_1080, RTX_4090, H100, FUTURE = (7, 0), (6, 1), (8, 9), (9, 0), (13, 0)
BUILT_FOR = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]


@pytest.fixture(autouse=True)
def nothing_said_yet():
    if hasattr(hardware, "_say_once"):
        hardware._say_once.cache_clear()


@pytest.fixture
def plug_in(monkeypatch):
    def pretend(*cards, built_for=BUILT_FOR):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: cards[device.index or 0])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"Card {device.index or 0}")
        monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)

    return pretend


@pytest.fixture
def mac(monkeypatch):
    """Apple's GPU, played by the CPU. What is sent there passes through `mac.fault`."""
    machine, to = Mock(fault=lambda tensor: tensor), torch.Tensor.to
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "to", lambda x, to_, **_: machine.fault(x) if to_ == "mps" else to(x, to_))
    return machine


@pytest.mark.parametrize(
    ("cards", "device"),
    [([V100], "cpu"), ([GTX_1080], "cpu"), ([GTX_1080, H100], "cuda:1"), ([RTX_4090], "cuda"), ([FUTURE], "cuda")],
)
def test_auto_passes_over_cards_that_torch_has_no_code_for(plug_in, capsys, cards, device):
    plug_in(*cards)
    assert [str(Hardware.choose().device) for _ in range(2)] == [device, device]
    said = capsys.readouterr().out
    assert said.count("has no code for the Card 0") == (device != "cuda")
    assert ("The CPU runs" in said) == (device == "cpu")


def test_such_a_card_is_refused_by_name_and_for_a_rank(plug_in, monkeypatch):
    plug_in(H100, V100)
    with pytest.raises(vision.UserError, match=r"no code for the Card 1 \(sm_70\)"):
        Hardware.choose("cuda:1")
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(vision.UserError, match="no code for the Card 1"):
        Hardware.choose()


def test_an_amd_card_is_not_judged_by_nvidias_rules(plug_in):
    plug_in((9, 4), built_for=["gfx90a", "gfx942"])
    assert Hardware.choose().device.type == "cuda"


def test_a_mac_runs_on_its_gpu_in_fp32(mac, monkeypatch):
    with torch.inference_mode(), torch.autocast("cpu"):
        chosen = Hardware.choose()
    assert chosen == Hardware.choose("mps") == Hardware(torch.device("mps"), "fp32")
    assert "mps" in str(chosen)
    monkeypatch.setattr(torch.mps, "manual_seed", seed := Mock())
    chosen.seed(7)
    seed.assert_called_once_with(7)
    with pytest.raises(vision.UserError, match="only in fp32"):
        Hardware.choose("mps", "bf16")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert Hardware.choose().device.type == "cpu"


def wrong_gradient(tensor):
    tensor.requires_grad_().register_hook(lambda gradient: 2 * gradient)
    return tensor


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Mock(side_effect=NotImplementedError("no grid_sampler")), "no grid_sampler"),
        (lambda tensor: tensor + 0.1, "results differ"),
        (wrong_gradient, "results differ"),
    ],
)
def test_a_mac_whose_gpu_fails_the_self_check_says_why_the_cpu_runs(mac, capsys, fault, cause):
    mac.fault = fault
    assert Hardware.choose().device.type == "cpu"
    said = capsys.readouterr().out
    assert cause in said and "The CPU runs" in said


def test_only_a_call_for_it_changes_the_allocator(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", library := Mock())
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.36"))
    Hardware.choose("cpu")
    library().mallopt.assert_not_called()
    with freed_memory_kept():
        library().mallopt.assert_any_call(-4, 0)
    library().mallopt.assert_called_with(-1, 64 << 20)
