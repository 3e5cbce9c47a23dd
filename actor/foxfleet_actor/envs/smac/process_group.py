"""A subprocess that is killed, with all its descendants, when its parent exits."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

# The group's leader blocks on a pipe that only the parent holds, which the kernel closes when the parent exits.
# It ignores the SIGHUP that an orphaned group gets if one of its members is stopped.
GUARD_SCRIPT = """trap '' HUP; read -r _; rm -rf -- "$0"; kill -s KILL 0"""


class ProcessGroup:
    """Runs `command` with the extra variables `environment` and a private TMPDIR, which holds its output."""

    def __init__(self, command: Sequence[str], *, pass_fds: Sequence[int], environment: Mapping[str, str]) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix="foxfleet-game-"))
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD_SCRIPT, self._directory], stdin=subprocess.PIPE, process_group=0
        )
        with (self._directory / "output").open("wb") as output:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=pass_fds,
                process_group=self._guard.pid,
                env={**os.environ, "TMPDIR": str(self._directory), **environment},
            )

    def read_output_tail(self) -> str:
        with suppress(OSError):
            return "\n".join((self._directory / "output").read_text(errors="replace").splitlines()[-40:])
        return ""

    def kill(self) -> None:
        if self._guard.returncode is not None:
            return  # The group id may have been reused.
        with suppress(ProcessLookupError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._process.wait()
        self._guard.communicate()
        with suppress(ChildProcessError):  # As PID 1 of a container, this process must reap the orphans.
            while True:
                os.waitpid(-self._guard.pid, 0)
        shutil.rmtree(self._directory, ignore_errors=True)
