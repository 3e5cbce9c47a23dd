"""The `foxfleet` command."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from foxfleet.cli import (
    bench,
    chaos,
    check_env,
    cluster,
    coverage,
    dataset,
    environments,
    evaluate,
    export,
    import_pymarl,
    install_smac,
    report,
    services,
    sweep,
    train,
    watch,
)
from foxfleet_core.errors import USER_ERROR_STATUS, describe_user_error

app = typer.Typer(
    help="A distributed trainer for cooperative multi-agent reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
installers = typer.Typer(help="Install a simulator.", no_args_is_help=True)
installers.command("grf")(environments.install_grf)
installers.command("smac")(install_smac.install_smac)
installers.command("smacv2")(install_smac.install_smacv2)

app.command("train")(train.train_run)
app.command("sweep")(sweep.run_sweep)
app.command("report")(report.report_runs)
app.command("eval")(evaluate.evaluate_run)
app.command("watch")(watch.watch_run)
app.command("export")(export.export_policy)
app.command("dataset")(dataset.export_dataset)
app.command()(import_pymarl.import_pymarl)
app.command("coverage")(coverage.measure_coverage)
app.command("chaos")(chaos.run_chaos_campaign)
app.command("envs")(environments.list_envs)
app.command()(check_env.check_env)
app.command("doctor")(environments.diagnose_installation)
app.add_typer(installers, name="install")
app.add_typer(bench.app, name="bench")
app.add_typer(cluster.app, name="cluster")
app.command("actor")(services.run_actor)
app.command("replay")(services.run_replay)
app.command("learner")(services.run_learner)
app.command("credentials")(services.generate_credentials)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"foxfleet {version('foxfleet')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="foxfleet")
    except Exception as error:
        if (message := describe_user_error(error)) is None:
            raise
        with suppress(OSError):  # A service's log may be on a full disk.
            print(f"error: {message}", file=sys.stderr)
        sys.exit(USER_ERROR_STATUS)
