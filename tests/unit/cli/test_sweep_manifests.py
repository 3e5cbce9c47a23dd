"""`foxfleet sweep --manifests`. The output is rendered with the real kustomize."""

import json
import os
import subprocess

import pytest
from pydantic import ByteSize, TypeAdapter
from ruamel.yaml import YAML

from deploy.cluster.tools import CONTROL_PLANE, DEPLOY, run_kubectl, write_overlay
from foxfleet.cli.sweep import run_sweep
from foxfleet.sweeps.overlay import read_overlay
from foxfleet_core.config.loading import read_settings, resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.run_directory import RunDirectory
from support.dependencies import skip_or_fail

MIB, GIB = 2**20, 2**30
SHIPPED_OVERLAYS = ["base", *sorted(f"overlays/{path.name}" for path in (DEPLOY / "overlays").iterdir())]
MEMORY_PATCH = """
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: replay}
spec: {template: {spec: {containers: [{name: main, resources: {limits: {memory: %s}}}]}}}
"""


def write_sweep(tmp_path, overlay, settings, *assignments):
    """Write the manifests of a sweep with `settings`, and return their directory."""
    (file := tmp_path / "sweep.yaml").write_text(json.dumps(settings))
    directory = tmp_path / "manifests"
    run_sweep(file, out=tmp_path / "my runs", manifests=directory, overlay=overlay, assignments=list(assignments))
    return directory


def read_configs(manifests):
    namespaces = read_settings(manifests / "kustomization.yaml")["resources"]
    return [resolve_config(read_settings(manifests / namespace / "config.yaml")) for namespace in namespaces]


class RenderedRun:
    """The objects that kustomize builds from a `directory` with one run."""

    def __init__(self, directory):
        if not CONTROL_PLANE.exists():
            skip_or_fail("kubectl is not installed; run `make deploy-tools`")
        objects = list(YAML(typ="safe").load_all(run_kubectl(os.devnull, "kustomize", directory)))
        self.workloads = {item["metadata"]["name"]: item for item in objects if "template" in item.get("spec", {})}
        (text,) = (item["data"]["config.yaml"] for item in objects if "config.yaml" in item.get("data", {}))
        self.config = resolve_config(YAML(typ="safe").load(text))
        (claim,) = self.workloads["replay"]["spec"]["volumeClaimTemplates"]
        resources = self.get_container("replay")["resources"]
        self.memory_request, self.get_memory_limit, self.storage = (
            TypeAdapter(ByteSize).validate_python(f"{quantity}B")
            for quantity in (
                resources["requests"]["memory"],
                resources["limits"]["memory"],
                claim["spec"]["resources"]["requests"]["storage"],
            )
        )

    def get_container(self, name):
        return self.workloads[name]["spec"]["template"]["spec"]["containers"][0]

    def assert_replay_fits(self):
        assert self.get_memory_limit >= max(self.config.replay.memory + 512 * MIB, self.memory_request)
        assert self.storage > 2 * self.config.replay.memory


@pytest.mark.parametrize("name", SHIPPED_OVERLAYS)
def test_sweep_inherits_config_and_resources_of_shipped_overlay(tmp_path, name):
    original, overlay = RenderedRun(DEPLOY / name), read_overlay(DEPLOY / name)
    assert (overlay.shard_memory_limit, overlay.shard_storage) == (original.get_memory_limit, original.storage)
    run = RenderedRun(write_sweep(tmp_path, DEPLOY / name, {"mixer": "vdn"}))
    run.assert_replay_fits()
    assert (run.get_memory_limit, run.storage) == (original.get_memory_limit, original.storage)
    ignored = {"mixer": True, "learner": {"device"}}
    assert run.config.mixer == "vdn"
    assert run.config.model_dump(exclude=ignored) == original.config.model_dump(exclude=ignored)


def test_sweep_settings_take_precedence_over_overlay_config(tmp_path):
    config = {"seed": 9, "actors": 7, "steps": 11, "replay": {"memory": "100MiB", "ratio": 3, "prefetch": 5}}
    overlay = write_overlay(tmp_path / "overlay", "custom", "base", config=config)
    settings = {"seeds": 1, "replay.ratio": 4, "grid": {"replay.prefetch": [1, 2]}}
    configs = read_configs(write_sweep(tmp_path, overlay, settings, "steps=22"))
    assert [config.replay.prefetch for config in configs] == [1, 2]
    for config in configs:
        assert (config.seed, config.actors, config.steps) == (0, None, 22)
        assert (config.replay.memory, config.replay.ratio) == (100 * MIB, 4)


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, (6250, 4e-3)), ({"epsilon.steps": 70, "learner.learning_rate": 0.1}, (70, 0.1))]
)
def test_started_run_accepts_manifests_with_more_steps(tmp_path, settings, expected):
    directory = RunDirectory(tmp_path)
    for steps in (25_000, 200_000):
        (tmp_path / str(steps)).mkdir()
        manifests = write_sweep(tmp_path / str(steps), DEPLOY / "base", settings | {"env": "pass", "steps": steps})
        directory.write_config(directory.resolve_config(read_settings(next(manifests.glob("*/config.yaml")))))
    config = directory.read_config()
    assert (config.steps, config.epsilon.steps, config.learner.learning_rate) == (200_000, *expected)


