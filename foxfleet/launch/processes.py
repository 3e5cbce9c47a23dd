"""One service as a child process."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from foxfleet.launch import LAUNCHER_PIPE
from foxfleet_core.errors import USER_ERROR_STATUS, FoxfleetError
from foxfleet_core.plugins import LAUNCHER_PATH

log = logging.getLogger(__name__)

MAX_LOG_BYTES = 2**20
_MAX_RESTARTS = 5
_WINDOW_SECONDS = 60
_LOG_LINES_SHOWN = 25
_FULL_DISK_BYTES = 2**16
# Each service sets torch's threads itself. By default BLAS libraries start one for each of the host's cores.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "GRPC_VERBOSITY": "ERROR", "GRPC_ENABLE_FORK_SUPPORT": "0"}
# An actor cycles through many simulators' heaps, so huge pages save TLB misses. glibc reads this only at start-up.
_ACTOR_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


class ServiceProcess:
    """Runs in a session of its own, so that Ctrl-C reaches only the launcher, which stops services in order."""

    def __init__(
        self, name: str, arguments: Sequence[str], log_directory: Path, *, in_foreground: bool = False
    ) -> None:
        """A service `in_foreground` has the launcher's standard streams instead of a log, and is never restarted."""
        self._in_foreground = in_foreground
        self.name, self._arguments, self.log_path = name, arguments, log_directory / f"{name}.log"
        self._exception_times: list[float] = []
        self._restarts_without_progress = self._max_env_steps = 0
        self._start()

    def _start(self) -> None:
        self._last_running_time = time.monotonic()
        # The service stops when it reads the end of this pipe, which is when the launcher exits for any reason.
        read_descriptor, write_descriptor = os.pipe()
        self._pipe = os.fdopen(write_descriptor, "wb")
        defaults = _ENVIRONMENT | ({"PYTHONUNBUFFERED": "1"} if self._in_foreground else {"PYTHONBREAKPOINT": "0"})
        if self._arguments[0] == "actor":
            defaults |= _ACTOR_ENVIRONMENT
        variables = {LAUNCHER_PATH: os.pathsep.join(map(str, sys.path)), LAUNCHER_PIPE: str(read_descriptor)}
        with self.log_path.open("ab") as output, os.fdopen(read_descriptor, "rb"):
            self._log_offset = output.tell()
            self.process = subprocess.Popen(
                # -P keeps files in the working directory from shadowing libraries.
                [sys.executable, "-P", "-m", "foxfleet", *self._arguments],
                stdin=None if self._in_foreground else subprocess.DEVNULL,
                stdout=None if self._in_foreground else output,
                stderr=None if self._in_foreground else output,
                pass_fds=[read_descriptor],
                start_new_session=True,
                env=defaults | os.environ | variables,
            )

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def restart(self, max_env_steps: int) -> None:
        """Start the exited process again. Raise instead if the cause is the user's, or if it keeps exiting.

        `max_env_steps` is the highest step count that the run has reached, by which progress is measured.
        """
        status, now = self.process.returncode, time.monotonic()
        self.kill()
        # An exception is likely to recur, so it gets fewer retries than a signal from outside.
        raised = status == 1
        progressed = max_env_steps != self._max_env_steps
        self._restarts_without_progress = 1 if progressed else self._restarts_without_progress + 1
        self._max_env_steps = max_env_steps
        self._exception_times = [t for t in self._exception_times + [now] * raised if now - t < _WINDOW_SECONDS]
        restart_limit_exceeded = (
            self._restarts_without_progress > (2 if raised else _MAX_RESTARTS)
            or len(self._exception_times) > _MAX_RESTARTS
        )
        is_final = self._in_foreground or status == USER_ERROR_STATUS or restart_limit_exceeded
        if is_final or (status > 0 and self._is_disk_full()):
            raise self.get_error()
        log.warning("%s ended with status %d and is being started again; see %s", self.name, status, self.log_path)
        self._start()

    def kill_if_suspended(self) -> None:
        """Kill a process that has been suspended, as by SIGSTOP, for a minute."""
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(self.process.pid).status() != psutil.STATUS_STOPPED:
                self._last_running_time = time.monotonic()
        if time.monotonic() - self._last_running_time > _WINDOW_SECONDS:
            self.process.kill()

    def trim_log(self) -> None:
        """Cut a log over MAX_LOG_BYTES to its last quarter, in place, since the process appends to it directly."""
        with suppress(OSError):
            if self.log_path.stat().st_size > MAX_LOG_BYTES:
                with self.log_path.open("a+b") as file:
                    file.seek(-MAX_LOG_BYTES // 4, os.SEEK_END)
                    tail = file.read(MAX_LOG_BYTES // 4)
                    file.truncate(0)
                    self._log_offset = 0
                    file.write(b"[earlier output removed]\n" + tail)

    def get_error(self) -> FoxfleetError:
        """Return the cause of the process's exit, from its log."""
        if self._is_disk_full():  # The process could not log its error either.
            return FoxfleetError(
                f"the disk that holds {self.log_path.parent.parent} is full. The checkpoints so far are intact: "
                "free some space, then resume the run"
            )
        if self._in_foreground:
            return FoxfleetError(f"{self.name} ended with status {self.process.returncode}; its output is above")
        output = self.log_path.read_bytes()[self._log_offset :].decode(errors="replace").strip()
        if self.process.returncode == USER_ERROR_STATUS:
            return FoxfleetError(f"\n{output}".rpartition("\nerror: ")[2])
        tail = "\n".join(output.splitlines()[-_LOG_LINES_SHOWN:])
        return FoxfleetError(f"{self.name} ended with status {self.process.returncode}. Its log ends:\n{tail}")

    def terminate(self) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)

    def dump_stack(self) -> None:
        """Have the process write its threads' stack traces to its log."""
        self.process.send_signal(signal.SIGUSR1)

    def wait(self, timeout: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout)

    def kill(self) -> None:
        """Kill the process and all that it started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._pipe.close()

    def _is_disk_full(self) -> bool:
        return shutil.disk_usage(self.log_path.parent).free < _FULL_DISK_BYTES
