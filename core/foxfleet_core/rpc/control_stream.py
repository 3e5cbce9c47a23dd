"""An actor's or shard's stream to the learner: it sends reports, receives commands, and reconnects after a failure."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from foxfleet_core.errors import FoxfleetError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_LOG_INTERVAL_SECONDS = 30
_CLOSE_TIMEOUT = 2


class ControlStream[Report, Command]:
    """One open stream. Reports may be sent from any thread, and arrive in the order of the calls."""

    def __init__(self, method: Callable[..., Any], hello: Report, stop: threading.Event) -> None:
        self._reports: SimpleQueue[Iterable[Report] | None] = SimpleQueue()
        self._commands: SimpleQueue[Command | None] = SimpleQueue()
        self._stop = stop
        self.send(hello)
        self._call = method(chain.from_iterable(iter(self._reports.get, None)))
        self.error: grpc.RpcError | None = None
        self.was_answered = False
        self._reader = threading.Thread(target=self._read_commands, daemon=True)
        self._reader.start()

    def send(self, report: Report) -> None:
        self._reports.put((report,))

    def send_lazily(self, reports: Iterable[Report]) -> None:
        """Iterate over `reports` on gRPC's thread as the network takes them, so that they are not all in memory."""
        self._reports.put(reports)

    def receive_commands(self) -> Iterator[Command]:
        """Yield commands until the stream ends or the service is told to stop."""
        while not self._stop.is_set():
            try:
                command = self._commands.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            if command is None:
                return
            yield command

    def close(self) -> None:
        """Wait briefly for the last reports to arrive: the learner ends the stream once it has read them."""
        self._reports.put(None)
        self._reader.join(timeout=_CLOSE_TIMEOUT)
        self._call.cancel()

    def _read_commands(self) -> None:
        try:
            for command in self._call:
                self.was_answered = True
                self._commands.put(command)
        except grpc.RpcError as error:
            self.error = error
        self._commands.put(None)


def open_control_streams[Report](
    method: Callable[..., Any], hello: Report, stop: threading.Event
) -> Iterator[ControlStream[Report, Any]]:
    """Yield one stream after another until `stop` is set. An unavailable learner is retried; a rejection is raised."""
    last_log_time = -float("inf")
    while not stop.is_set():
        stream: ControlStream[Report, Any] = ControlStream(method, hello, stop)
        try:
            yield stream
        finally:
            stream.close()
        if stream.error is not None and not stop.is_set():
            if stream.error.code() in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.INVALID_ARGUMENT):
                raise FoxfleetError(f"the learner rejected this service: {stream.error.details()}")
            if stream.was_answered or time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
                log.info("waiting for the learner: %s", stream.error.details())
                last_log_time = time.monotonic()
        stop.wait(_POLL_SECONDS)
