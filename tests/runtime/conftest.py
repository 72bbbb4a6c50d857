"""A stand-in for CUDA graphs, which behaves as they do in all that a caller can get wrong."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
READ_A_VALUE = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.is_nonzero}


class Trace(TorchDispatchMode):
    """The operators that ran, with the memory and the Python numbers that they had then."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket in READ_A_VALUE:
            raise RuntimeError("called a synchronizing operation")
        result = operator(*args, **kwargs or {})
        is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
        if not is_view and operator.namespace != "profiler":
            self.calls.append((operator, *tree_map_only(torch.Tensor, aten.alias, (args, kwargs or {}, result))))
        return result

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, result in self.calls:
                again = operator(*args, **kwargs)
                for slot, value in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if torch.is_tensor(slot) and slot.data_ptr() != value.data_ptr():
                        slot.copy_(value)


class StandIn:
    def __init__(self):
        self.recorded = self.replayed = 0

    def rehearse(self, work):
        with Trace():
            return work()

    def record(self, work):
        with Trace() as trace:
            outputs = work()
        self.recorded += 1

        def replay():
            self.replayed += 1
            trace.replay()

        return replay, outputs


@pytest.fixture
def recorder(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr("vision.runtime.graphs.recorder_for", lambda _: stand_in)
    return stand_in
