"""The processes that work on one job, as torchrun or --devices started them. A process alone is a world of one."""

import atexit
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from vision.errors import UserError
from vision.utils.console import console

Value = TypeVar("Value")

_TIMEOUT = timedelta(hours=2)  # long enough for the main rank to check a large dataset; a dead rank shows at once


@dataclass(frozen=True)
class Distributed:
    """Numbers and objects go through gloo on the host, so that no such exchange waits for a GPU."""

    rank: int = 0
    size: int = 1
    local_size: int = 1
    is_initialized: bool = False

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_gather_numbers(self, *values: float) -> torch.Tensor:
        """Every rank's values, [ranks, values]."""
        own = torch.tensor(values, dtype=torch.float64)
        if not self.is_initialized:
            return own[None]
        dist.all_gather(rows := [torch.empty_like(own) for _ in range(self.size)], own)
        return torch.stack(rows)

    def all_gather(self, value: Value) -> list[Value]:
        values = [value] * self.size
        if self.is_initialized:
            dist.all_gather_object(values, value)
        return values

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Replace `tensor` by its sum over the ranks, on its own device."""
        if self.is_initialized:
            dist.all_reduce(tensor, group=_group_for(tensor.device.type))

    def broadcast(self, tensor: torch.Tensor) -> None:
        """Replace `tensor` by the main rank's."""
        if self.is_initialized:
            dist.broadcast(tensor, 0, group=_group_for(tensor.device.type))

    def finish(self) -> None:
        """Wait for the others. Only then is a tidy exit safe: after a failure it could wait for them for ever."""
        if self.is_initialized:
            dist.barrier()
            atexit.unregister(dist.destroy_process_group)
            atexit.register(dist.destroy_process_group)

    def run_on_main(self, work: Callable[[], Value]) -> Value:
        """Only the main rank does the work. Every rank gets its result, or its UserError."""
        if not self.is_initialized:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome[0] = work()
            except UserError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return outcome[0]


@functools.cache
def _group_for(device_type: str) -> Any:
    return dist.new_group(backend="nccl") if device_type == "cuda" else None


def init_distributed(rendezvous: str = "env://") -> Distributed:
    """Meet the other processes, if there are any. From then on only the main rank prints."""
    if not {"RANK", "WORLD_SIZE", "LOCAL_RANK"} <= os.environ.keys():
        return Distributed()
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    console.quiet = rank > 0
    if not dist.is_initialized():
        dist.init_process_group("gloo", rendezvous, _TIMEOUT, size, rank)
    return Distributed(rank, size, int(os.environ.get("LOCAL_WORLD_SIZE", size)), is_initialized=True)
