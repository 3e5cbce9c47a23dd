"""One index of a sweep's Job: starts a slot's runs, controls them, and deletes their workloads when they have ended.

The Job's `parallelism` is the queue. The workloads are owned by this pod, so Kubernetes also deletes them when the Job
is suspended or deleted.
"""

import logging
import random
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from foxfleet.cluster.autoscaler import Autoscaler
from foxfleet.cluster.client import Manifest, NamespaceClient
from foxfleet.cluster.controller import POLL_INTERVAL_SECONDS, Controller, log_errors
from foxfleet.cluster.names import RUN_LABEL, SERVICE_LABEL, SERVICES, SLOT_LABEL
from foxfleet.cluster.provision import encode_secret_data
from foxfleet.cluster.runs import SweepRunClient, find_current_plan, list_claim_users
from foxfleet.cluster.shared_pod import merge_workloads
from foxfleet.cluster.status import WAITING_FOR_PODS, get_pod_error
from foxfleet.cluster.workloads import (
    LEARNER_PORT,
    build_learner_service,
    build_metadata,
    build_network_policy,
    build_run_claim,
    build_workloads,
)
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.rpc.certificates import create_credentials
from foxfleet_core.rpc.status_client import StatusClient
from foxfleet_core.rpc.transport import Credentials
from foxfleet_proto.v1.learner_pb2 import Status

log = logging.getLogger(__name__)

MAX_RESTARTS_WITHOUT_PROGRESS = 3
# Randomized, so that of two slots that each hold part of the quota, one releases its part first.
_ADMISSION_TIMEOUT_SECONDS = (120, 300)


class SlotInterruptedError(FoxfleetError):
    """The slot's runs have not ended. The pod must fail, so that the Job repeats its index."""


