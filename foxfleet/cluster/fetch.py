"""Copying a run directory from its volume through a temporary reader pod, so the learner need not be running."""

import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from foxfleet.cluster.archive import ChunkReader, extract_archive
from foxfleet.cluster.client import Manifest, NamespaceClient, NotFoundError
from foxfleet.cluster.names import SERVICE_LABEL
from foxfleet.cluster.runs import RunClient, list_claim_users
from foxfleet.cluster.status import get_pod_error
from foxfleet.cluster.workloads import get_main_container, get_pod_spec
from foxfleet_core.errors import FoxfleetError

_MOUNT_PATH, _RUN_DIRECTORY = "/data", "/data/run"
_START_TIMEOUT_SECONDS = 300
# The reader pod exits after this time if the client is killed before deleting it.
_LIFETIME_SECONDS = 3600
_READER_RESOURCES = {"requests": {"cpu": "20m", "memory": "128Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}}


def fetch_run(run: RunClient, output_directory: Path) -> None:
    """Copy `run` to `output_directory`, which must not exist and is created atomically."""
    if output_directory.exists() or output_directory.is_symlink():
        raise FoxfleetError(f"{output_directory} already exists and is never overwritten; choose another directory")
    # As the first consumer of an unbound claim, the reader pod could bind it to a node on which no learner fits.
    if not is_volume_bound(run):
        raise FoxfleetError(f"{run} has not started: its volume {run.claim_name} is not bound")
    try:
        with _start_reader_pod(run) as pod:
            output_directory.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".fetching-", dir=output_directory.parent) as temporary_directory:
                _download_run(run.namespace, pod, Path(temporary_directory, "run"))
                Path(temporary_directory, "run").rename(output_directory)
    except OSError as error:
        raise FoxfleetError(f"cannot fetch into {output_directory}: {error.strerror or error}") from None


def is_volume_bound(run: RunClient) -> bool:
    with suppress(NotFoundError):
        return run.namespace.get_object("PersistentVolumeClaim", run.claim_name)["status"]["phase"] == "Bound"
    return False


def _download_run(namespace: NamespaceClient, pod: str, output_directory: Path) -> None:
    """Extract the archive from `pod` into `output_directory` as it arrives, with a progress bar on a terminal."""
    columns = (BarColumn(), DownloadColumn(binary_units=True), TransferSpeedColumn(), TimeRemainingColumn())
    console = Console(stderr=True)
    with (
        closing(namespace.stream_command(pod, ["foxfleet", "cluster", "pack", _RUN_DIRECTORY])) as chunks,
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        task = progress.add_task("fetch", total=None)
        archive = io.BufferedReader(ChunkReader(chunks))
        extract_archive(
            archive, output_directory, lambda completed, total: progress.update(task, completed=completed, total=total)
        )
        # The command's exit status follows the archive's padding.
        archive.read()


@contextmanager
def _start_reader_pod(run: RunClient) -> Iterator[str]:
    """Yield the name of a running reader pod for `run`, and delete the pod on exit."""
    name = run.namespace.create_object(_build_reader_manifest(run))["metadata"]["name"]
    try:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while (pod := run.namespace.get_object("Pod", name))["status"]["phase"] != "Running":
            if pod["status"]["phase"] != "Pending" or time.monotonic() > deadline:
                raise FoxfleetError(f"reader pod {name} did not start: {get_pod_error(pod)}")
            time.sleep(0.5)
        yield name
    finally:
        run.namespace.delete_object("Pod", name)


def _build_reader_manifest(run: RunClient) -> Manifest:
    """Return a pod with the replay image on the learner's node, with no credentials and a read-only volume."""
    learner, replay = get_pod_spec(run.get_template("learner")), get_pod_spec(run.get_template("replay"))
    inherited_keys = ("image", "imagePullPolicy", "securityContext")
    container = {key: value for key, value in get_main_container(replay).items() if key in inherited_keys} | {
        "name": "reader",
        "command": ["tini", "--", "sleep", str(_LIFETIME_SECONDS)],
        "resources": _READER_RESOURCES,
        "volumeMounts": [{"name": "data", "mountPath": _MOUNT_PATH, "readOnly": True}],
    }
    # A volume is attached to one node at a time.
    node_names = [pod["spec"].get("nodeName") for pod in list_claim_users(run.namespace, {run.claim_name})]
    return {
        "kind": "Pod",
        "metadata": {"generateName": "fetch-", "labels": {SERVICE_LABEL: "fetch"}},
        "spec": {
            "containers": [container],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": run.claim_name}}],
            "nodeName": node_names[0] if node_names else None,
            "tolerations": learner.get("tolerations"),
            "securityContext": learner["securityContext"],
            "imagePullSecrets": replay.get("imagePullSecrets"),
            "automountServiceAccountToken": False,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
        },
    }
