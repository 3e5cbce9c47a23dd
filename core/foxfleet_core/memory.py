"""Memory limits and allocator settings."""

import ctypes
import platform
from pathlib import Path

import psutil
from pydantic import ByteSize

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8
_ARENA_HEAP_BYTES = 64 * 2**20
_CGROUP_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def format_bytes(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ")


def get_memory_limit() -> int:
    """Return the lower of the machine's physical memory and the cgroup's limit, in bytes."""
    limits = [path.read_text().strip() for path in _CGROUP_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])


def retain_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it returns them to the kernel, and the next use faults them back in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_ARENA_MAX, 1)
        # The arenas of earlier threads are still reused, and they unmap a free heap unless it is needed as padding.
        libc.mallopt(_M_TOP_PAD, _ARENA_HEAP_BYTES)
