"""A sweep as a queue in one shared namespace: a ConfigMap for each run, and an Indexed Job that starts them."""

import hashlib
import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foxfleet.cluster import names
from foxfleet.sweeps.manifests import KUSTOMIZATION_HEADER, build_run_id, dump_config, write_files
from foxfleet.sweeps.overlay import KUSTOMIZATION, Overlay
from foxfleet.sweeps.plan import PlannedRun
from foxfleet_core.config.yaml_io import format_yaml
from foxfleet_core.errors import FoxfleetError

# A StatefulSet's name has at most 52 characters, and a run's are its id and a suffix such as `-learner`.
_MAX_RUN_ID_LENGTH = 44
_MAX_SWEEP_NAME_LENGTH = 30


@dataclass(frozen=True)
class QueueOptions:
    namespace: str
    parallelism: int
    """The number of concurrent runs."""
    runs_per_pod: int | None = None
    """None gives each service of each run its own pods."""

    def __post_init__(self) -> None:
        names.validate_namespace_name(self.namespace)
        if self.parallelism % self.runs_per_slot:
            raise FoxfleetError(
                f"--parallelism {self.parallelism} counts runs, so it must be a multiple of "
                f"--runs-per-pod {self.runs_per_pod}"
            )

    @property
    def runs_per_slot(self) -> int:
        return self.runs_per_pod or 1


def build_sweep_name(text: str) -> str:
    """Return `text` as part of a DNS label. If that changes it, a hash distinguishes it from similar names."""
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if name == text and 0 < len(name) <= _MAX_SWEEP_NAME_LENGTH:
        return name
    return f"{name[: _MAX_SWEEP_NAME_LENGTH - 7]}-{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("-")


def write_queue_manifests(
    runs: Sequence[PlannedRun], output_directory: Path, *, overlay: Overlay, sweep: str, options: QueueOptions
) -> None:
    """Write a kustomization that queues `runs` on `overlay` to `output_directory`. `sweep` is from build_sweep_name."""
    if overlay.queue_component is None:
        raise FoxfleetError(f"--overlay {overlay.directory} must extend a deploy/base that has ../components/queue")
    if options.runs_per_pod:
        _validate_shared_runs(runs)
    contents = [_build_run_data(run, position) for position, run in enumerate(runs)]
    plan = hashlib.sha256(json.dumps([sweep, contents, vars(options)]).encode()).hexdigest()[:10]
    labels = {names.SWEEP_LABEL: sweep, names.PLAN_LABEL: plan}
    config_maps = [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": build_run_id(sweep, run, max_length=_MAX_RUN_ID_LENGTH),
                "labels": labels | {names.SLOT_LABEL: names.format_slot(plan, position // options.runs_per_slot)},
            },
            "data": data,
        }
        for position, (run, data) in enumerate(zip(runs, contents, strict=True))
    ]
    queue_directory = (output_directory / "queue").resolve()
    queue = {
        "resources": [os.path.relpath(overlay.directory.resolve(), queue_directory)],
        "components": [os.path.relpath(overlay.queue_component.resolve(), queue_directory)],
    }
    root = {
        "namespace": options.namespace,
        "resources": ["queue", "runs.yaml"],
        "patches": _build_patches(sweep, plan, len(runs), options),
    }
    files = {
        KUSTOMIZATION: format_yaml(KUSTOMIZATION_HEADER | root),
        f"queue/{KUSTOMIZATION}": format_yaml(KUSTOMIZATION_HEADER | queue),
        # As JSON, which is YAML in which no string can be read as another type.
        "runs.yaml": "".join(f"---\n{json.dumps(item, ensure_ascii=False)}\n" for item in config_maps),
    }
    write_files(files, output_directory, overlay)


def _validate_shared_runs(runs: Sequence[PlannedRun]) -> None:
    for run in runs:
        if (peer_count := (run.config.actors or 1) + run.config.shards) > names.MAX_PEERS_PER_SHARED_RUN:
            raise FoxfleetError(
                f"{run.name} has {peer_count} actors and shards; "
                f"with --runs-per-pod the limit is {names.MAX_PEERS_PER_SHARED_RUN}"
            )


def _build_run_data(run: PlannedRun, position: int) -> dict[str, str]:
    """Return the data of the ConfigMap for `run`. A config without `shards` gets the overlay's shard count."""
    settings = dump_config(run)
    if "shards" not in run.config.model_fields_set and not run.config.deterministic:
        del settings["shards"]
    data = {"name": run.name, "position": str(position), "config.yaml": json.dumps(settings)}
    return data if run.variant is None else data | {"variant": run.variant}


def _build_patches(sweep: str, plan: str, run_count: int, options: QueueOptions) -> list[dict[str, Any]]:
    """Return the patches that make the templates and the Job this sweep's. Its other objects are shared."""
    labels = {names.SWEEP_LABEL: sweep, names.PLAN_LABEL: plan}

    def build_patch(kind: str, original_name: str, name: str, values: list[tuple[str, Any]]) -> dict[str, Any]:
        values = [("/metadata/name", name), *format_labels("/metadata"), *values]
        operations = [{"op": "add", "path": path, "value": value} for path, value in values]
        return {"target": {"kind": kind, "name": names.PREFIX + original_name}, "patch": json.dumps(operations)}

    def format_labels(path: str) -> list[tuple[str, str]]:
        return [(f"{path}/labels/{key.replace('/', '~1')}", value) for key, value in labels.items()]

    arguments = [f"--plan={plan}", *(["--shared-pod"] if options.runs_per_pod else [])]
    job_values: list[tuple[str, Any]] = [
        ("/spec/completions", math.ceil(run_count / options.runs_per_slot)),
        ("/spec/parallelism", options.parallelism // options.runs_per_slot),
        *format_labels("/spec/template/metadata"),
        *(("/spec/template/spec/containers/0/args/-", argument) for argument in arguments),
    ]
    return [
        build_patch("Job", "controller", f"{names.PREFIX}{sweep}-{plan}", job_values),
        *(
            build_patch(kind, service, names.format_template_name(sweep, service), [("/spec/replicas", 0)])
            for service, kind in names.WORKLOAD_KINDS.items()
        ),
    ]
