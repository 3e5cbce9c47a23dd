"""Building the objects of a sweep's run from the sweep's templates, which kustomize rendered from its overlay."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

from foxfleet.cluster.client import Manifest, parse_quantity
from foxfleet.cluster.names import (
    AUTOSCALE_ANNOTATION,
    RUN_LABEL,
    RUNS_ANNOTATION,
    SERVICE_LABEL,
    SLOT_LABEL,
    SWEEP_LABEL,
    WORKLOAD_KINDS,
    Service,
)
from foxfleet.cluster.runs import SweepRunClient
from foxfleet.cluster.sizing import compute_learner_memory, compute_shard_memory, compute_shard_storage, format_quantity

type Templates = Mapping[Service, Manifest]

# The ports in deploy/base. Runs that share a pod add offsets below PORT_RANGE.
LEARNER_PORT, METRICS_PORT, PORT_RANGE = 7600, 9600, 400


def build_workloads(run: SweepRunClient, templates: Templates, *, min_shards: int = 1) -> dict[Service, Manifest]:
    """Return the workloads of `run`, sized for its config, with at least `min_shards` shards."""
    config = run.config
    workloads = {service: _copy_template(run, service, template) for service, template in templates.items()}
    learner, replay, actor = workloads["learner"], workloads["replay"], workloads["actor"]

    pod = get_pod_spec(learner)
    del learner["spec"]["volumeClaimTemplates"]
    learner["spec"]["replicas"] = 1
    config_source = {"name": run.id, "items": [{"key": "config.yaml", "path": "config.yaml"}]}
    _set_volume(pod, {"name": "config", "configMap": config_source})
    _set_volume(pod, {"name": "data", "persistentVolumeClaim": {"claimName": run.claim_name}})
    _raise_memory(pod, limit=compute_learner_memory(config), request=compute_learner_memory(config) // 2)

    _raise_memory(get_pod_spec(replay), limit=compute_shard_memory(config), request=config.replay.memory)
    claim = replay["spec"]["volumeClaimTemplates"][0]
    claim["metadata"] = {"name": claim["metadata"]["name"], "labels": _build_claim_labels(run, "replay")}
    _raise_quantity(claim["spec"]["resources"]["requests"], "storage", compute_shard_storage(config))
    if "shards" in config.model_fields_set:
        replay["spec"]["replicas"] = config.shards
    replay["spec"]["replicas"] = max(replay["spec"]["replicas"], min_shards)

    bounds = templates["actor"]["metadata"]["annotations"].get(AUTOSCALE_ANNOTATION, "")
    actor["metadata"]["annotations"] = {AUTOSCALE_ANNOTATION: "" if config.actors else bounds}
    actor["spec"]["replicas"] = config.actors or actor["spec"]["replicas"]
    return workloads


def build_run_claim(run: SweepRunClient, templates: Templates) -> Manifest:
    """Return the claim for the run directory. It is kept after the run has ended."""
    metadata = {"name": run.claim_name, "labels": _build_claim_labels(run, "learner")}
    spec = templates["learner"]["spec"]["volumeClaimTemplates"][0]["spec"]
    return {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def build_learner_service(run: SweepRunClient, target_port: int) -> Manifest:
    spec = {
        "selector": {SLOT_LABEL: run.slot, SERVICE_LABEL: "learner"},
        "ports": [{"name": "grpc", "port": LEARNER_PORT, "targetPort": target_port}],
        # A shared pod is not ready while any run's container restarts.
        "publishNotReadyAddresses": True,
    }
    return {"kind": "Service", "metadata": build_metadata(run, run.id), "spec": spec}


def build_network_policy(runs: Sequence[SweepRunClient]) -> Manifest:
    """Return a policy that connects the pods of the slot `runs` only to each other, their controller and DNS.

    The monitoring components add a policy for the metrics ports.
    """
    slot = {"matchLabels": {SLOT_LABEL: runs[0].slot}}
    controllers = {"matchLabels": {SWEEP_LABEL: runs[0].sweep, SERVICE_LABEL: "controller"}}
    ports = [{"port": LEARNER_PORT, "endPort": LEARNER_PORT + PORT_RANGE - 1}]
    spec = {
        "podSelector": slot,
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": [{"podSelector": slot}, {"podSelector": controllers}], "ports": ports}],
        "egress": [
            {"to": [{"podSelector": slot}], "ports": ports},
            {"ports": [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]},
        ],
    }
    return {"kind": "NetworkPolicy", "metadata": build_metadata(runs[0], runs[0].id), "spec": spec}


def build_metadata(run: SweepRunClient, name: str) -> Manifest:
    return {
        "name": name,
        "labels": {"app.kubernetes.io/name": "foxfleet", SWEEP_LABEL: run.sweep, SLOT_LABEL: run.slot},
    }


def get_pod_spec(workload: Manifest) -> Manifest:
    return workload["spec"]["template"]["spec"]


def get_main_container(pod_spec: Manifest) -> Manifest:
    return next(container for container in pod_spec["containers"] if container["name"] == "main")


def _copy_template(run: SweepRunClient, service: Service, template: Manifest) -> Manifest:
    spec, metadata = deepcopy(template["spec"]), build_metadata(run, run.get_workload_name(service))
    # The template itself has no replicas. deploy/components/queue moves the overlay's count to this annotation.
    spec["replicas"] = int(template["metadata"]["annotations"]["foxfleet/replicas"])
    spec["selector"] = {"matchLabels": {SLOT_LABEL: run.slot, SERVICE_LABEL: service}}
    spec["template"]["metadata"]["labels"] |= metadata["labels"]
    spec["template"]["metadata"].setdefault("annotations", {})[RUNS_ANNOTATION] = run.name
    pod = spec["template"]["spec"]
    for variable in get_main_container(pod)["env"]:
        if variable["name"] == "FOXFLEET_LEARNER":
            variable["value"] = f"{run.id}:{LEARNER_PORT}"
    # The run's own credentials authenticate gRPC. The namespace's credentials authenticate only Prometheus's scrapes.
    shared = next(volume["secret"] for volume in pod["volumes"] if volume["name"] == "credentials")
    metrics_files = [{"key": item["key"], "path": f"metrics/{item['path']}"} for item in shared["items"]]
    sources = [{"secret": {"name": run.id}}, {"secret": {"name": shared["secretName"], "items": metrics_files}}]
    _set_volume(pod, {"name": "credentials", "projected": {"sources": sources, "defaultMode": shared["defaultMode"]}})
    return {"kind": WORKLOAD_KINDS[service], "metadata": metadata, "spec": spec}


def _build_claim_labels(run: SweepRunClient, service: Service) -> dict[str, str]:
    return {SWEEP_LABEL: run.sweep, RUN_LABEL: run.id, SERVICE_LABEL: service}


def _set_volume(pod_spec: Manifest, volume: Manifest) -> None:
    pod_spec["volumes"] = [other for other in pod_spec["volumes"] if other["name"] != volume["name"]] + [volume]


def _raise_memory(pod_spec: Manifest, *, limit: int, request: int) -> None:
    """If the main container's memory limit is below `limit`, raise it, and raise its request to `request`."""
    resources = get_main_container(pod_spec)["resources"]
    if "memory" in resources.get("limits", {}) and _raise_quantity(resources["limits"], "memory", limit):
        _raise_quantity(resources.setdefault("requests", {}), "memory", request)


def _raise_quantity(quantities: dict[str, str], key: str, byte_count: int) -> bool:
    """Set `quantities[key]` to `byte_count` if it is lower. Return whether it was."""
    if is_lower := parse_quantity(quantities.get(key, 0)) < byte_count:
        quantities[key] = format_quantity(byte_count)
    return is_lower
