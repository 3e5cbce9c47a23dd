"""`foxfleet cluster`: runs on Kubernetes. The hidden commands are the entry points of the pods in deploy/."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foxfleet.cli.options import Json
from foxfleet.cli.services import CredentialsDirectory, LearnerAddress, initialize_service, load_credentials
from foxfleet_core.errors import FoxfleetError

if TYPE_CHECKING:
    from foxfleet.cluster.client import NamespaceClient
    from foxfleet.cluster.runs import SweepRunClient

app = typer.Typer(help="Inspect, scale and fetch runs on Kubernetes.", no_args_is_help=True)

NamespaceName = Annotated[str, typer.Argument(metavar="NAMESPACE", help="The namespace of a run, or of sweeps.")]
Kubeconfig = Annotated[Path | None, typer.Option(help="The kubeconfig file. Defaults to kubectl's.")]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context. Defaults to the current context.")]
Sweep = Annotated[str | None, typer.Option(help="Select one of the namespace's sweeps.")]
RunName = Annotated[str | None, typer.Option("--run", help="Select one run of a sweep, such as qmix/seed-0.")]
Window = Annotated[float, typer.Option(min=1, help="The autoscaler's measurement window, in seconds.")]
Config = Annotated[Path | None, typer.Option(envvar="FOXFLEET_CONFIG", help="The config that the pods must fit.")]


@app.command("status")
def show_status(
    name: NamespaceName,
    as_json: Json = False,
    sweep: Sweep = None,
    run: RunName = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the progress of a run or of sweeps, and their pods' errors."""
    from foxfleet.cluster.runs import RunClient
    from foxfleet.cluster.status import format_run_status, format_sweep_status, get_run_status, get_sweep_status

    namespace = _create_client(name, kubeconfig, context)
    if not (runs := _select_sweep_runs(namespace, sweep, run)):
        status = get_run_status(RunClient(namespace))
    elif run:
        status = {"namespace": name} | get_sweep_status(namespace, runs)["runs"][0]
    else:
        status = get_sweep_status(namespace, runs)
    format_status = format_sweep_status if "runs" in status else format_run_status
    print(json.dumps(status) if as_json else format_status(status))


@app.command("scale")
def scale_run(
    name: NamespaceName,
    actors: Annotated[str | None, typer.Option(metavar="N|MIN-MAX", help="A range enables the autoscaler.")] = None,
    shards: Annotated[int | None, typer.Option(min=1, max=64, help="Replay shards. They can only be added.")] = None,
    sweep: Sweep = None,
    run: RunName = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Change a run's actor or shard count."""
    from foxfleet.cluster.runs import RunClient
    from foxfleet.cluster.scaling import scale_run

    namespace = _create_client(name, kubeconfig, context)
    if (runs := _select_sweep_runs(namespace, sweep, run)) and not run:
        raise FoxfleetError(f"namespace {name} holds a sweep; choose a run with --run, such as {runs[0].name}")
    scale_run(runs[0] if runs else RunClient(namespace), actors=actors, shards=shards)
    show_status(name, sweep=sweep, run=run, kubeconfig=kubeconfig, context=context)


@app.command("fetch")
def fetch_runs(
    name: NamespaceName,
    output_directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The output directory. For a single run, it must not exist.")
    ],
    sweep: Sweep = None,
    run: RunName = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Copy a run or a whole sweep from the cluster, during or after training."""
    from foxfleet.cluster.fetch import fetch_run
    from foxfleet.cluster.fetch_sweep import fetch_sweep
    from foxfleet.cluster.runs import RunClient

    namespace = _create_client(name, kubeconfig, context)
    if (runs := _select_sweep_runs(namespace, sweep, run)) and not run:
        fetch_sweep(runs, output_directory)
        print(f"Compare the runs with: foxfleet report {shlex.quote(str(output_directory))}")
    else:
        fetch_run(runs[0] if runs else RunClient(namespace), output_directory)
        print(f"Fetched {run or name} into {output_directory}")


@app.command("control", hidden=True)
def run_controller(
    name: NamespaceName,
    learner: LearnerAddress,
    credentials: CredentialsDirectory = None,
    config: Config = None,
    window: Window = 60,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Record the run's status, autoscale its actors, and scale it to zero when it ends."""
    stop = initialize_service()
    from foxfleet.cluster.controller import run_controller
    from foxfleet.cluster.runs import RunClient

    run = RunClient(_create_client(name, kubeconfig))
    run_controller(
        run,
        learner=learner,
        credentials=load_credentials(credentials),
        config_path=config,
        window_seconds=window,
        stop=stop,
    )


@app.command("control-slot", hidden=True)
def run_slot_controller(
    name: NamespaceName,
    plan: Annotated[str, typer.Option()],
    index: Annotated[int, typer.Option(envvar="JOB_COMPLETION_INDEX")],
    pod_name: Annotated[str, typer.Option(envvar="POD_NAME")],
    pod_uid: Annotated[str, typer.Option(envvar="POD_UID")],
    shared_pod: bool = False,
    window: Window = 60,
) -> None:
    """Start the runs at one index of a sweep's Job, control them, and delete their workloads when they end."""
    stop = initialize_service()
    from foxfleet.cluster.names import format_slot
    from foxfleet.cluster.slot_controller import SlotController

    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod_name, "uid": pod_uid}
    controller = SlotController(
        _create_client(name, None), format_slot(plan, index), owner=owner, shares_pod=shared_pod
    )
    controller.train_runs(window_seconds=window, stop=stop)


@app.command("learners", hidden=True)
def run_learners(commands: Annotated[list[str], typer.Argument(help="Each learner's arguments, as JSON.")]) -> None:
    """Run the learners of a shared pod."""
    stop = initialize_service()
    from foxfleet.cluster.learners import supervise_learners

    raise typer.Exit(supervise_learners([json.loads(command) for command in commands], stop))


@app.command("provision", hidden=True)
def provision_secrets(name: NamespaceName, prefix: str = "", kubeconfig: Kubeconfig = None) -> None:
    """Generate the namespace's credentials and Grafana's password, unless they exist."""
    from foxfleet.cluster.provision import provision_secrets

    provision_secrets(_create_client(name, kubeconfig), prefix)


@app.command("probe", hidden=True)
def check_liveness(ports: list[int], credentials: Annotated[Path, typer.Option(envvar="FOXFLEET_CREDENTIALS")]) -> None:
    """Fail unless each service whose metrics are on one of these ports is alive."""
    from foxfleet.cluster.probe import check_liveness
    from foxfleet_core.rpc.transport import Credentials

    for port in ports:
        check_liveness(port, Credentials(credentials))


@app.command("pack", hidden=True)
def pack_run(run_directory: Path) -> None:
    """Write a run directory as a tar archive to standard output, for `fetch`."""
    from foxfleet.cluster.archive import write_archive

    write_archive(run_directory, sys.stdout.buffer)


def _select_sweep_runs(namespace: NamespaceClient, sweep: str | None, run: str | None) -> list[SweepRunClient]:
    from foxfleet.cluster.runs import list_sweep_runs

    return list_sweep_runs(namespace, sweep=sweep, name=run)


def _create_client(name: str, kubeconfig: Path | None, context: str | None = None) -> NamespaceClient:
    from foxfleet.cluster.client import NamespaceClient

    return NamespaceClient(name, kubeconfig, context)
