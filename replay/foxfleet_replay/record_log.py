"""Where a shard keeps its episodes' records: an append-only log, whose start is released as episodes are evicted."""

import ctypes
import mmap
import os
from collections import OrderedDict
from collections.abc import Sequence
from typing import Protocol
from weakref import finalize

from foxfleet_core.episodes.index import get_shared_memory_name

_RELEASE_BYTES = 2**20
# Not os.memfd_create, which portable builds of Python, such as conda's, omit.
_memfd_create = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
_MFD_CLOEXEC = 1
HAS_SHARED_MEMORY = _memfd_create is not None


class RecordLog(Protocol):
    """One thread at a time may write or release. Any thread may read what has not been released."""

    def write(self, offset: int, episodes: Sequence[bytes]) -> None:
        """Store `episodes` one after another, from `offset`, which is the end of the log."""

    def read(self, offset: int, size: int) -> bytes:
        """Return the one episode of `size` bytes at `offset`."""

    def release(self, offset: int) -> None:
        """Free the episodes before `offset`."""


class HeapLog:
    """In this process's own memory."""

    def __init__(self) -> None:
        self._episodes: OrderedDict[int, bytes] = OrderedDict()

    def write(self, offset: int, episodes: Sequence[bytes]) -> None:
        for records in episodes:
            self._episodes[offset] = records
            offset += len(records)

    def read(self, offset: int, size: int) -> bytes:
        return self._episodes[offset]

    def release(self, offset: int) -> None:
        while self._episodes and next(iter(self._episodes)) < offset:
            self._episodes.popitem(last=False)


class SharedMemoryLog:
    """In a sparse memory file, which a learner on the same machine reads instead of keeping a copy. Linux only."""

    def __init__(self, shard_id: str) -> None:
        assert _memfd_create is not None
        self.descriptor: int = _memfd_create(get_shared_memory_name(shard_id).encode(), _MFD_CLOEXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), "memfd_create failed")
        finalize(self, os.close, self.descriptor)
        self._released_offset = 0

    def write(self, offset: int, episodes: Sequence[bytes]) -> None:
        for records in episodes:
            if os.pwrite(self.descriptor, records, offset) != len(records):
                raise MemoryError("the shard's memory file could not grow")
            offset += len(records)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, offset)

    def release(self, offset: int) -> None:
        size = (offset - self._released_offset) // _RELEASE_BYTES * _RELEASE_BYTES
        if size > 0:
            with mmap.mmap(self.descriptor, size, offset=self._released_offset) as pages:
                pages.madvise(mmap.MADV_REMOVE)
            self._released_offset += size
