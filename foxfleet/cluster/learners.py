"""The main container of a shared pod: one learner process for each of its runs."""

import subprocess
import sys
import threading
from collections.abc import Sequence

_POLL_INTERVAL_SECONDS = 1


def supervise_learners(commands: Sequence[Sequence[str]], stop: threading.Event) -> int:
    """Run each of the foxfleet `commands` until one exits or `stop` is set. Return the container's exit status.

    The other learners then write their checkpoints and exit, and Kubernetes restarts the container.
    """
    processes = [subprocess.Popen([sys.executable, "-P", "-m", "foxfleet", *command]) for command in commands]
    while not stop.wait(_POLL_INTERVAL_SECONDS) and all(process.poll() is None for process in processes):
        pass
    for process in processes:
        process.terminate()
    statuses = [process.wait() for process in processes]
    # A shell's convention for a process that a signal killed.
    return max(status if status >= 0 else 128 - status for status in statuses)
