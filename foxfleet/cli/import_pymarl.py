"""`foxfleet import-pymarl`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from foxfleet.cli.trained_options import Force


def import_pymarl(
    algorithm: Annotated[Path, typer.Argument(metavar="ALG.yaml", help="A file in config/algs.")],
    environment: Annotated[Path, typer.Argument(metavar="ENV.yaml", help="A file in config/envs.")],
    defaults: Annotated[
        Path | None, typer.Option(help="[default: the default.yaml above ALG.yaml's directory]")
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--with", metavar="KEY=VALUE", help="Override a PyMARL key. May be repeated.")
    ] = None,
    env: Annotated[str | None, typer.Option(help="A foxfleet env that replaces the one in ENV.yaml.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write the config to this file instead of stdout.")] = None,
    force: Force = False,
) -> None:
    """Convert a config of PyMARL or one of its forks, and list the keys that could not be imported."""
    from foxfleet.outputs import write_output
    from foxfleet.pymarl.source import read_source_config
    from foxfleet.pymarl.translation import translate_config
    from foxfleet_core.config.yaml_io import format_yaml

    source = read_source_config(algorithm, environment, defaults_path=defaults, overrides=overrides or [])
    settings = translate_config(source, env_override=env)
    report = source.format_report()
    text = "".join(f"# {line}".rstrip() + "\n" for line in report.splitlines()) + format_yaml(settings)
    if out is None:
        print(text, end="")
        return
    write_output(out, text.encode(), overwrite=force)
    print(f"{report}\nTrain with: foxfleet train {shlex.quote(str(out))}")
