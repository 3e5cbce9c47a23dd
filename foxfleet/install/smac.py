"""Installation and diagnosis of oxwhirl/smac, oxwhirl/smacv2, StarCraft II and the maps."""

import importlib
import subprocess
import sys
from collections.abc import Callable

from foxfleet.install import Finding
from foxfleet.install.smac_game import install_game, install_maps
from foxfleet.install.smac_sources import CLIENT_DEPENDENCIES, GAME_URL, LICENCE_URL, PROTOCOL_PACKAGES
from foxfleet.install.smac_stubs import find_outdated_stubs, rewrite_stubs
from foxfleet_actor.envs.smac import installation
from foxfleet_actor.envs.smac.settings import MAPS, SMACV2_MAP, TITLES, ClientPackage
from foxfleet_core.errors import FoxfleetError

_REQUIRED_MAPS: dict[ClientPackage, tuple[str, ...]] = {"smac": MAPS, "smacv2": (SMACV2_MAP,)}


def install(
    package: ClientPackage,
    *,
    confirm_licence: Callable[[], bool],
    source: str,
    game_source: str = GAME_URL,
    maps_source: str | None = None,
    client_only: bool = False,
    log: Callable[[str], None] = print,
) -> None:
    """Install the missing components. `confirm_licence` is called only if the game or its maps must be fetched."""
    if package == "smac" and (error_message := installation.check_package_name_conflict()):
        raise FoxfleetError(error_message)
    needs_game = not client_only and installation.check_game()
    needs_maps = not client_only and installation.check_maps(_REQUIRED_MAPS[package])
    if needs_game and sys.platform != "linux":
        raise FoxfleetError("Blizzard's package is for Linux: install the game from Battle.net, then run this again")
    if (needs_game or needs_maps) and not confirm_licence():
        raise FoxfleetError(f"the game and its maps need Blizzard's licence ({LICENCE_URL}); pass --accept-licence")
    try:
        if _check_client_imports(package):
            log(f"Installing {TITLES[package]} from {source}")
            install_client(package, source)
        if needs_game:
            log(f"Installing StarCraft II from {game_source} into {installation.get_game_directory()}")
            install_game(game_source, installation.get_game_directory())
        if needs_maps:
            log(f"Installing the maps into {installation.get_maps_directory()}")
            # SMACv2's repository also has copies of SMAC's maps, which must not replace the installed ones.
            install_maps(
                maps_source or source, installation.get_maps_directory(), "*" if package == "smac" else SMACV2_MAP
            )
    except OSError as error:
        raise FoxfleetError(f"cannot install {TITLES[package]}: {error}") from None


def install_client(package: ClientPackage, source: str) -> None:
    _run_pip_install(*CLIENT_DEPENDENCIES)
    # Their declared dependencies would downgrade protobuf to 3.20, on which grpcio's stubs do not load.
    _run_pip_install("--no-deps", *PROTOCOL_PACKAGES, source)
    importlib.invalidate_caches()
    if stubs := installation.find_package_directory("s2clientprotocol"):
        rewrite_stubs(stubs)
    if error_message := _check_client_imports(package):
        raise FoxfleetError(f"after installing from {source}: {error_message}")


def diagnose(package: ClientPackage = "smac") -> list[Finding]:
    title, maps = TITLES[package], _REQUIRED_MAPS[package]
    map_summary = f"all {len(maps)}" if len(maps) > 1 else maps[0]
    checks = [
        (f"{title} client", _check_client_imports(package), f"in {installation.find_package_directory(package)}"),
        (
            "StarCraft II",
            installation.check_game(package),
            f"{installation.detect_game_version()} in {installation.get_game_directory()}",
        ),
        (
            f"{title} maps",
            installation.check_maps(maps, package),
            f"{map_summary} in {installation.get_maps_directory()}",
        ),
    ]
    return [
        Finding(subject, error_message is None, error_message or detail) for subject, error_message, detail in checks
    ]


def _check_client_imports(package: ClientPackage) -> str | None:
    if error_message := installation.check_client(package):
        return error_message
    hint = installation.format_install_hint(package)
    stubs = installation.find_package_directory("s2clientprotocol")
    if stubs and find_outdated_stubs(stubs):
        return f"s2clientprotocol's stubs are too old for this protobuf; {hint}"
    # In another process, because importing SMAC parses command-line flags.
    result = subprocess.run(
        [sys.executable, "-P", "-c", f"import {package}.env"], capture_output=True, text=True, check=False
    )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        return f"{TITLES[package]} does not import ({cause}); {hint}"
    return None


def _run_pip_install(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments]
    if subprocess.run(command, check=False).returncode:
        raise FoxfleetError(f"pip could not install {' '.join(arguments)}; see its output above")
