"""Merging the workloads of several runs into one pod, so that their learners share a GPU.

A GPU is assigned to one container, so the learners are processes of the container `main`. Each shard and actor has a
container with its own image.
"""

import json
import math
from collections.abc import Mapping, Sequence
from copy import deepcopy

from foxfleet.cluster.client import Manifest, parse_quantity
from foxfleet.cluster.names import RUNS_ANNOTATION, Service
from foxfleet.cluster.runs import SweepRunClient
from foxfleet.cluster.sizing import format_quantity
from foxfleet.cluster.workloads import LEARNER_PORT, METRICS_PORT, get_main_container, get_pod_spec

_RUN_VOLUMES = ("config", "credentials", "data")
# A port's last digit is the run's index in the pod, and the digits before it identify the process.
_PORT_STRIDE = 10
# The learner's default, which it would otherwise apply to the whole container or GPU.
_CACHE_FRACTION = 0.2


def merge_workloads(
    runs: Sequence[SweepRunClient], workloads: Sequence[Mapping[Service, Manifest]]
) -> tuple[Manifest, list[Manifest]]:
    """Return one StatefulSet for `runs`, from each run's `workloads`, and the claims that its shards mount."""
    merged = deepcopy(workloads[0]["learner"])
    merged["spec"]["template"]["metadata"]["annotations"][RUNS_ANNOTATION] = ",".join(run.name for run in runs)
    pod = get_pod_spec(merged)
    source_pods = [get_pod_spec(workload) for workload in workloads[0].values()]
    pod["terminationGracePeriodSeconds"] = max(source["terminationGracePeriodSeconds"] for source in source_pods)
    volumes = {volume["name"]: volume for source in source_pods for volume in source["volumes"]}
    pod["volumes"] = [volume for name, volume in volumes.items() if name not in _RUN_VOLUMES]
    _merge_learners(pod, runs, [get_pod_spec(run_workloads["learner"]) for run_workloads in workloads])
    claims = []
    for index, (run, run_workloads) in enumerate(zip(runs, workloads, strict=True)):
        replay = run_workloads["replay"]
        for shard in range(run.config.shards):
            # Named as the StatefulSet would name it, so that the run can also resume in pods of its own.
            claim = deepcopy(replay["spec"]["volumeClaimTemplates"][0]) | {"kind": "PersistentVolumeClaim"}
            claim["metadata"]["name"] += f"-{replay['metadata']['name']}-{shard}"
            claims.append(claim)
            name, process = f"replay-{index}-{shard}", 1 + shard
            pod["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}})
            container = _build_peer_container(replay, name, index, process)
            address = f"127.0.0.1:{LEARNER_PORT + _PORT_STRIDE * process + index}"
            container["args"] += [f"--listen={address}", f"--advertise={address}"]
            pod["containers"].append(container)
        for actor in range(run.config.actors or 1):
            name, process = f"actor-{index}-{actor}", 1 + run.config.shards + actor
            pod["containers"].append(_build_peer_container(run_workloads["actor"], name, index, process))
    return merged, claims


def _merge_learners(pod: Manifest, runs: Sequence[SweepRunClient], learner_pods: Sequence[Manifest]) -> None:
    """Make the main container of `pod` run the learner of each of `runs`, with the sum of their CPU and memory."""
    main, learners = get_main_container(pod), [get_main_container(learner_pod) for learner_pod in learner_pods]
    run_mounts = [mount for mount in main["volumeMounts"] if mount["name"] in _RUN_VOLUMES]
    main["volumeMounts"] = [mount for mount in main["volumeMounts"] if mount not in run_mounts]
    main["args"] = ["cluster", "learners"]
    for index, (run, learner_pod, learner) in enumerate(zip(runs, learner_pods, learners, strict=True)):
        volumes = [volume for volume in learner_pod["volumes"] if volume["name"] in _RUN_VOLUMES]
        pod["volumes"] += [volume | {"name": f"{volume['name']}-{index}"} for volume in volumes]
        main["volumeMounts"] += [
            mount | {"name": f"{mount['name']}-{index}", "mountPath": f"/{mount['name']}-{index}"}
            for mount in run_mounts
        ]
        # A repeated option overrides the template's.
        arguments = [argument.replace("/config/", f"/config-{index}/") for argument in learner["args"]] + [
            f"--out=/data-{index}/run",
            f"--credentials=/credentials-{index}",
            f"--listen=0.0.0.0:{LEARNER_PORT + index}",
            f"--metrics=0.0.0.0:{METRICS_PORT + index}",
        ]
        if run.config.learner.cache_memory is None and (limit := learner["resources"].get("limits", {}).get("memory")):
            arguments.append(
                f"--set=learner.cache_memory={int(_CACHE_FRACTION * int(parse_quantity(limit)) / len(runs))}"
            )
        main["args"].append(json.dumps(arguments))
    _set_metrics_ports(main, [METRICS_PORT + index for index in range(len(runs))])
    _set_variable(main, "FOXFLEET_CREDENTIALS", "/credentials-0")
    for bound in main["resources"].keys() & {"requests", "limits"}:
        for key in main["resources"][bound].keys() & {"cpu", "memory"}:
            total = sum(parse_quantity(learner["resources"][bound][key]) for learner in learners)
            main["resources"][bound][key] = f"{math.ceil(total * 1000)}m" if key == "cpu" else format_quantity(total)


def _build_peer_container(workload: Manifest, name: str, run_index: int, process_index: int) -> Manifest:
    container: Manifest = deepcopy(get_main_container(get_pod_spec(workload))) | {"name": name}
    metrics_port = METRICS_PORT + _PORT_STRIDE * process_index + run_index
    container["args"].append(f"--metrics=0.0.0.0:{metrics_port}")
    _set_metrics_ports(container, [metrics_port])
    _set_variable(container, "FOXFLEET_LEARNER", f"127.0.0.1:{LEARNER_PORT + run_index}")
    for mount in container["volumeMounts"]:
        mount["name"] = {"data": name, "credentials": f"credentials-{run_index}"}.get(mount["name"], mount["name"])
    return container


def _set_metrics_ports(container: Manifest, ports: list[int]) -> None:
    """Declare `ports` for Prometheus, and point the probes of `container` at them."""
    container["ports"] = [{"name": f"metrics-{port}", "containerPort": port} for port in ports]
    container.pop("readinessProbe", None)
    if probe := container.get("startupProbe"):
        probe["tcpSocket"] = {"port": ports[-1]}
    if probe := container.get("livenessProbe"):
        probe["exec"] = {"command": ["foxfleet", "cluster", "probe", *map(str, ports)]}


def _set_variable(container: Manifest, name: str, value: str) -> None:
    container["env"] = [variable for variable in container["env"] if variable["name"] != name]
    container["env"].append({"name": name, "value": value})
