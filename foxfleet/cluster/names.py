"""The labels and names of foxfleet's Kubernetes objects.

A sweep's runs are divided into slots: one run, or the runs that share a pod. Each index of the sweep's Job trains one.
"""

import re
from typing import Literal

from foxfleet_core.errors import FoxfleetError

Service = Literal["learner", "replay", "actor"]
WORKLOAD_KINDS: dict[Service, str] = {"actor": "Deployment", "replay": "StatefulSet", "learner": "StatefulSet"}
SERVICES = tuple(WORKLOAD_KINDS)

PREFIX = "foxfleet-"
"""The `namePrefix` of deploy/components/queue."""
SERVICE_LABEL = "app.kubernetes.io/component"
SWEEP_LABEL = "foxfleet/sweep"
PLAN_LABEL = "foxfleet/plan"
"""A digest of the sweep's runs. Applying another plan supersedes the Job of the previous one."""
SLOT_LABEL = "foxfleet/slot"
RUN_LABEL = "foxfleet/run"
AUTOSCALE_ANNOTATION = "foxfleet/autoscale"
RUNS_ANNOTATION = "foxfleet/runs"
"""The names of a pod's runs, separated by commas. The last digit of a metrics port is an index into them."""
# Both follow from the port numbers, and from the pattern in deploy/components/monitoring/prometheus.yaml.
MAX_RUNS_PER_POD, MAX_PEERS_PER_SHARED_RUN = 8, 39


def validate_namespace_name(name: str) -> None:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise FoxfleetError(f"invalid namespace name {name!r}; list namespaces with `kubectl get namespaces`")


def format_template_name(sweep: str, service: str) -> str:
    """Return the name of the workload with no replicas from which each run's `service` is copied."""
    return f"{PREFIX}{sweep}-{service}"


def format_slot(plan: str, index: int | str) -> str:
    return f"{plan}-{index}"
