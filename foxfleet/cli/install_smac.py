"""`foxfleet install smac` and `foxfleet install smacv2`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from foxfleet.install.smac_sources import CLIENT_URL, GAME_URL, LICENCE_URL, SMACV2_CLIENT_URL

if TYPE_CHECKING:
    from foxfleet_actor.envs.smac.settings import ClientPackage

AcceptLicence = Annotated[
    bool, typer.Option("--accept-licence", "--accept-license", help=f"Accept Blizzard's licence, {LICENCE_URL}")
]
ClientOnly = Annotated[bool, typer.Option("--client-only", help="Install neither the game nor its maps.")]
Source = Annotated[str, typer.Option(help="The client's repository: a zip archive's URL or path, or a directory.")]
GameSource = Annotated[str, typer.Option(help="The URL or path of the game's Linux package.")]
MapsSource = Annotated[str | None, typer.Option(help="A zip archive or directory with the maps. By default --source.")]


def install_smac(
    accept_licence: AcceptLicence = False,
    client_only: ClientOnly = False,
    source: Source = CLIENT_URL,
    game_source: GameSource = GAME_URL,
    maps_source: MapsSource = None,
) -> None:
    """Install SMAC, and StarCraft II and its maps into $SC2PATH (by default ~/StarCraftII)."""
    _run_installer("smac", accept_licence, client_only, source, game_source, maps_source)


def install_smacv2(
    accept_licence: AcceptLicence = False,
    client_only: ClientOnly = False,
    source: Source = SMACV2_CLIENT_URL,
    game_source: GameSource = GAME_URL,
    maps_source: MapsSource = None,
) -> None:
    """Install SMACv2, and StarCraft II and its map into $SC2PATH (by default ~/StarCraftII)."""
    _run_installer("smacv2", accept_licence, client_only, source, game_source, maps_source)


def _run_installer(
    package: ClientPackage,
    accept_licence: bool,
    client_only: bool,
    source: str,
    game_source: str,
    maps_source: str | None,
) -> None:
    from foxfleet.install.smac import diagnose, install

    def confirm_licence() -> bool:
        question = (
            f"StarCraft II is under Blizzard's AI and Machine Learning License:\n{LICENCE_URL}\nDo you accept it?"
        )
        return accept_licence or (sys.stdin.isatty() and typer.confirm(question))

    install(
        package,
        confirm_licence=confirm_licence,
        source=source,
        game_source=game_source,
        maps_source=maps_source,
        client_only=client_only,
        log=typer.echo,
    )
    for finding in diagnose(package):
        typer.echo(f"{finding.subject}: {finding.detail}")
