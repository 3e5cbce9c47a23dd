"""A sweep as kustomize overlays: a namespace for each run."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from foxfleet.api.runs import LABEL_FILE
from foxfleet.cluster.names import AUTOSCALE_ANNOTATION
from foxfleet.cluster.sizing import compute_shard_memory, compute_shard_storage, format_quantity
from foxfleet.outputs import write_output
from foxfleet.sweeps.overlay import KUSTOMIZATION, STORAGE_PATH, Overlay
from foxfleet.sweeps.plan import PlannedRun, plan_runs
from foxfleet_core.config.loading import expand_dotted_keys, merge_settings
from foxfleet_core.config.schema import Config
from foxfleet_core.config.yaml_io import format_yaml
from foxfleet_core.errors import FoxfleetError

KUSTOMIZATION_HEADER = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
_MAX_NAMESPACE_LENGTH = 63
# The sweep chooses the seeds, and an overlay's replica counts are in its workloads.
_NOT_INHERITED = ("seed", "actors", "shards")


def plan_cluster_runs(sweep: Mapping[str, Any], overrides: Mapping[str, Any], overlay: Overlay) -> list[PlannedRun]:
    """Return the runs of `sweep` and `overrides`, with their settings layered over `overlay.config`."""
    inherited = {key: value for key, value in expand_dotted_keys(overlay.config).items() if key not in _NOT_INHERITED}
    device = {"learner": {"device": "cuda"}} if overlay.requires_cuda else {}
    runs = plan_runs(merge_settings(inherited, device, expand_dotted_keys(sweep)), overrides)
    for run in runs:
        if overlay.requires_cuda and run.config.learner.device not in ("auto", "cuda", "cuda:0"):
            raise FoxfleetError(
                f"{run.name}: learner.device is {run.config.learner.device}, but --overlay {overlay.directory} "
                "trains on one GPU; remove the setting, or use an overlay without the gpu component"
            )
    return runs


def build_run_id(sweep_name: str, run: PlannedRun, *, max_length: int = _MAX_NAMESPACE_LENGTH) -> str:
    """Return a DNS label for `run`. A hash distinguishes names that are truncated or differ only in punctuation."""
    prefix = re.sub(r"[^a-z0-9]+", "-", f"foxfleet-{sweep_name}-{run.group}".lower())
    suffix = f"-{run.config.seed}-{hashlib.sha256(f'{sweep_name}/{run.name}'.encode()).hexdigest()[:8]}"
    return prefix[: max_length - len(suffix)].rstrip("-") + suffix


def write_manifests(
    runs: Sequence[PlannedRun], output_directory: Path, *, overlay: Overlay, runs_directory: Path
) -> None:
    """Write a kustomization on `overlay` for each of `runs` to `output_directory`.

    The generated `fetch.sh` copies the results to `runs_directory`, in the layout of a local sweep.
    """
    runs_by_namespace = {build_run_id(runs_directory.resolve().name, run): run for run in runs}
    files = {
        KUSTOMIZATION: format_yaml(KUSTOMIZATION_HEADER | {"resources": list(runs_by_namespace)}),
        "fetch.sh": _build_fetch_script(runs_by_namespace, runs_directory),
    }
    for name, run in runs_by_namespace.items():
        overlay_path = os.path.relpath(overlay.directory.resolve(), (output_directory / name).resolve())
        files[f"{name}/{KUSTOMIZATION}"] = format_yaml(_build_kustomization(name, run.config, overlay, overlay_path))
        files[f"{name}/config.yaml"] = format_yaml(dump_config(run))
    write_files(files, output_directory, overlay)


def dump_config(run: PlannedRun) -> dict[str, Any]:
    """Return the settings for the learner of `run`, which merges them over those of a run that has started.

    Defaults that follow `steps` but cannot change on resuming are left to the learner.
    """
    settings = run.config.model_dump(mode="json")
    for group, key in (("epsilon", "steps"), ("learner", "learning_rate")):
        if key not in run.settings.get(group, {}):
            del settings[group][key]
    return settings


def write_files(files: Mapping[str, str], output_directory: Path, overlay: Overlay) -> None:
    """Write the text of `files` to their paths in `output_directory`, which must be new or empty."""
    if output_directory.exists() and not (output_directory.is_dir() and not any(output_directory.iterdir())):
        raise FoxfleetError(f"{output_directory} already exists and is never overwritten; choose another --manifests")
    if output_directory.resolve().is_relative_to(overlay.directory.resolve()):
        raise FoxfleetError(
            f"--manifests {output_directory} is inside --overlay {overlay.directory}, which kustomize rejects"
        )
    for name, text in files.items():
        write_output(output_directory / name, text.encode(), overwrite=False)


def _build_kustomization(namespace: str, config: Config, overlay: Overlay, overlay_path: str) -> dict[str, Any]:
    """Return one run's kustomization. Replica counts are those of `overlay`, unless `config` sets them."""
    kustomization: dict[str, Any] = KUSTOMIZATION_HEADER | {
        "namespace": namespace,
        "resources": [overlay_path],
        "configMapGenerator": [{"name": "config", "behavior": "replace", "files": ["config.yaml"]}],
    }
    replicas, patches = [], _build_shard_patches(config, overlay)
    if config.actors:
        replicas.append({"name": "actor", "count": config.actors})
        # The autoscaler would override the replica count.
        annotations = {"metadata": {"name": "actor", "annotations": {AUTOSCALE_ANNOTATION: ""}}}
        patches.append({"patch": json.dumps({"apiVersion": "apps/v1", "kind": "Deployment"} | annotations)})
    if "shards" in config.model_fields_set or config.deterministic:
        replicas.append({"name": "replay", "count": config.shards})
    return kustomization | {key: value for key, value in (("replicas", replicas), ("patches", patches)) if value}


def _build_shard_patches(config: Config, overlay: Overlay) -> list[dict[str, Any]]:
    """Return patches that raise the shards' memory and storage where `overlay` has too little for `config`."""
    patches: list[Any] = []
    if (memory_limit := compute_shard_memory(config)) > overlay.shard_memory_limit:
        resources = {
            "requests": {"memory": format_quantity(config.replay.memory)},
            "limits": {"memory": format_quantity(memory_limit)},
        }
        spec = {"template": {"spec": {"containers": [{"name": "main", "resources": resources}]}}}
        patches.append({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "replay"}, "spec": spec})
    if (storage := compute_shard_storage(config)) > overlay.shard_storage:
        patches.append([{"op": "replace", "path": STORAGE_PATH, "value": format_quantity(storage)}])
    return [{"target": {"kind": "StatefulSet", "name": "replay"}, "patch": json.dumps(patch)} for patch in patches]


def _build_fetch_script(runs_by_namespace: dict[str, PlannedRun], runs_directory: Path) -> str:
    lines = ["#!/bin/sh", "# Copies each run from the cluster, unless its directory already exists.", "status=0"]
    for group, variant in {run.group: run.variant for run in runs_by_namespace.values()}.items():
        lines.append(f"mkdir -p -- {shlex.quote(str(runs_directory / group))}")
        if variant is not None:
            label = shlex.quote(str(runs_directory / group / LABEL_FILE))
            lines.append(f"test -e {label} || printf '%s\\n' {shlex.quote(variant)} > {label}")
    for name, run in runs_by_namespace.items():
        path = shlex.quote(str(runs_directory / run.name))
        lines.append(f"test -e {path} || foxfleet cluster fetch {name} {path} || status=1")
    return "\n".join([*lines, "exit $status", ""])
