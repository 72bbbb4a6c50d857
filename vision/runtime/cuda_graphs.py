"""Record the kernels that a function launches, as a CUDA graph."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

Work = Callable[[], list[Tensor]]


class CudaRecorder:
    """Its graphs share one pool of memory, so each one's outputs hold only until the next replay of any."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._pool = device, torch.cuda.graph_pool_handle()

    def rehearse(self, work: Work) -> list[Tensor]:
        """Do `work` as it will be recorded. If it waits for the device it raises, which spares a failed capture."""
        mode = torch.cuda.get_sync_debug_mode()
        with self._on_side_stream(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
            torch.cuda.set_sync_debug_mode("error")
            try:
                return work()
            finally:
                torch.cuda.set_sync_debug_mode(mode)

    def record(self, work: Work) -> tuple[Callable[[], None], list[Tensor]]:
        """A function that replays `work`, and the tensors that each replay fills."""
        graph = torch.cuda.CUDAGraph()
        with self._on_side_stream():
            torch.cuda.empty_cache()  # the pool cannot use what the rehearsal has left cached
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            unharmed = generator.clone_state()
            graph.capture_begin(self._pool, capture_error_mode="thread_local")  # the loader pins memory meanwhile
            try:
                outputs = work()
                graph.capture_end()
            except BaseException:
                with suppress(RuntimeError):
                    graph.capture_end()
                generator.graphsafe_set_state(unharmed)  # a failed capture leaves it refusing all draws
                raise
        return graph.replay, outputs

    @contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        """The default stream cannot be captured. With all work ended on both sides, memory can pass between them."""
        torch.cuda.synchronize(self.device)
        try:
            with torch.cuda.device(self.device), torch.cuda.stream(_side_stream(self.device)):
                yield
        finally:
            torch.cuda.synchronize(self.device)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
