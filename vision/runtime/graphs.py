"""Replay a function as a CUDA graph, for as long as the replays agree with the plain function."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vision.runtime.cuda_graphs import CudaRecorder
from vision.runtime.transfers import to_device
from vision.utils.console import say

_MOST_GRAPHS = 8
_TOLERANCE = 0.02  # of a result's norm: atomic sums in 16 bits differ from run to run
_CHECK_SPACING = 4  # the 1st, 2nd, 8th, 32nd, ... replays are checked
_LOCK = threading.RLock()  # threads would share a graph's inputs, and the stream of the captures


def recorder_for(device: torch.device) -> CudaRecorder | None:
    return CudaRecorder(device) if device.type == "cuda" else None


@dataclass
class _Graph:
    inputs: list[Any]  # the tensors among them are filled before each replay
    replay: Callable[[], None]
    outputs: list[Tensor]
    calls: int = 0
    next_check: int = 1


class Graphed:
    """Calls `function` on `device`, through one graph for each shape of its inputs that comes more than once.

    Some replays are checked against the plain call, ever more rarely. If one differs, or a capture fails, the state is
    put back, the log says why, and the plain function runs from then on.

    Args:
        function: Takes tensors and hashable constants, and returns a list of tensors.
        name: What the log calls it.
        device: Tensors are copied there. Without CUDA, `function` is simply called.
        state: Gives all the tensors that `function` changes in place.
        enabled: Whether to use graphs at all.
    """

    def __init__(
        self,
        function: Callable[..., list[Tensor]],
        name: str,
        device: torch.device,
        state: Callable[[], list[Tensor]] = list,
        enabled: bool = True,
    ) -> None:
        self.function, self.name, self.device, self.state = function, name, device, state
        self.recorder = recorder_for(device) if enabled else None
        self.graphs: OrderedDict[Hashable, _Graph] = OrderedDict()  # the latest used last
        self._plain_calls: Counter[Hashable] = Counter()
        self._calls_before_capture = 1  # the first compiles kernels and fills caches

    def __call__(self, *inputs: Any) -> list[Tensor]:
        if self.recorder is None:
            return self._plain(inputs)
        with _LOCK:
            key = tuple((one.shape, one.stride(), one.dtype) if torch.is_tensor(one) else one for one in inputs)
            if graph := self.graphs.get(key):
                self.graphs.move_to_end(key)
                graph.calls += 1
                if graph.calls < graph.next_check:
                    return _replayed(graph, inputs)
            elif self.recorder is None or self._plain_calls[key] < self._calls_before_capture:
                self._plain_calls[key] += 1
                return self._plain(inputs)
            return self._checked(key, inputs)

    def clear(self) -> None:
        """Give up the graphs and their memory, when their shapes will not come again."""
        self.graphs.clear()
        self.recorder = self.recorder and recorder_for(self.device)

    def disable(self) -> None:
        self.recorder = None
        self.graphs.clear()

    def _plain(self, inputs: tuple[Any, ...]) -> list[Tensor]:
        return self.function(*(to_device(one, self.device) if torch.is_tensor(one) else one for one in inputs))

    def _checked(self, key: Hashable, inputs: tuple[Any, ...]) -> list[Tensor]:
        before = _Snapshot(self.state(), self.device)
        try:
            return self._compare(key, inputs, before)
        except Exception as error:  # a user's part may do anything; a real fault is raised again by the plain call
            cause = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
        self.disable()
        before.restore()
        say(f"The {self.name} runs without CUDA graphs, which is slower ({cause}).")
        return self._plain(inputs)

    def _compare(self, key: Hashable, inputs: tuple[Any, ...], before: "_Snapshot") -> list[Tensor]:
        """Make the plain call and a replay, each from the state `before`. The plain call's outcome is kept."""
        assert self.recorder
        with torch.inference_mode(False):  # these may be filled later, outside the caller's mode
            placed = [one.to(self.device, copy=True) if torch.is_tensor(one) else one for one in inputs]
        expected = self.recorder.rehearse(lambda: self.function(*placed))
        if list(map(id, self.state())) != list(map(id, before.tensors)):
            raise RuntimeError("a module replaces a buffer, where a graph needs it changed in place")
        after = _Snapshot(before.tensors, self.device)

        if key not in self.graphs:
            self._keep(key, _Graph(placed, *self.recorder.record(lambda: self.function(*placed)), calls=1))
        graph = self.graphs[key]
        before.restore()
        found = _replayed(graph, placed)

        # A state is judged by its change, which may be tiny beside it.
        sizes = [
            *map(_distance, expected, map(torch.zeros_like, expected)),
            *map(_distance, after.values, before.values),
        ]
        errors = list(map(_distance, [*found, *before.tensors], [*expected, *after.values]))
        after.restore()
        if torch.stack(sizes).isfinite().all():  # a step that overflows shows nothing, so the next is checked too
            if not (torch.stack(errors) <= _TOLERANCE * torch.stack(sizes)).all():
                raise ArithmeticError("a replay differs from the plain call, as when a Python number in it changes")
            graph.next_check = 2 if graph.next_check == 1 else graph.calls * _CHECK_SPACING
        return expected

    def _keep(self, key: Hashable, graph: _Graph) -> None:
        self.graphs[key] = graph
        if len(self.graphs) > _MOST_GRAPHS:
            self.graphs.popitem(last=False)
            self._plain_calls.clear()
            self._calls_before_capture *= 2  # so that ever new shapes do not spend their time on captures


class _Snapshot:
    """The values of some tensors, and the device's random state."""

    def __init__(self, tensors: list[Tensor], device: torch.device) -> None:
        self.tensors, self.values, self.device = tensors, [tensor.detach().clone() for tensor in tensors], device
        self.random = torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()

    @torch.no_grad()
    def restore(self) -> None:
        for tensor, value in zip(self.tensors, self.values, strict=True):
            tensor.copy_(value)
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(self.random, self.device)
        else:
            torch.set_rng_state(self.random)


@torch.no_grad()
def _distance(new: Tensor, old: Tensor) -> Tensor:
    """It is finite unless `new` has become infinite or NaN."""
    new, old = new.float(), old.float()
    return torch.where(new == old, 0, new - old.nan_to_num(0, 0, 0)).norm()


def _replayed(graph: _Graph, inputs: Any) -> list[Tensor]:
    for slot, given in zip(graph.inputs, inputs, strict=True):
        if torch.is_tensor(slot):
            slot.copy_(given, non_blocking=True)
    graph.replay()
    return [output.clone() for output in graph.outputs]
