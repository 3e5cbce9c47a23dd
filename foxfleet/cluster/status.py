"""Collecting and formatting the output of `foxfleet cluster status`."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from foxfleet.cluster.client import Manifest, NamespaceClient
from foxfleet.cluster.names import PLAN_LABEL, SERVICE_LABEL, SLOT_LABEL, SWEEP_LABEL, Service, format_slot
from foxfleet.cluster.runs import (
    RunClient,
    StatusReport,
    SweepRunClient,
    group_workloads,
    list_workloads,
    parse_bounds,
)
from foxfleet_proto.v1.learner_pb2 import Status

WAITING_FOR_PODS = "its pods"
"""The `waiting_for` that a sweep's controller stores until the learner reports."""
_STALE_SECONDS = 30
_INDEX_LABEL = "batch.kubernetes.io/job-completion-index"


def get_run_status(run: RunClient) -> dict[str, Any]:
    """Return the `--json` output for a `run` that has its own namespace."""
    report, workloads = run.read_status(), run.find_workloads()
    rejections = _find_rejections(run.namespace, list(workloads.values()))
    return {"namespace": run.namespace.name} | _build_run_status(report, workloads, run.list_pods(), rejections)


def get_sweep_status(namespace: NamespaceClient, runs: Sequence[SweepRunClient]) -> dict[str, Any]:
    """Return the `--json` output for `runs`. The number of API requests does not depend on their number."""
    workloads, sweeps = list_workloads(namespace, SLOT_LABEL), {run.sweep for run in runs}
    jobs = [
        job for job in namespace.list_objects("Job", SWEEP_LABEL) if job["metadata"]["labels"][SWEEP_LABEL] in sweeps
    ]
    rejections, workloads_by_slot = _find_rejections(namespace, [*workloads, *jobs]), group_workloads(workloads)
    active_plans = {job["metadata"]["labels"][PLAN_LABEL] for job in jobs if not job["spec"].get("suspend")}
    pods_by_slot: dict[str, list[Manifest]] = {}
    for pod in namespace.list_objects("Pod", SWEEP_LABEL, fields="status.phase!=Succeeded,status.phase!=Failed"):
        labels = pod["metadata"]["labels"]
        slot = labels.get(SLOT_LABEL) or format_slot(labels.get(PLAN_LABEL), labels.get(_INDEX_LABEL))
        pods_by_slot.setdefault(slot, []).append(pod)
    run_statuses = []
    for run in runs:
        pods = pods_by_slot.get(run.slot, [])
        status = _build_run_status(run.report, workloads_by_slot.get(run.slot, {}), pods, rejections)
        if run.final_state is None and run.slot not in workloads_by_slot:
            state = "starting" if pods else "queued" if run.plan in active_plans else "stopped"
            status |= {"state": state, "failure": "", "waiting_for": "", "actors": 0, "shards": 0}
        run_statuses.append({"sweep": run.sweep, "run": run.name, "id": run.id} | status)
    job_errors = {name: rejections[name] for job in jobs if (name := job["metadata"]["name"]) in rejections}
    return {"namespace": namespace.name, "runs": run_statuses, "troubles": job_errors}


def _build_run_status(
    report: StatusReport | None,
    workloads: Mapping[Service, Manifest],
    pods: Sequence[Manifest],
    rejections: Mapping[str, str],
) -> dict[str, Any]:
    """`state` is `starting` before the first report, `unreachable` if a running learner's is stale."""
    status, age_seconds = report.status if report else Status(), max(0, time.time() - report.timestamp) if report else 0
    state = Status.State.Name(status.state).lower()
    if report is None or status.waiting_for == WAITING_FOR_PODS:
        state = "starting"
    elif status.state == Status.RUNNING and age_seconds > _STALE_SECONDS:
        state = "unreachable"
    ready_services = [pod["metadata"]["labels"].get(SERVICE_LABEL) for pod in pods if _is_ready(pod)]
    bounds = parse_bounds(workloads["actor"]) if "actor" in workloads else None
    workload_names = [workload["metadata"]["name"] for workload in workloads.values()]
    return {
        "state": state,
        "report_age_seconds": round(age_seconds) if report else None,
        **{name: getattr(status, name) for name in ("failure", "waiting_for", "env_steps", "total_steps", "updates")},
        **{name: getattr(status, name) if status.HasField(name) else None for name in ("eval_return", "eval_win_rate")},
        "actors": status.actors,
        "shards": status.shards,
        "autoscale": str(bounds) if bounds else None,
        "pods": {
            service: {"ready": ready_services.count(service), "wanted": workload["spec"]["replicas"]}
            for service, workload in workloads.items()
        },
        "troubles": {pod["metadata"]["name"]: reason for pod in pods if (reason := get_pod_error(pod))}
        | {name: rejections[name] for name in workload_names if name in rejections},
    }


