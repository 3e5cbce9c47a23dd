"""Installers for the simulators that pip alone cannot set up. Each module has `install` and `diagnose`."""

from typing import NamedTuple


class Finding(NamedTuple):
    """One line of `foxfleet doctor`."""

    subject: str
    ok: bool
    detail: str
    """The installed version and location, or the command that installs it."""
