"""`foxfleet actor`, `replay` and `learner`: one service, as a pod runs it; and `foxfleet credentials`."""

import atexit
import faulthandler
import logging
import os
import shutil
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foxfleet.cli.options import Assignments, ConfigFile, load_user_settings
from foxfleet.cli.trained_options import TrustCode
from foxfleet.launch import LAUNCHER_PIPE

if TYPE_CHECKING:
    from foxfleet_core.rpc.transport import Credentials

DEFAULT_LEARNER = "127.0.0.1:7600"
EPHEMERAL_ADDRESS = "127.0.0.1:0"
_ORPHAN_GRACE_SECONDS = 60

LearnerAddress = Annotated[str, typer.Option("--learner", envvar="FOXFLEET_LEARNER", help="The learner's address.")]
Listen = Annotated[str, typer.Option(help="HOST:PORT or unix:PATH. A non-loopback address requires --credentials.")]
Metrics = Annotated[str, typer.Option(help="HOST:PORT for Prometheus's /metrics. Port 0 selects a free port.")]
CredentialsDirectory = Annotated[
    Path | None, typer.Option("--credentials", envvar="FOXFLEET_CREDENTIALS", help="From `foxfleet credentials`.")
]
LauncherSockets = Annotated[Path | None, typer.Option(hidden=True)]


def run_actor(
    learner: LearnerAddress = DEFAULT_LEARNER,
    metrics: Metrics = EPHEMERAL_ADDRESS,
    credentials: CredentialsDirectory = None,
    watchdog: Annotated[bool, typer.Option(help="Exit if an env blocks for actor.stall_seconds.")] = True,
    launcher_sockets: LauncherSockets = None,
) -> None:
    """Run one actor. It receives its config and jobs from the learner."""
    stop = initialize_service(launcher_sockets)
    from foxfleet_actor.service import serve

    serve(
        learner=learner,
        metrics_address=metrics,
        credentials=load_credentials(credentials),
        stop=stop,
        uses_watchdog=watchdog,
    )


def run_replay(
    learner: LearnerAddress = DEFAULT_LEARNER,
    listen: Listen = EPHEMERAL_ADDRESS,
    advertise: Annotated[str | None, typer.Option(help="The address for actors. [default: --listen]")] = None,
    snapshot_directory: Annotated[
        Path | None, typer.Option("--folder", help="The directory for writing and restoring snapshots.")
    ] = None,
    metrics: Metrics = EPHEMERAL_ADDRESS,
    credentials: CredentialsDirectory = None,
    launcher_sockets: LauncherSockets = None,
) -> None:
    """Run one replay shard."""
    stop = initialize_service(launcher_sockets)
    from foxfleet_replay.service import serve

    serve(
        learner=learner,
        listen=listen,
        advertise=advertise,
        directory=snapshot_directory,
        metrics_address=metrics,
        credentials=load_credentials(credentials),
        stop=stop,
    )


def run_learner(
    out: Annotated[Path, typer.Option(help="The run directory. An existing run in it is resumed.")],
    config: ConfigFile = None,
    assignments: Assignments = None,
    listen: Listen = DEFAULT_LEARNER,
    metrics: Metrics = EPHEMERAL_ADDRESS,
    credentials: CredentialsDirectory = None,
    spare_cores: Annotated[int, typer.Option(min=0, help="CPU cores reserved for other processes.")] = 0,
    stay: Annotated[bool, typer.Option("--stay", help="Keep serving the status after the run ends.")] = False,
    trust_code: TrustCode = False,
    launcher_sockets: LauncherSockets = None,
) -> None:
    """Run the learner, which owns the run's config and directory."""
    stop = initialize_service(launcher_sockets)
    from foxfleet_core.run_directory import RunDirectory
    from foxfleet_learner.service import serve

    directory = RunDirectory(out)
    serve(
        directory.resolve_config(load_user_settings(config, assignments), trust_code=trust_code),
        directory,
        listen=listen,
        metrics_address=metrics,
        credentials=load_credentials(credentials),
        spare_cores=spare_cores,
        stay=stay,
        stop=stop,
    )


def generate_credentials(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new output directory.")],
) -> None:
    """Generate the mutual TLS credentials for services on different machines."""
    from foxfleet_core.rpc.certificates import create_credentials

    create_credentials(directory)
    print(f"Copy {directory} to each machine over a secure channel, and pass it to every service as --credentials.")


def load_credentials(directory: Path | None) -> Credentials | None:
    from foxfleet_core.rpc.transport import Credentials

    return Credentials(directory) if directory else None


def initialize_service(launcher_sockets: Path | None = None) -> threading.Event:
    """Set up logging, and return an event that SIGTERM or SIGINT sets. SIGUSR1 logs every thread's stack.

    A launcher passes its socket directory as `launcher_sockets`, and the launcher's exit then sets the event too.
    """
    faulthandler.register(signal.SIGUSR1)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for package in ("foxfleet", "foxfleet_core", "foxfleet_actor", "foxfleet_replay", "foxfleet_learner"):
        logging.getLogger(package).setLevel(logging.INFO)
    stop = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        # Set from another thread: the signal may arrive while the main thread holds the event's lock.
        signal.signal(signal_number, lambda *_: threading.Thread(target=stop.set).start())
    if launcher_sockets:
        threading.Thread(target=_stop_with_launcher, args=(stop, launcher_sockets), daemon=True).start()
    return stop


def _stop_with_launcher(stop: threading.Event, socket_directory: Path) -> None:
    """Set `stop` at the end of the launcher's pipe, which occurs when the launcher exits for any reason."""
    os.read(int(os.environ[LAUNCHER_PIPE]), 1)
    atexit.register(shutil.rmtree, socket_directory, ignore_errors=True)
    stop.set()
    threading.Event().wait(_ORPHAN_GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)
