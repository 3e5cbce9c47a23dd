"""`foxfleet sweep`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foxfleet.cli.options import Assignments
from foxfleet.cluster.names import MAX_RUNS_PER_POD
from foxfleet_core.errors import FoxfleetError

if TYPE_CHECKING:
    from foxfleet.sweeps.plan import PlannedRun


def run_sweep(
    file: Annotated[Path, typer.Argument(metavar="SWEEP.yaml", help="Settings, with `seeds`, `grid` or `variants`.")],
    out: Annotated[Path | None, typer.Option(help="The output directory for the runs. [default: runs/SWEEP]")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Concurrent runs. [default: from the CPU count]")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs and their states without training.")
    ] = False,
    count: Annotated[bool, typer.Option("--count", help="Print the number of runs without training.")] = False,
    index: Annotated[
        int | None, typer.Option(min=0, help="Train only this run, counted from 0, as one job of an array.")
    ] = None,
    manifests: Annotated[Path | None, typer.Option(help="Write Kubernetes manifests here without training.")] = None,
    overlay: Annotated[
        Path | None,
        typer.Option(
            help="The kustomize directory that the manifests extend. "
            "[default: deploy/base, or deploy/overlays/study with --namespace]"
        ),
    ] = None,
    namespace: Annotated[str | None, typer.Option(help="Queue the manifests' runs in this existing namespace.")] = None,
    parallelism: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="Concurrent runs in --namespace. [default: one pod's]")
    ] = None,
    runs_per_pod: Annotated[
        int | None, typer.Option(min=1, max=MAX_RUNS_PER_POD, help="Runs that share one pod and GPU in --namespace.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Train every combination in a sweep file. Repeat the command to resume."""
    from foxfleet.sweeps.manifests import plan_cluster_runs, write_manifests
    from foxfleet.sweeps.overlay import read_overlay
    from foxfleet.sweeps.plan import plan_runs
    from foxfleet.sweeps.queue_manifests import QueueOptions, build_sweep_name, write_queue_manifests
    from foxfleet_core.config.loading import parse_assignments, read_settings

    if sum([count, index is not None, manifests is not None]) > 1:
        raise FoxfleetError("--count, --index and --manifests cannot be combined")
    if namespace is not None and not manifests:
        raise FoxfleetError("--namespace requires --manifests DIR")
    if (parallelism or runs_per_pod) and namespace is None:
        raise FoxfleetError("--parallelism and --runs-per-pod require --namespace; on this machine, use --jobs")
    settings, overrides = read_settings(file), parse_assignments(assignments or [])
    out = out or Path("runs", file.stem)
    if count:
        print(len(plan_runs(settings, overrides)))
    elif manifests:
        base_overlay = read_overlay(overlay or Path("deploy/base" if namespace is None else "deploy/overlays/study"))
        runs, directory = plan_cluster_runs(settings, overrides, base_overlay), shlex.quote(str(manifests))
        if dry_run:
            _print_run_states(runs, out)
        elif namespace is None:
            write_manifests(runs, manifests, overlay=base_overlay, runs_directory=out)
            print(f"Start all {len(runs)} runs with: kubectl apply -k {directory}")
            print(f"When they have finished, copy them to {out} with: sh {shlex.quote(str(manifests / 'fetch.sh'))}")
        else:
            options = QueueOptions(namespace, parallelism or runs_per_pod or 1, runs_per_pod)
            sweep = build_sweep_name(out.resolve().name)
            write_queue_manifests(runs, manifests, overlay=base_overlay, sweep=sweep, options=options)
            print(f"Queue the {len(runs)} runs, {options.parallelism} at a time, with: kubectl apply -k {directory}")
            print(f"Follow them with: foxfleet cluster status {namespace} --sweep {sweep}")
            print(f"Copy them with: foxfleet cluster fetch {namespace} {shlex.quote(str(out))} --sweep {sweep}")
    else:
        _train_sweep(plan_runs(settings, overrides), out, index=index, jobs=jobs, dry_run=dry_run)


def _train_sweep(
    runs: list[PlannedRun], output_directory: Path, *, index: int | None, jobs: int | None, dry_run: bool
) -> None:
    """Train `runs` on this machine, or only the one at `index`."""
    from foxfleet.sweeps.runner import train_runs, warn_of_plugin_changes
    from foxfleet.sweeps.stored_defaults import apply_stored_defaults
    from foxfleet_core.files import lock_directory

    if index is None:
        selected_runs = runs = apply_stored_defaults(runs, output_directory)
    elif index < len(runs):
        name, group = runs[index].name, runs[index].group
        runs = apply_stored_defaults([run for run in runs if run.group == group], output_directory)
        selected_runs = [run for run in runs if run.name == name]
    else:
        raise FoxfleetError(f"--index {index} is out of range: the sweep's indices are 0 to {len(runs) - 1}")
    try:
        if dry_run:
            _print_run_states(selected_runs, output_directory)
            return
        with lock_directory(output_directory if index is None else None, "sweep"):
            is_finished = train_runs(selected_runs, output_directory, jobs=jobs)
    finally:
        warn_of_plugin_changes(runs, output_directory)
    if not is_finished:
        print("Stopped. Repeat the command to resume.")
        raise typer.Exit(130)
    if index is None:
        command = f"foxfleet report {shlex.quote(str(output_directory))}"
        print(f"All {len(runs)} runs have finished. Compare them with: {command}")
    else:
        print(f"Run {index}, {selected_runs[0].name}, has finished.")


def _print_run_states(runs: list[PlannedRun], output_directory: Path) -> None:
    from foxfleet.sweeps.runner import get_run_state

    print(*(f"{get_run_state(run, output_directory):<8}  {run.name}" for run in runs), sep="\n")
