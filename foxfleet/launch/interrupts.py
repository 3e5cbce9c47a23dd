"""Turning Ctrl-C and termination signals into requests to stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# One key press can arrive twice, from the terminal and from a parent process that forwards it.
_DEBOUNCE_SECONDS = 0.2


@dataclass
class StopRequest:
    graceful: bool = False
    """The services should save and exit."""
    forced: bool = False
    """Ctrl-C was pressed again: the services that do not exit promptly should be killed."""
    by_callback: bool = False
    """The request came from the callback of `foxfleet.train`, not from a signal."""


@contextmanager
def handle_interrupts() -> Iterator[StopRequest]:
    """Yield a request that Ctrl-C, SIGTERM or a closed terminal sets. Under nohup, the last stays ignored."""
    request, first_time = StopRequest(), 0.0
    if threading.current_thread() is not threading.main_thread():  # Only the main thread may handle signals.
        yield request
        return

    def handle_signal(number: int, _frame: object) -> None:
        nonlocal first_time
        if not request.graceful:
            request.graceful, first_time = True, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - first_time > _DEBOUNCE_SECONDS:
            request.forced = True

    numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    previous = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