class SlotController:
    """Controls the runs labelled `slot`. `owner` is the owner reference to this pod."""

    def __init__(self, namespace: NamespaceClient, slot: str, *, owner: Manifest, shares_pod: bool) -> None:
        self._namespace, self._selector = namespace, f"{SLOT_LABEL}={slot}"
        self._owner, self._shares_pod = owner, shares_pod
        runs = (SweepRunClient(namespace, item) for item in namespace.list_objects("ConfigMap", self._selector))
        self._runs = sorted(runs, key=lambda run: run.position)
        self.pending_runs = [run for run in self._runs if run.final_state != Status.FINISHED]

    def train_runs(self, *, window_seconds: float, stop: threading.Event) -> None:
        """Return when each run has finished or failed, or a newer plan has superseded this one."""
        if not self._runs or self.is_superseded():
            return
        has_ended = True
        try:
            # A previous pod for this index may have left workloads, and a superseded Job may still be stopping its own.
            self.delete_workloads()
            _wait_until(self._are_runs_unused, stop)
            if self.pending_runs:
                with tempfile.TemporaryDirectory() as directory:
                    credentials = self.create_workloads(Path(directory))
                    has_ended = self._poll_runs(credentials, window_seconds, stop)
        finally:
            self.delete_workloads()
        if has_ended:
            self.delete_shard_claims()
        # The next index must not start while these pods count against the quota.
        _wait_until(lambda: not self._runs[0].list_pods(), stop)

    def is_superseded(self) -> bool:
        return find_current_plan(self._runs[0]) != self._runs[0].plan

    def create_workloads(self, credentials_directory: Path) -> list[Credentials]:
        """Start the pending runs. Return each one's new credentials, which are written in `credentials_directory`."""
        runs, namespace = self.pending_runs, self._namespace
        templates = {service: runs[0].get_template(service) for service in SERVICES}
        # Shards that `cluster scale` added before an interruption still have their volumes.
        workloads = [build_workloads(run, templates, min_shards=len(self._list_shard_claims(run))) for run in runs]
        claims = [build_run_claim(run, templates) for run in runs]
        objects, credentials = [build_network_policy(runs)], []
        for index, run in enumerate(runs):
            log.info("starting %s", run.name)
            env_steps = run.report.status.env_steps if run.report else 0
            run.write_status(Status(env_steps=env_steps, total_steps=run.config.steps, waiting_for=WAITING_FOR_PODS))
            create_credentials(path := credentials_directory / run.id)
            credentials.append(Credentials(path))
            data = encode_secret_data({file.name: file.read_bytes() for file in path.iterdir()})
            objects.append(build_learner_service(run, LEARNER_PORT + index))
            objects.append({"kind": "Secret", "metadata": build_metadata(run, run.id), "data": data})
        if self._shares_pod:
            stateful_set, shard_claims = merge_workloads(runs, workloads)
            objects.append(stateful_set)
            claims += shard_claims
        else:
            objects += workloads[0].values()
        existing = {claim["metadata"]["name"] for claim in namespace.list_objects("PersistentVolumeClaim", RUN_LABEL)}
        for claim in claims:
            if claim["metadata"]["name"] not in existing:
                namespace.create_object(claim)
        for manifest in objects:
            manifest["metadata"]["ownerReferences"] = [self._owner]
            namespace.create_object(manifest)
        return credentials

    def delete_workloads(self) -> None:
        """Delete this slot's objects, except its volumes. A run's Service is last: it marks the run as in use."""
        namespace = self._namespace
        for kind in ("Deployment", "StatefulSet", "NetworkPolicy"):
            for item in namespace.list_objects(kind, self._selector):
                namespace.delete_object(kind, item["metadata"]["name"])
        # The controller cannot list Secrets. Each has its Service's name.
        for service in namespace.list_objects("Service", self._selector):
            for kind in ("Secret", "Service"):
                namespace.delete_object(kind, service["metadata"]["name"])

    def delete_shard_claims(self) -> None:
        for run in self._runs:
            for claim in self._list_shard_claims(run):
                self._namespace.delete_object("PersistentVolumeClaim", claim["metadata"]["name"])

    def _list_shard_claims(self, run: SweepRunClient) -> list[Manifest]:
        return self._namespace.list_objects("PersistentVolumeClaim", f"{RUN_LABEL}={run.id},{SERVICE_LABEL}=replay")

    def _are_runs_unused(self) -> bool:
        services = {service["metadata"]["name"] for service in self._namespace.list_objects("Service", SLOT_LABEL)}
        claim_names = {run.claim_name for run in self._runs}
        return not (services & {run.id for run in self._runs} or list_claim_users(self._namespace, claim_names))

    def _poll_runs(self, credentials: Sequence[Credentials], window_seconds: float, stop: threading.Event) -> bool:
        """Return True when the pending runs have ended, or False when this plan is superseded."""
        runs, crash_detector = self.pending_runs, CrashLoopDetector()
        controllers = [Controller(run, None if self._shares_pod else Autoscaler(window_seconds)) for run in runs]
        admission_timeout, admitted_at = random.uniform(*_ADMISSION_TIMEOUT_SECONDS), time.monotonic()
        with ExitStack() as stack:
            clients = [
                stack.enter_context(closing(StatusClient(f"{run.id}:{LEARNER_PORT}", run_credentials)))
                for run, run_credentials in zip(runs, credentials, strict=True)
            ]
            while not stop.wait(POLL_INTERVAL_SECONDS):
                statuses = [client.get_status(timeout=POLL_INTERVAL_SECONDS) for client in clients]
                now, is_rejected = time.monotonic(), False
                with log_errors():
                    if self.is_superseded():
                        log.info("a newer plan has superseded this Job")
                        return False
                    # A list, so that each controller is called.
                    are_ended = [
                        item.reconcile(status, now) for item, status in zip(controllers, statuses, strict=True)
                    ]
                    if all(are_ended):
                        return True
                    env_steps = sum(status.env_steps for status in statuses if status)
                    if error := crash_detector.find_error(runs[0].list_pods(), env_steps):
                        self.record_failure(error)
                        return True
                    is_rejected = any(map(_has_no_pods, runs[0].find_workloads().values()))
                if not is_rejected:
                    admitted_at = now
                elif now - admitted_at > admission_timeout:
                    raise SlotInterruptedError("Kubernetes rejects a service's pods; releasing the others to retry")
        raise SlotInterruptedError("stopped before the runs ended")

    def record_failure(self, error: str) -> None:
        """Mark the pending runs that have not ended as failed with `error`."""
        log.error("%s", error)
        for run in self.pending_runs:
            if (report := run.read_status()) and report.status.state == Status.RUNNING:
                report.status.state, report.status.failure, report.status.waiting_for = Status.FAILED, error, ""
                run.write_status(report.status)


class CrashLoopDetector:
    """Detects a container that keeps restarting while its runs make no progress, and so would hold a slot forever."""

    def __init__(self) -> None:
        self._max_env_steps = 0
        self._restarts_at_progress: dict[str, int] = {}

    def find_error(self, pods: Sequence[Manifest], env_steps: int) -> str:
        """Return the error of one of `pods` that is in a crash loop, or an empty string."""
        restarts = {
            pod["metadata"]["uid"]: max(
                (container["restartCount"] for container in pod["status"].get("containerStatuses", [])), default=0
            )
            for pod in pods
        }
        if env_steps > self._max_env_steps:
            self._max_env_steps, self._restarts_at_progress = env_steps, restarts
        for pod in pods:
            uid = pod["metadata"]["uid"]
            restart_count = restarts[uid] - self._restarts_at_progress.get(uid, 0)
            if restart_count >= MAX_RESTARTS_WITHOUT_PROGRESS and (error := get_pod_error(pod)):
                return f"{pod['metadata']['name']} restarted {restart_count} times without progress: {error}"
        return ""


def _has_no_pods(workload: Manifest) -> bool:
    return bool(workload["spec"]["replicas"]) and not workload.get("status", {}).get("replicas")


def _wait_until(condition: Callable[[], bool], stop: threading.Event) -> None:
    while not condition():
        if stop.wait(POLL_INTERVAL_SECONDS):
            raise SlotInterruptedError("stopped while waiting for pods to exit")
