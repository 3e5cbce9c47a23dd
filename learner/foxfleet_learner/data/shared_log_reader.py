"""Reading a local shard's log from its shared memory file."""

import mmap
import os

_WINDOW_BYTES = 2**24


class SharedLogReader:
    """Copies from memory maps, which is about twice as fast as `preadv`. It owns the file `descriptor`.

    A map cannot extend past the end of the file, so the last window, and an episode that spans two, use `preadv`.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._windows: dict[int, memoryview] = {}
        self._first_window = 0

    def read_into(self, destination: memoryview, offset: int) -> None:
        """Fill `destination` with the log's bytes from `offset`, which the shard must not have released."""
        index, start = divmod(offset, _WINDOW_BYTES)
        end = start + len(destination)
        if end <= _WINDOW_BYTES and (window := self._windows.get(index) or self._map_window(index)):
            destination[:] = window[start:end]
        else:
            os.preadv(self.descriptor, [destination], offset)

    def release(self, offset: int) -> None:
        """Unmap the windows that end at or before `offset`."""
        if (first_window := offset // _WINDOW_BYTES) > self._first_window:
            self._windows = {index: window for index, window in self._windows.items() if index >= first_window}
            self._first_window = first_window

    def close(self) -> None:
        self._windows.clear()
        os.close(self.descriptor)

    def _map_window(self, index: int) -> memoryview | None:
        offset = index * _WINDOW_BYTES
        if os.fstat(self.descriptor).st_size < offset + _WINDOW_BYTES:
            return None
        pages = mmap.mmap(self.descriptor, _WINDOW_BYTES, prot=mmap.PROT_READ, offset=offset, trackfd=False)
        window = self._windows[index] = memoryview(pages)
        return window
