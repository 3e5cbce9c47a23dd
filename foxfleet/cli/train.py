"""`foxfleet train`."""

from pathlib import Path
from typing import Annotated

import typer

from foxfleet.cli.options import Assignments, ConfigFile, load_user_settings
from foxfleet.cli.trained_options import TrustCode


def train_run(
    config: ConfigFile = None,
    env: Annotated[str | None, typer.Option(help="The task; see `foxfleet envs`. [default: switch4]")] = None,
    algorithm: Annotated[
        str | None, typer.Option(help="q-learning (default), iql, ippo, mappo or python:MODULE:CLASS.")
    ] = None,
    mixer: Annotated[str | None, typer.Option(help="vdn, qmix (default), qplex, qpair or qscan.")] = None,
    explore: Annotated[str | None, typer.Option(help="fox (default), none, joint-count or individual-count.")] = None,
    preset: Annotated[str | None, typer.Option(help="tuned (default), or paper for the published settings.")] = None,
    steps: Annotated[str | None, typer.Option(metavar="N", help="Environment steps, such as 2e6.")] = None,
    actors: Annotated[str | None, typer.Option(metavar="N", help="Actor processes.")] = None,
    shards: Annotated[str | None, typer.Option(metavar="N", help="Replay processes.")] = None,
    seed: Annotated[str | None, typer.Option(metavar="N", help="The run's seed. [default: 0]")] = None,
    out: Annotated[Path | None, typer.Option(help="A new run directory. [default: one under runs/]")] = None,
    resume: Annotated[Path | None, typer.Option(help="Resume the run in this directory.")] = None,
    init_from: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Start from the weights of this run or checkpoint.")
    ] = None,
    foreground: Annotated[
        str | None, typer.Option(metavar="learner|actor", help="Give it this terminal, for print and breakpoint().")
    ] = None,
    deterministic: Annotated[bool, typer.Option("--deterministic", help="Bitwise reproducible, and slower.")] = False,
    trust_code: TrustCode = False,
    assignments: Assignments = None,
) -> None:
    """Train on this machine: start a learner, replay shards and actors, and show their progress."""
    from foxfleet.launch import local, run_directories
    from foxfleet.launch.display import display_run_progress, print_summary
    from foxfleet_core.errors import FoxfleetError
    from foxfleet_core.run_directory import require_trusted_config_file

    flags = {"env": env, "mixer": mixer, "explore": explore, "preset": preset, "steps": steps, "seed": seed}
    settings = load_user_settings(config, assignments, algorithm=algorithm, actors=actors, shards=shards, **flags)
    if deterministic:
        settings["deterministic"] = True
    if init_from:
        settings["init_from"] = str(init_from)
    local.validate_foreground(foreground)
    if resume and init_from:
        raise FoxfleetError("--init-from starts a new run and cannot be combined with --resume")
    if resume and out:
        raise FoxfleetError("--resume continues a run in its own directory and cannot be combined with --out")
    if config and not trust_code:
        require_trusted_config_file(config, settings)
    run_context = (
        run_directories.resume_run(resume, settings, trust_code=trust_code)
        if resume
        else run_directories.create_run(out, settings, trust_code=trust_code)
    )
    with run_context as run_directory, display_run_progress(run_directory, shows_status=not foreground) as on_status:
        finished = local.train_locally(run_directory, on_status, foreground=foreground)
    print_summary(run_directory, finished=finished)
    if not finished:
        raise typer.Exit(130)