def test_base_overlay_keeps_task_defaults(tmp_path):
    configs = read_configs(write_sweep(tmp_path, DEPLOY / "base", {"grid": {"env": ["matrix", "smax:3m"]}}))
    assert [config.steps for config in configs] == [resolve_config({"env": env}).steps for env in ("matrix", "smax:3m")]


@pytest.mark.parametrize(
    ("overlay_options", "settings", "expected_limit", "expected_storage"),
    [
        ({}, {"replay.memory": "4GiB"}, 5632 * MIB, 9 * GIB),
        ({"config": {"mixer": "vdn"}}, {}, 5632 * MIB, 9 * GIB),
        ({"components": ["gpu"]}, {"replay.memory": "16GiB"}, 20 * GIB + 512 * MIB, 36 * GIB),
        ({"patches": [{"patch": MEMORY_PATCH % "300M"}]}, {}, 1152 * MIB, 2 * GIB),
        ({"patches": [{"patch": MEMORY_PATCH % "64Gi"}]}, {"replay.memory": "4GiB"}, 64 * GIB, 9 * GIB),
    ],
)
def test_shards_are_enlarged_to_fit_replay_memory(
    tmp_path, overlay_options, settings, expected_limit, expected_storage
):
    overlay = write_overlay(tmp_path / "overlay", "custom", "base", **overlay_options)
    run = RenderedRun(write_sweep(tmp_path, overlay, settings))
    run.assert_replay_fits()
    assert (run.get_memory_limit, run.storage) == (expected_limit, expected_storage)


def test_overlay_reader_ignores_sidecar_limit_and_follows_yml_base(tmp_path):
    patches = [{"patch": MEMORY_PATCH.replace("main", "sidecar") % "64Gi"}]
    base = write_overlay(tmp_path / "base", "custom", "base", patches=patches)
    (base / "kustomization.yaml").rename(base / "kustomization.yml")
    assert read_overlay(write_overlay(tmp_path / "overlay", "custom", base)).shard_memory_limit == 1536 * MIB


def test_literal_config_is_rejected_instead_of_ignored(tmp_path):
    generator = {"name": "config", "behavior": "replace", "literals": ["config.yaml=steps: 5"]}
    with pytest.raises(FoxfleetError, match="has no local config"):
        read_overlay(write_overlay(tmp_path / "overlay", "custom", "base", configMapGenerator=[generator]))


def test_sweep_replica_counts_override_overlay_and_autoscaler(tmp_path):
    run = RenderedRun(write_sweep(tmp_path, DEPLOY / "overlays/grf", {"actors": 1, "deterministic": True}))
    assert [run.workloads[name]["spec"]["replicas"] for name in ("actor", "replay")] == [1, 1]
    assert run.workloads["actor"]["metadata"]["annotations"]["foxfleet/autoscale"] == ""


@pytest.mark.parametrize(("base", "components"), [("base", ["gpu"]), ("overlays/grf", []), ("overlays/smac", [])])
def test_gpu_learner_requires_cuda_when_config_is_replaced(tmp_path, base, components):
    overlay = write_overlay(tmp_path / "overlay", "custom", base, components=components, config={"steps": 5})
    assert "--set=learner.device=cuda" in RenderedRun(overlay).get_container("learner")["args"]
    with pytest.raises(FoxfleetError, match=r"learner\.device is cpu"):
        write_sweep(tmp_path, overlay, {"grid": {"learner.device": ["cuda", "cpu"]}})
    assert read_configs(write_sweep(tmp_path, overlay, {}))[0].learner.device == "cuda"


@pytest.mark.parametrize(
    ("kustomization", "expected"),
    [
        (None, "has no kustomization.yaml"),
        ("", "has no local config.yaml"),
        ("resources: [https://example.invalid/base]", "has no local config.yaml"),
        ("{ resources", "not a valid kustomization"),
        ("patches: [{path: missing.yaml}]", "missing.yaml"),
    ],
)
def test_invalid_overlay_is_rejected(tmp_path, kustomization, expected):
    if kustomization is not None:
        (tmp_path / "kustomization.yaml").write_text(kustomization)
    with pytest.raises(FoxfleetError, match=expected):
        read_overlay(tmp_path)


def test_fetch_script_copies_each_namespace_to_its_run_directory(tmp_path):
    settings = {"seeds": 2, "variants": {"it's $(mine)": {"mixer": "vdn"}}}
    manifests = write_sweep(tmp_path, DEPLOY / "base", settings)
    namespaces = read_settings(manifests / "kustomization.yaml")["resources"]
    assert len(set(namespaces)) == 2
    assert [read_settings(manifests / name / "kustomization.yaml")["namespace"] for name in namespaces] == namespaces

    (tmp_path / "foxfleet").write_text('#!/bin/sh\nmkdir "$4" && echo "$1 $2 $3" > "$4/arguments"')
    (tmp_path / "foxfleet").chmod(0o755)
    subprocess.run(["sh", manifests / "fetch.sh"], env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, check=True)
    (group_directory,) = (tmp_path / "my runs").iterdir()
    assert (group_directory / "seed-1/arguments").read_text() == f"cluster fetch {namespaces[1]}\n"
    assert (group_directory / "label.txt").read_text() == "it's $(mine)\n"
    with pytest.raises(FoxfleetError, match="already exists"):
        write_sweep(tmp_path, DEPLOY / "base", settings)
