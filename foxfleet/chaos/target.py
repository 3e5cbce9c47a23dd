"""A `foxfleet train` process and its services, as the target of fault injection."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress

import psutil

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.rpc.status_client import StatusClient
from foxfleet_core.run_directory import RunDirectory
from foxfleet_proto.v1 import learner_pb2 as pb

_TIMEOUT_SECONDS = 300


class ChaosTarget:
    def __init__(self, directory: RunDirectory, *, steps_per_fault: int) -> None:
        self.directory, self.log_path, self.steps_per_fault = directory, directory.path / "chaos.log", steps_per_fault
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "foxfleet", "train", f"--resume={self.directory.path}", "--trust-code"]
        with self.log_path.open("ab") as log:
            self.launcher = psutil.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)

    def list_services(self, role: str | None = None) -> list[psutil.Process]:
        services = []
        with suppress(psutil.NoSuchProcess):
            for child in self.launcher.children():
                with suppress(psutil.NoSuchProcess):
                    if role is None or role in child.cmdline():
                        services.append(child)
        return sorted(services, key=lambda child: child.pid)

    def get_status(self) -> pb.Status:
        """Return the learner's status, or an empty one if it does not answer."""
        for learner in self.list_services("learner"):
            with suppress(psutil.NoSuchProcess, StopIteration):
                address = next(argument for argument in learner.cmdline() if argument.startswith("unix:"))
                with closing(StatusClient(address, None)) as client:
                    return client.get_status() or pb.Status()
        return pb.Status()

    def wait_until(self, condition: Callable[[pb.Status], bool]) -> bool:
        """Wait for `condition`. Return False if the run finishes first; raise if it fails or makes no progress."""
        max_env_steps, progress_time = 0, time.monotonic()
        while not condition(status := self.get_status()):
            if self.launcher.poll() == 0:
                return False
            if status.env_steps > max_env_steps:
                max_env_steps, progress_time = status.env_steps, time.monotonic()
            if self.launcher.poll() is not None or time.monotonic() - progress_time > _TIMEOUT_SECONDS:
                raise FoxfleetError(
                    f"the run {'has stopped' if self.launcher.poll() else 'hangs'}; see {self.log_path}"
                )
            time.sleep(0.02)
        return True

    def stop(self, signal_number: int) -> None:
        """Send `signal_number` to the launcher, and wait until every process of the run has exited."""
        processes = [self.launcher, *self.list_services()]
        with suppress(psutil.NoSuchProcess):
            self.launcher.send_signal(signal_number)
        wait_for_exit(processes)
        self.launcher.wait()


def wait_for_exit(processes: list[psutil.Process]) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    raise FoxfleetError(f"process {process.pid} did not exit: {' '.join(process.cmdline())}")
                time.sleep(0.02)
