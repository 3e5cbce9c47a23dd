"""Terminating an actor whose environment hangs."""

import faulthandler
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_CHECKS_PER_TIMEOUT = 10


class Watchdog:
    """Prints every thread's stack and exits with status 1 when `get_progress` stops changing.

    The supervisor then starts a new actor. The timer is faulthandler's, which fires even if hung code holds the GIL.
    Setting it starts a thread, so consecutive blocks share one timer, which is canceled once a check finds none.
    """

    def __init__(self, get_progress: Callable[[], int]) -> None:
        self._get_progress = get_progress
        self._lock = threading.Lock()
        self._block_count, self._is_in_block = 0, False
        self._timeout: float | None = None
        """The timeout of the running timer, if there is one."""

    @contextmanager
    def monitor_progress(self, timeout: float) -> Iterator[None]:
        """Exit if the block makes no progress for `timeout` seconds."""
        with self._lock:
            self._block_count, self._is_in_block = self._block_count + 1, True
            if timeout != self._timeout:
                self._timeout = timeout
                _set_timer(timeout)
                threading.Thread(target=self._reset_timer_on_progress, args=(timeout,), daemon=True).start()
        try:
            yield
        finally:
            self._is_in_block = False

    def _reset_timer_on_progress(self, timeout: float) -> None:
        progress = None
        while True:
            with self._lock:
                if timeout != self._timeout:
                    return
                if not self._is_in_block:
                    self._timeout = None
                    faulthandler.cancel_dump_traceback_later()
                    return
                if progress != (progress := (self._block_count, self._get_progress())):
                    _set_timer(timeout)
            time.sleep(timeout / _CHECKS_PER_TIMEOUT)


def _set_timer(timeout: float) -> None:
    # One interval longer, since a block may start that long after the last check.
    faulthandler.dump_traceback_later(timeout + timeout / _CHECKS_PER_TIMEOUT, exit=True)
