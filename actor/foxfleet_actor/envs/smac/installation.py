"""Detection of SMAC, SMACv2 and StarCraft II, without importing or launching them.

Each check returns an error message, or None if the check passes.
"""

import os
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from foxfleet_actor.envs.smac.settings import TITLES, ClientPackage

RELEASE_NAMES = {69232: "4.6.2", 75689: "4.10"}
"""The builds on which results are published."""


def format_install_hint(package: ClientPackage) -> str:
    return f"run `foxfleet install {package}`"


def get_game_directory() -> Path:
    """Return the directory in which pysc2 looks for the game."""
    default = "/Applications/StarCraft II" if sys.platform == "darwin" else "~/StarCraftII"
    return Path(os.environ.get("SC2PATH", default)).expanduser()


def get_maps_directory() -> Path:
    return get_game_directory() / "Maps" / "SMAC_Maps"


def find_package_directory(name: str) -> Path | None:
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def detect_game_version() -> str | None:
    """Return the version of the newest installed build, which pysc2 launches, or None if there is none."""
    build_numbers = [directory.name.removeprefix("Base") for directory in get_game_directory().glob("Versions/Base*")]
    build = max((int(number) for number in build_numbers if number.isdecimal()), default=None)
    if build is None:
        return None
    return (
        f"StarCraft II {RELEASE_NAMES[build]} (build {build})"
        if build in RELEASE_NAMES
        else f"StarCraft II build {build}"
    )


def check_package_name_conflict() -> str | None:
    directory = find_package_directory("smac")
    if directory is None or (directory / "env" / "starcraft2").is_dir():
        return None
    return (
        f"the package called smac in {directory.parent} is not the StarCraft one (PyPI's smac is a hyperparameter "
        f"tuner); run `pip uninstall smac`, then `foxfleet install smac`"
    )


def check_client(package: ClientPackage = "smac") -> str | None:
    if find_package_directory(package) is None:
        return f"{TITLES[package]} is not installed; {format_install_hint(package)}"
    return check_package_name_conflict() if package == "smac" else None


def check_game(package: ClientPackage = "smac") -> str | None:
    if detect_game_version() is not None:
        return None
    hint = format_install_hint(package)
    if "SC2PATH" in os.environ:
        return f"SC2PATH is {get_game_directory()}, which has no Versions/Base* directory; correct it, or {hint}"
    return f"SC2PATH is not set and StarCraft II is not in {get_game_directory()}; set it, or {hint}"


def check_maps(names: Iterable[str], package: ClientPackage = "smac") -> str | None:
    missing = [name for name in names if not (get_maps_directory() / f"{name}.SC2Map").is_file()]
    if not missing:
        return None
    summary = ", ".join(missing[:3]) + (f" and {len(missing) - 3} more" if len(missing) > 3 else "")
    return f"{get_maps_directory()} lacks the map {summary}; {format_install_hint(package)}"
