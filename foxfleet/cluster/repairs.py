"""Corrections to the pods of a run that was applied from an overlay, which kustomize and Kubernetes do not make."""

import logging

from foxfleet.cluster.client import Manifest, parse_quantity
from foxfleet.cluster.names import SERVICE_LABEL
from foxfleet.cluster.runs import RunClient
from foxfleet.cluster.sizing import compute_learner_memory, compute_shard_memory, compute_shard_storage, format_quantity
from foxfleet.cluster.status import get_pod_error
from foxfleet.cluster.workloads import get_main_container
from foxfleet_core.config.schema import Config

log = logging.getLogger(__name__)


def replace_outdated_learner(run: RunClient) -> None:
    """Delete a failing learner pod whose StatefulSet has a newer revision.

    Early releases of Kubernetes 1.35 never replace it: kubernetes/kubernetes#137409.
    """
    revision = run.get_workload("learner").get("status", {}).get("updateRevision")
    for pod in run.list_pods():
        name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
        is_outdated = name == "learner-0" and revision and labels.get("controller-revision-hash") != revision
        if is_outdated and get_pod_error(pod) and "deletionTimestamp" not in pod["metadata"]:
            log.info("deleting %s, which fails with an outdated pod template", name)
            run.namespace.delete_object("Pod", name)


def resize_to_fit_config(run: RunClient, config: Config) -> None:
    """Raise, in place, each memory limit and shard volume of `run` that is too small for `config`."""
    required_memory = {"learner": compute_learner_memory(config), "replay": compute_shard_memory(config)}
    for pod in run.list_pods():
        if not (required_bytes := required_memory.get(pod["metadata"]["labels"].get(SERVICE_LABEL))):
            continue
        resources = get_main_container(pod["spec"])["resources"]
        if (limit := resources.get("limits", {}).get("memory")) and parse_quantity(limit) < required_bytes:
            quantity = format_quantity(required_bytes)
            log.info("raising the memory limit of %s from %s to %s", pod["metadata"]["name"], limit, quantity)
            memory = {"limits": {"memory": quantity}}
            # A resize must keep the pod's QoS class, which for Guaranteed requires equal requests and limits.
            if pod["status"].get("qosClass") == "Guaranteed":
                memory["requests"] = {"memory": quantity}
            patch: Manifest = {"spec": {"containers": [{"name": "main", "resources": memory}]}}
            run.namespace.patch_object("Pod", f"{pod['metadata']['name']}/resize", patch)
    required_bytes = compute_shard_storage(config)
    for claim in run.namespace.list_objects("PersistentVolumeClaim", f"{SERVICE_LABEL}=replay"):
        is_bound = claim["status"]["phase"] == "Bound"
        capacity = (
            claim["status"].get("capacity", {}).get("storage", 0),
            claim["spec"]["resources"]["requests"]["storage"],
        )
        if is_bound and max(map(parse_quantity, capacity)) < required_bytes:
            patch = {"spec": {"resources": {"requests": {"storage": format_quantity(required_bytes)}}}}
            run.namespace.patch_object("PersistentVolumeClaim", claim["metadata"]["name"], patch)
