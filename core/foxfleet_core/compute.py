"""Setting a process up for numerical work on the CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from foxfleet_core.memory import retain_freed_memory


def configure_cpu_process() -> None:
    """Set up a service's threads, matrix library and allocator."""
    limit_to_one_thread()
    prefer_onednn()
    retain_freed_memory()


def limit_to_one_thread() -> None:
    """Keep each of torch's and BLAS's operations on the thread that calls it.

    Their thread pools busy-wait, which uses cores that the other services need. `WorkerPool` does not.
    """
    threadpool_limits(1, user_api="blas")
    _prepare_thread()


def _prepare_thread() -> None:
    torch.set_num_threads(1)
    # Denormal numbers, which saturated gates and decayed gradients produce, are many times slower.
    torch.set_flush_denormal(True)


class WorkerPool:
    """Runs independent calls on `count` threads, or in the caller's thread if `count` is 1."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, initializer=_prepare_thread) if count > 1 else None

    def map[T](self, function: Callable[..., T], *columns: Sequence[Any]) -> list[T]:
        return list((self._pool.map if self._pool and len(columns[0]) > 1 else map)(function, *columns))


def has_bfloat16() -> bool:
    """Return whether this CPU multiplies bfloat16 in hardware."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def prefer_onednn() -> None:
    """Dispatch float32 matmuls to oneDNN, which on AMD's CPUs is over twice as fast as torch's default, MKL.

    That setting also permits rounding to bfloat16. oneDNN rounds only with AMX, where MKL is fast anyway.
    """
    if has_bfloat16() and not torch.cpu.get_capabilities().get("amx_bf16"):
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # type: ignore[attr-defined]


def autocast_matmul(dtype: torch.dtype) -> AbstractContextManager[Any]:
    """Return a context manager in which CPU matmuls run in `dtype`."""
    return nullcontext() if dtype == torch.float32 else torch.autocast("cpu", dtype)
