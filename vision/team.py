"""The processes that work on one job, as torchrun or --devices started them. A process alone is a team of one."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from vision.console import console
from vision.errors import UserError

Value = TypeVar("Value")

_PATIENCE = timedelta(hours=2)  # the others wait while the leader checks a large dataset; a dead rank shows at once


@dataclass(frozen=True)
class Team:
    """It talks through gloo, on the host, so that no exchange waits for a GPU."""

    rank: int = 0
    size: int = 1
    local_size: int = 1
    joined: bool = False

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def numbers(self, *values: float) -> torch.Tensor:
        """Every rank's values, [ranks, values]."""
        own = torch.tensor(values, dtype=torch.float64)
        if not self.joined:
            return own[None]
        dist.all_gather(rows := [torch.empty_like(own) for _ in range(self.size)], own)
        return torch.stack(rows)

    def gathered(self, value: Value) -> list[Value]:
        values = [value] * self.size
        if self.joined:
            dist.all_gather_object(values, value)
        return values

    def finish(self) -> None:
        """Wait for the others. Only then is a tidy exit safe: after a failure it could wait for them for ever."""
        if self.joined:
            dist.barrier()
            atexit.unregister(dist.destroy_process_group)
            atexit.register(dist.destroy_process_group)

    def from_leader(self, work: Callable[[], Value]) -> Value:
        """Only the leader does the work. Every rank gets its result, or its UserError."""
        if not self.joined:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome[0] = work()
            except UserError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return outcome[0]


def join_team(rendezvous: str = "env://") -> Team:
    """Meet the other processes, if there are any. From then on only the leader prints."""
    if not {"RANK", "WORLD_SIZE", "LOCAL_RANK"} <= os.environ.keys():
        return Team()
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    console.quiet = rank > 0
    if not dist.is_initialized():
        dist.init_process_group("gloo", rendezvous, _PATIENCE, size, rank)
    return Team(rank, size, int(os.environ.get("LOCAL_WORLD_SIZE", size)), joined=True)
