"""The faults that a campaign injects, by name."""

import signal
import time
from collections.abc import Callable
from functools import partial
from random import Random

from foxfleet.chaos.target import ChaosTarget, wait_for_exit

Fault = Callable[[ChaosTarget, Random], None]

# Longer than gRPC's keepalive, so that peers disconnect from the suspended service, as in a network partition.
_PARTITION_SECONDS = 35
_PARTITION_PROBABILITY = 0.1


def _signal_service(role: str, signal_number: int, target: ChaosTarget, random: Random) -> None:
    service = random.choice(target.list_services(role))
    service.send_signal(signal_number)
    wait_for_exit([service])


def _suspend_service(role: str, target: ChaosTarget, random: Random) -> None:
    service = random.choice(target.list_services(role))
    seconds = _PARTITION_SECONDS if random.random() < _PARTITION_PROBABILITY else random.uniform(0.1, 1.5)
    deadline, last_step = time.monotonic() + seconds, target.get_status().env_steps + target.steps_per_fault
    service.suspend()
    try:
        # A run that continues without the service would otherwise consume the steps reserved for later faults.
        target.wait_until(lambda status: time.monotonic() > deadline or status.env_steps > last_step)
    finally:
        service.resume()


def _restart_launcher(signal_number: int, target: ChaosTarget, random: Random) -> None:
    target.stop(signal_number)
    target.start()


def _corrupt_checkpoint(target: ChaosTarget, random: Random) -> None:
    """Flip a bit in the newest of several checkpoints, and kill the learner before it writes another."""
    (learner,) = target.list_services("learner")
    learner.suspend()
    *earlier, newest = target.directory.list_checkpoints()
    if earlier:
        data = bytearray(newest.read_bytes())
        data[random.randrange(len(data))] ^= 1
        newest.write_bytes(data)
    learner.kill()
    wait_for_exit([learner])


_ROLES = ("actor", "replay", "learner")

LOSSLESS: dict[str, Fault] = {
    **{f"SIGTERM {role}": partial(_signal_service, role, signal.SIGTERM) for role in _ROLES},
    **{f"freeze {role}": partial(_suspend_service, role) for role in _ROLES},
    "SIGTERM launcher": partial(_restart_launcher, signal.SIGTERM),
    "kill -9 learner": partial(_signal_service, "learner", signal.SIGKILL),
}
"""Faults that must lose no completed episode."""

LOSSY: dict[str, Fault] = {
    **{f"kill -9 {role}": partial(_signal_service, role, signal.SIGKILL) for role in _ROLES},
    "kill -9 launcher": partial(_restart_launcher, signal.SIGKILL),
    "damage checkpoint": _corrupt_checkpoint,
}
