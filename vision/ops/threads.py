"""Run Numba kernels on torch's own threads.

After each operation torch's OpenMP threads spin for some milliseconds, so a second pool would fight them for the cores
and gain nothing. Numba's pools have the same fault, and abort after a fork or under concurrent calls.
"""

import ctypes
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

_OPENMP_PARALLEL = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_OWNER = os.getpid()  # OpenMP hangs in a forked child, whose threads are gone
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Numba's cache watches only a kernel's own file, but these two shape its machine code as well.
_SHARED_CODE = zlib.crc32(b"".join(Path(__file__).with_name(name).read_bytes() for name in ("simd.py", "threads.py")))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, and keep the result on disk."""
    function.__qualname__ += f"_{_SHARED_CODE:08x}"  # which names its files in the cache
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # no folder is writable, as in many containers: then each process compiles anew
        compiled.enable_caching()
    return compiled


def flat(tensor: torch.Tensor) -> np.ndarray:
    """A kernel's view of a tensor, which is the tensor's own memory if that is contiguous."""
    tensor = tensor.detach().contiguous().view(-1)
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def share(run: Callable[[np.ndarray], None], tasks: int) -> None:
    """Split range(tasks) into one run of indices for each of torch's threads, and call `run` on each."""
    threads = min(torch.get_num_threads(), tasks)
    if threads <= 1:
        run(np.arange(tasks))
        return
    run(np.arange(0))  # compile on this thread, before the others wait for it
    parts = np.array_split(np.arange(tasks), threads)
    if _OPENMP_PARALLEL is None or os.getpid() != _OWNER:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, parts))
        return

    waiting, failures = iter(parts), list[BaseException]()

    def work(_: int | None) -> None:
        try:
            for part in waiting:
                run(part)
        except BaseException as failure:  # ctypes would swallow it, Ctrl-C included
            failures.append(failure)

    _OPENMP_PARALLEL(_Callback(work), None, threads, 0)
    if failures:
        raise failures[0]
