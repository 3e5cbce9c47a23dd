"""A client for one run's objects, in a namespace of its own or in a sweep's shared namespace."""

import hashlib
import time
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from google.protobuf import json_format

from foxfleet.cluster.autoscaler import ReplicaBounds
from foxfleet.cluster.client import Manifest, NamespaceClient, NotFoundError
from foxfleet.cluster.names import (
    AUTOSCALE_ANNOTATION,
    PLAN_LABEL,
    SERVICES,
    SLOT_LABEL,
    SWEEP_LABEL,
    WORKLOAD_KINDS,
    Service,
    format_template_name,
)
from foxfleet_core.config.loading import resolve_config
from foxfleet_core.config.schema import Config
from foxfleet_core.config.yaml_io import parse_yaml
from foxfleet_core.errors import FoxfleetError, format_suggestion
from foxfleet_proto.v1.learner_pb2 import Status


class StatusReport(NamedTuple):
    """The learner's most recent status, as stored by the controller at the Unix time `timestamp`."""

    status: Status
    timestamp: float


class RunClient:
    """The only run in `namespace`, whose objects have the names in deploy/base."""

    _status_name = "status"

    def __init__(self, namespace: NamespaceClient) -> None:
        self.namespace = namespace

    def __str__(self) -> str:
        return f"the run in {self.namespace.name}"

    @cached_property
    def claim_name(self) -> str:
        """The claim that holds the run directory. An overlay may have replaced the one in deploy/base."""
        volumes = self.get_workload("learner")["spec"]["template"]["spec"]["volumes"]
        return next(volume["persistentVolumeClaim"]["claimName"] for volume in volumes if volume["name"] == "data")

    def get_workload_name(self, service: Service) -> str:
        return service

    def get_workload(self, service: Service) -> Manifest:
        return self.namespace.get_object(WORKLOAD_KINDS[service], self.get_workload_name(service))

    def get_template(self, service: Service) -> Manifest:
        """Return a workload that defines the pods of `service`, and exists even if the run has ended."""
        return self.get_workload(service)

    def find_workloads(self) -> dict[Service, Manifest]:
        return {service: self.get_workload(service) for service in SERVICES}

    def get_replicas(self, service: Service) -> int:
        return self.get_workload(service)["spec"]["replicas"]

    def set_replicas(self, service: Service, replicas: int) -> None:
        name = f"{self.get_workload_name(service)}/scale"
        self.namespace.patch_object(WORKLOAD_KINDS[service], name, {"spec": {"replicas": replicas}})

    def get_bounds(self) -> ReplicaBounds | None:
        return parse_bounds(self.get_workload("actor"))

    def set_bounds(self, bounds: ReplicaBounds | None) -> None:
        patch = {"metadata": {"annotations": {AUTOSCALE_ANNOTATION: str(bounds or "")}}}
        self.namespace.patch_object("Deployment", self.get_workload_name("actor"), patch)

    def list_pods(self) -> list[Manifest]:
        return self.namespace.list_objects("Pod", "app.kubernetes.io/name=foxfleet")

    def read_status(self) -> StatusReport | None:
        return _parse_report(self.namespace.get_object("ConfigMap", self._status_name))

    def write_status(self, status: Status) -> None:
        self.namespace.patch_object("ConfigMap", self._status_name, {"data": self._encode_status(status)})

    def _encode_status(self, status: Status) -> dict[str, str]:
        return {"status": json_format.MessageToJson(status), "time": str(round(time.time()))}


class SweepRunClient(RunClient):
    """A run of a sweep. Its `config_map` holds its name, config and status, and outlives its workloads."""

    def __init__(self, namespace: NamespaceClient, config_map: Manifest) -> None:
        super().__init__(namespace)
        labels, self._data = config_map["metadata"]["labels"], config_map["data"]
        self.id: str = config_map["metadata"]["name"]
        self.claim_name = self._status_name = self.id
        self.sweep, self.plan, self.slot = labels[SWEEP_LABEL], labels[PLAN_LABEL], labels[SLOT_LABEL]
        self.name: str = self._data["name"]
        self.variant: str | None = self._data.get("variant")
        self.position = int(self._data["position"])
        self.report = _parse_report(config_map)
        """The status when `config_map` was read."""
        self._config_digest = hashlib.sha256(self._data["config.yaml"].encode()).hexdigest()

    def __str__(self) -> str:
        return f"run {self.name}"

    @cached_property
    def config(self) -> Config:
        return resolve_config(parse_yaml(self._data["config.yaml"].encode(), f"ConfigMap {self.id}"))

    @property
    def final_state(self) -> Status.State.ValueType | None:
        """The state in which the run ended. None if it has not, or if its config has changed since."""
        if self.report is None or self._data.get("config_digest") != self._config_digest:
            return None
        return None if self.report.status.state == Status.RUNNING else self.report.status.state

    def get_workload_name(self, service: Service) -> str:
        return f"{self.id}-{service}"

    def get_template(self, service: Service) -> Manifest:
        return self.namespace.get_object(WORKLOAD_KINDS[service], format_template_name(self.sweep, service))

    def find_workloads(self) -> dict[Service, Manifest]:
        return group_workloads(list_workloads(self.namespace, f"{SLOT_LABEL}={self.slot}")).get(self.slot, {})

    def list_pods(self) -> list[Manifest]:
        return self.namespace.list_objects("Pod", f"{SLOT_LABEL}={self.slot}")

    def _encode_status(self, status: Status) -> dict[str, str]:
        return super()._encode_status(status) | {"config_digest": self._config_digest}


