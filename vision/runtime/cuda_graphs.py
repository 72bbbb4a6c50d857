"""Record the kernels that a function launches, as a CUDA graph."""

import functools
import gc
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from vision.data.formats.raw import collector_paused

Work = Callable[[], list[Tensor]]

_ERROR_MODE = "thread_local"  # the loader's thread pins memory meanwhile


class CudaRecorder:
    """Its graphs share one pool of memory, so each one's outputs hold only until the next replay of any."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._pool = device, torch.cuda.graph_pool_handle()

    def rehearse(self, work: Work) -> list[Tensor]:
        """Do `work` as it will be recorded. If it waits for the device it raises, which spares a failed capture."""
        thread, waits, mode = threading.get_ident(), [], torch.cuda.get_sync_debug_mode()

        def note(message: Any, _: Any, file: str, line: int, *rest: Any) -> None:
            if threading.get_ident() == thread and "called a synchronizing" in str(message):
                waits.append(f"{file}, line {line},")

        # The mode holds for all threads, so it only warns.
        with self._on_side_stream(), warnings.catch_warnings(action="always"):
            warnings.showwarning = note  # type: ignore[assignment]
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = work()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        if waits:
            raise RuntimeError(f"{waits[0]} waits for the GPU")
        return outputs

    def record(self, work: Work) -> tuple[Callable[[], None], list[Tensor]]:
        """A function that replays `work`, and the tensors that each replay fills."""
        graph = torch.cuda.CUDAGraph()
        gc.collect()  # an old graph that was destroyed during the capture would spoil it
        with self._on_side_stream(), collector_paused(), _own_cublas_workspace():
            torch.cuda.empty_cache()  # the pool cannot use what the rehearsal has left cached
            graph.capture_begin(self._pool, capture_error_mode=_ERROR_MODE)
            try:
                outputs = work()
                graph.capture_end()
            except BaseException:
                self._abandon(graph)
                raise
        return graph.replay, outputs

    def _abandon(self, graph: torch.cuda.CUDAGraph) -> None:
        """A failed capture can leave the allocator and the random generator in capture mode."""
        with suppress(RuntimeError):
            graph.capture_end()
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool)
        trivial = torch.cuda.CUDAGraph()  # its end resets the generator
        trivial.capture_begin(capture_error_mode=_ERROR_MODE)
        torch.zeros(1, device=self.device)
        trivial.capture_end()

    @contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        """The default stream cannot be captured. With all work ended on both sides, memory can pass between them."""
        torch.cuda.synchronize(self.device)
        try:
            with torch.cuda.device(self.device), torch.cuda.stream(_side_stream(self.device)):
                yield
        finally:
            torch.cuda.synchronize(self.device)


@contextmanager
def _own_cublas_workspace() -> Iterator[None]:
    """So that it lies in the graph's pool. A stream's own is freed when any graph of that stream is destroyed."""
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
