"""Measuring the CPU time of other processes."""

from collections.abc import Iterable

import psutil

from foxfleet.launch.processes import ServiceProcess

CLOCK_TICK_SECONDS = 0.01
"""The resolution of `get_cpu_seconds`."""


def get_cpu_seconds(services: Iterable[ServiceProcess]) -> float:
    """Return the user and system time of all of `services` so far."""
    return float(sum(sum(psutil.Process(service.process.pid).cpu_times()[:2]) for service in services))