def list_sweep_runs(
    namespace: NamespaceClient, *, sweep: str | None = None, name: str | None = None
) -> list[SweepRunClient]:
    """Return the runs of `sweep` with the name or id `name`, in order. It is empty only if `namespace` has no sweep."""
    runs = [SweepRunClient(namespace, config_map) for config_map in namespace.list_objects("ConfigMap", SWEEP_LABEL)]
    if sweep:
        sweeps = sorted({run.sweep for run in runs})
        if not (runs := [run for run in runs if run.sweep == sweep]):
            raise FoxfleetError(
                f"namespace {namespace.name} has no sweep {sweep!r}; its sweeps: {', '.join(sweeps) or 'none'}"
            )
    if name:
        suggestion = f"; {format_suggestion(name, [run.name for run in runs])}" if runs else ""
        if not (runs := [run for run in runs if name in (run.name, run.id)]):
            raise FoxfleetError(f"namespace {namespace.name} has no run {name!r}{suggestion}")
        require_one_sweep(runs)
        return runs
    plans = {run.sweep: find_current_plan(run) for run in {run.sweep: run for run in runs}.values()}
    # A run that was removed from its sweep before it started will never start.
    return sorted(
        (run for run in runs if run.report or plans[run.sweep] in (run.plan, None)),
        key=lambda run: (run.sweep, run.position),
    )


def find_current_plan(run: SweepRunClient) -> str | None:
    """Return the plan that was last applied to the sweep of `run`, or None if the sweep is being deleted."""
    with suppress(NotFoundError):
        return run.get_template("learner")["metadata"]["labels"][PLAN_LABEL]
    return None


def require_one_sweep(runs: list[SweepRunClient]) -> None:
    if len(sweeps := sorted({run.sweep for run in runs})) > 1:
        raise FoxfleetError(f"the namespace has several sweeps; choose one with --sweep: {', '.join(sweeps)}")


def list_workloads(namespace: NamespaceClient, selector: str) -> list[Manifest]:
    return [workload for kind in ("StatefulSet", "Deployment") for workload in namespace.list_objects(kind, selector)]


def group_workloads(workloads: list[Manifest]) -> dict[str, dict[Service, Manifest]]:
    """Return `workloads` by slot and service. A slot whose runs share a pod has only a learner."""
    groups: dict[str, dict[Service, Manifest]] = {}
    for workload in workloads:
        metadata = workload["metadata"]
        groups.setdefault(metadata["labels"][SLOT_LABEL], {})[metadata["name"].rpartition("-")[2]] = workload
    return groups


def list_claim_users(namespace: NamespaceClient, claim_names: set[str]) -> list[Manifest]:
    """Return the learner pods that mount one of the volumes `claim_names`."""
    return [
        pod
        for pod in namespace.list_objects("Pod", "app.kubernetes.io/name=foxfleet,app.kubernetes.io/component=learner")
        if claim_names & {volume.get("persistentVolumeClaim", {}).get("claimName") for volume in pod["spec"]["volumes"]}
    ]


def parse_bounds(actor_workload: Manifest) -> ReplicaBounds | None:
    """Return the autoscaler's bounds, or None if it is disabled."""
    text = actor_workload["metadata"].get("annotations", {}).get(AUTOSCALE_ANNOTATION)
    return ReplicaBounds.parse(text) if text else None


def _parse_report(config_map: Manifest) -> StatusReport | None:
    if "status" not in (data := config_map.get("data", {})):
        return None
    return StatusReport(json_format.Parse(data["status"], Status(), ignore_unknown_fields=True), float(data["time"]))