def _find_rejections(namespace: NamespaceClient, workloads: Sequence[Manifest]) -> dict[str, str]:
    """Return, by name, why Kubernetes refuses to create the missing pods of `workloads`, such as an exceeded quota."""
    if not (names := [workload["metadata"]["name"] for workload in workloads if _is_missing_pods(workload)]):
        return {}
    events = namespace.list_objects("Event", fields="reason=FailedCreate")
    rejections = {}
    for event in sorted(events, key=lambda event: event.get("lastTimestamp") or ""):
        name = event["involvedObject"]["name"]
        # A Deployment's pods are created by a ReplicaSet, whose name has one more part.
        name = name.rpartition("-")[0] if event["involvedObject"]["kind"] == "ReplicaSet" else name
        if name in names:
            rejections[name] = event["message"]
    return rejections


def _is_missing_pods(workload: Manifest) -> bool:
    spec, status = workload["spec"], workload.get("status", {})
    if "completions" in spec:
        return status.get("active", 0) < min(spec["parallelism"], spec["completions"] - status.get("succeeded", 0))
    return status.get("replicas", 0) < spec["replicas"]


def get_pod_error(pod: dict[str, Any]) -> str:
    """Return why `pod` is unschedulable, waiting or crashing, or an empty string if it reports no error."""
    for condition in pod["status"].get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return condition.get("message", "the pod is unschedulable")
    for container in pod["status"].get("containerStatuses", []):
        state = container["state"]
        termination = state.get("terminated") or container.get("lastState", {}).get("terminated")
        if not container["ready"] and termination and termination["exitCode"]:
            termination_message = termination.get("message", "").rpartition("error: ")[2].strip()
            return f"{termination.get('reason', 'Error')} (status {termination['exitCode']}): {termination_message}"
        if "waiting" in state:
            return ": ".join(state["waiting"][key] for key in ("reason", "message") if key in state["waiting"])
    return ""


def _is_ready(pod: dict[str, Any]) -> bool:
    return any(
        condition["type"] == "Ready" and condition["status"] == "True"
        for condition in pod["status"].get("conditions", [])
    )


def format_run_status(run_status: dict[str, Any]) -> str:
    rows = [("state", _format_state(run_status))]
    if run_status["total_steps"]:
        rows.append(("progress", f"{_format_steps(run_status)} steps, {run_status['updates']:,} updates"))
    if evaluation := _format_evaluation(run_status):
        rows.append(("greedy", evaluation))
    for service, pods in run_status["pods"].items():
        autoscaled = (
            f", autoscaled within {run_status['autoscale']}" if service == "actor" and run_status["autoscale"] else ""
        )
        rows.append((service, f"{pods['ready']}/{pods['wanted']} ready{autoscaled}"))
    return _format_table([*rows, *run_status["troubles"].items()])


def format_sweep_status(sweep_status: dict[str, Any]) -> str:
    """Return a table with a row for each run, then the count of each state and the errors."""
    runs = sweep_status["runs"]
    rows = [("SWEEP", "RUN", "STEPS", "GREEDY", "STATE")] + [
        (run["sweep"], run["run"], _format_steps(run), _format_evaluation(run), _format_state(run)) for run in runs
    ]
    counts = Counter(run["state"].replace("_", " ") for run in runs)
    errors = sweep_status["troubles"] | {name: error for run in runs for name, error in run["troubles"].items()}
    summary = ", ".join(f"{count} {state}" for state, count in counts.items())
    return "\n".join([_format_table(rows), summary, *(f"{name}: {error}" for name, error in errors.items())])


def _format_state(run_status: dict[str, Any]) -> str:
    state = run_status["state"].replace("_", " ")
    if run_status["failure"]:
        return f"{state}: {run_status['failure']}"
    if run_status["state"] == "unreachable":
        return f"{state}: no report from the learner for {run_status['report_age_seconds']:,} s"
    return f"{state}, waiting for {run_status['waiting_for']}" if run_status["waiting_for"] else state


def _format_steps(run_status: dict[str, Any]) -> str:
    return f"{run_status['env_steps']:,}/{run_status['total_steps']:,}" if run_status["total_steps"] else ""


def _format_evaluation(run_status: dict[str, Any]) -> str:
    if run_status["eval_return"] is None:
        return ""
    win_rate = "" if run_status["eval_win_rate"] is None else f"wins {run_status['eval_win_rate']:.0%}, "
    return f"{win_rate}return {run_status['eval_return']:.2f}"


def _format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
