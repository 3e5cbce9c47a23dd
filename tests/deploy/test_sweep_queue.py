"""`sweep --namespace` against a real API server, with a user's and the controller's own permissions. No pod runs."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from deploy.cluster.control_plane import create_account_kubeconfig, create_user
from deploy.cluster.tools import DEPLOY, MONITORING, run_kubectl, write_overlay
from foxfleet.cli.sweep import run_sweep
from foxfleet.cluster import names
from foxfleet.cluster.client import NamespaceClient
from foxfleet.cluster.fetch_sweep import fetch_sweep
from foxfleet.cluster.runs import list_sweep_runs
from foxfleet.cluster.scaling import scale_run
from foxfleet.cluster.slot_controller import MAX_RESTARTS_WITHOUT_PROGRESS, CrashLoopDetector, SlotController
from foxfleet.cluster.status import format_sweep_status, get_sweep_status
from foxfleet.cluster.workloads import get_main_container, get_pod_spec
from foxfleet.sweeps.queue_manifests import build_sweep_name
from foxfleet_core.errors import FoxfleetError
from foxfleet_proto.v1.learner_pb2 import Status

pytestmark = pytest.mark.slow

OWNER = {"apiVersion": "v1", "kind": "Pod", "name": "controller", "uid": "00000000-0000-0000-0000-000000000000"}


class SharedNamespace:
    def __init__(self, admin_kubeconfig, directory):
        self.admin_kubeconfig, self.directory = admin_kubeconfig, directory
        self.kubeconfig = create_user(admin_kubeconfig, "team", directory / "user")
        # The controller manager would create this account.
        run_kubectl(self.kubeconfig, "--namespace=team", "create", "serviceaccount", "default")
        self.client, self.admin = NamespaceClient("team", self.kubeconfig), NamespaceClient("team", admin_kubeconfig)
        self.controller_client = None

    def apply_sweep(self, sweep, settings, overlay=DEPLOY / "base", **options):
        """Apply the sweep as the user, and return its runs."""
        (file := self.directory / f"{sweep}.yaml").write_text(json.dumps(settings))
        manifests = Path(tempfile.mkdtemp(dir=self.directory))
        run_sweep(file, manifests=manifests, overlay=overlay, namespace="team", **options)
        run_kubectl(self.kubeconfig, "apply", "--warnings-as-errors", "--validate=strict", "-k", manifests)
        return list_sweep_runs(self.client, sweep=sweep)

    def create_controller(self, run, *, shares_pod=False):
        if not self.controller_client:
            path = self.directory / "controller"
            create_account_kubeconfig(self.admin_kubeconfig, "team", "foxfleet-controller", path)
            self.controller_client = NamespaceClient("team", path)
        return SlotController(self.controller_client, run.slot, owner=OWNER, shares_pod=shares_pod)

    def start_slot(self, run, **options):
        controller = self.create_controller(run, **options)
        controller.create_workloads(Path(tempfile.mkdtemp(dir=self.directory)))
        return controller

    def get_status(self, sweep):
        return get_sweep_status(self.client, list_sweep_runs(self.client, sweep=sweep))

    def get_states(self, sweep):
        return [run["state"] for run in self.get_status(sweep)["runs"]]


@pytest.fixture(scope="module")
def namespace(admin_kubeconfig, tmp_path_factory):
    return SharedNamespace(admin_kubeconfig, tmp_path_factory.mktemp("queue"))


def test_each_run_gets_own_credentials_and_pods_sized_for_its_config(namespace):
    variants = {"small": {}, "large": {"replay.memory": "16GiB", "actors": 3, "shards": 1}}
    overlay = write_overlay(namespace.directory / "gpu", "any", "overlays/grf", components=["nvidia-runtime"])
    runs = namespace.apply_sweep("sizes", {"variants": variants}, overlay, parallelism=2)
    (job,) = namespace.client.list_objects("Job", f"{names.SWEEP_LABEL}=sizes")
    assert (job["spec"]["completions"], job["spec"]["parallelism"]) == (2, 2)
    assert {runs[0].get_template(service)["spec"]["replicas"] for service in names.SERVICES} == {0}
    controllers, sizes = [namespace.start_slot(run) for run in runs], []
    for run in runs:
        replay, learner = run.get_workload("replay"), get_pod_spec(run.get_workload("learner"))
        limit = get_main_container(get_pod_spec(replay))["resources"]["limits"]["memory"]
        storage = replay["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"]
        sizes.append((limit, storage, run.get_replicas("replay"), run.get_replicas("actor"), str(run.get_bounds())))
        assert (learner["runtimeClassName"], get_main_container(learner)["image"]) == (
            "nvidia",
            "foxfleet-learner-cuda:local",
        )
    assert sizes == [("6Gi", "10Gi", 2, 8, "2-32"), ("20992Mi", "36Gi", 1, 3, "None")]
    assert len({namespace.client.get_object("Secret", run.id)["data"]["ca.crt"] for run in runs}) == 2

    scale_run(runs[0], actors="5", shards=3)
    assert [run.get_replicas("actor") for run in runs] == [5, 3]
    controllers[0].delete_workloads()
    assert [len(run.find_workloads()) for run in runs] == [0, 3]
    assert len(namespace.client.list_objects("Secret", f"{names.SWEEP_LABEL}=sizes")) == 1
    assert len(namespace.client.list_objects("PersistentVolumeClaim", f"{names.SWEEP_LABEL}=sizes")) == 2


def test_shared_pod_has_one_gpu_and_distinct_ports_that_prometheus_maps_to_runs(namespace):
    overlay = write_overlay(namespace.directory / "shared", "any", "base", components=["gpu"])
    runs = namespace.apply_sweep("shared", {"seeds": 9, "actors": 2}, overlay, runs_per_pod=8)
    namespace.start_slot(runs[0], shares_pod=True)
    template = runs[0].find_workloads()["learner"]["spec"]["template"]
    namespace.client.create_object({"kind": "Pod"} | template | {"metadata": {"name": "validated"}})
    containers = template["spec"]["containers"]
    assert [container["resources"]["limits"].get("nvidia.com/gpu") for container in containers] == ["1"] + [None] * 24
    ports = [port["containerPort"] for container in containers for port in container["ports"]]
    assert len(set(ports)) == 32

    (job,) = YAML(typ="safe").load(MONITORING / "prometheus.yaml")["scrape_configs"]
    (pattern,) = (rule["regex"] for rule in job["relabel_configs"] if rule.get("target_label") == "run")
    assert pattern in (DEPLOY / "components/pod-monitor/pod-monitor.yaml").read_text()
    run_names = template["metadata"]["annotations"][names.RUNS_ANNOTATION]
    labels = [re.fullmatch(pattern, f"{port};{run_names}")[1] for port in ports]
    assert labels == [run.name for run in runs[:8]] + [run.name for run in runs[:8] for _ in range(3)]
    with pytest.raises(FoxfleetError, match="shares a pod"):
        scale_run(runs[1], actors="3", shards=None)


def test_reapplied_sweep_supersedes_its_job_and_repeats_only_unfinished_runs(namespace):
    finished, failed, running, _ = namespace.apply_sweep("again", {"seeds": 4, "steps": 100})
    old_controller = namespace.start_slot(running)
    finished.write_status(Status(state=Status.FINISHED, env_steps=100, total_steps=100, eval_return=2))
    failed.write_status(Status(state=Status.FAILED, failure="no such mixer"))
    assert namespace.get_states("again") == ["finished", "failed", "starting", "queued"]
    table = format_sweep_status(namespace.get_status("again"))
    assert re.search(r"base/seed-0 +100/100 +return 2.00 +finished", table) and "failed: no such mixer" in table
    assert not old_controller.is_superseded()

    runs = namespace.apply_sweep("again", {"seeds": 3, "steps": 100})
    assert old_controller.is_superseded()
    assert [len(namespace.create_controller(run).pending_runs) for run in runs] == [0, 1, 1]
    runs = namespace.apply_sweep("again", {"seeds": 3, "steps": 200})
    assert namespace.get_states("again") == ["queued"] * 3
    assert len(namespace.create_controller(runs[0]).pending_runs) == 1
    with pytest.raises(FoxfleetError, match="did you mean 'base/seed-1'"):
        list_sweep_runs(namespace.client, sweep="again", name="base/sed-1")
    with pytest.raises(FoxfleetError, match="has no sweep 'agian'"):
        list_sweep_runs(namespace.client, sweep="agian")


def test_fetch_replaces_only_its_own_unmodified_copies(namespace, tmp_path, monkeypatch):
    def write_run(run, output_directory):
        output_directory.mkdir()
        (output_directory / "steps").write_text(str(run.report.status.env_steps))

    def fetch(state, env_steps):
        for run in runs[:2]:
            run.write_status(Status(state=state, env_steps=env_steps))
        lines = []
        fetch_sweep(list_sweep_runs(namespace.client, sweep="copies"), tmp_path, lines.append)
        return [line.partition("  ")[2] for line in lines]

    monkeypatch.setattr("foxfleet.cluster.fetch_sweep.fetch_run", write_run)
    runs = namespace.apply_sweep("copies", {"seeds": 3, "variants": {"it's $(mine)": {}}})
    for run in runs[:2]:
        namespace.start_slot(run)
        namespace.admin.patch_object("PersistentVolumeClaim", f"{run.id}/status", {"status": {"phase": "Bound"}})
    assert fetch(Status.RUNNING, 1) == ["fetched before its end"] * 2 + ["skipped: it has not trained yet"]
    assert fetch(Status.FINISHED, 2)[:2] == ["fetched"] * 2
    assert fetch(Status.FINISHED, 2)[:2] == ["up to date"] * 2
    assert (tmp_path / runs[0].name).with_name("label.txt").read_text() == "it's $(mine)\n"

    (tmp_path / runs[0].name / "notes.txt").touch()
    with pytest.raises(FoxfleetError, match="1 of 3 runs were not fetched"):
        fetch(Status.FINISHED, 3)
    assert [(tmp_path / run.name / "steps").read_text() for run in runs[:2]] == ["2", "3"]


def test_crash_loop_is_detected_only_without_progress():
    def find_error(restart_count, env_steps):
        container = {"restartCount": restart_count, "ready": False, "state": {"waiting": {"reason": "Crash"}}}
        pod = {"metadata": {"uid": "1", "name": "actor"}, "status": {"containerStatuses": [container]}}
        return detector.find_error([pod], env_steps)

    detector = CrashLoopDetector()
    assert [find_error(count, env_steps=count) for count in range(10)] == [""] * 10
    # A learner that resumes from its checkpoint repeats steps, which is not progress.
    assert find_error(9 + MAX_RESTARTS_WITHOUT_PROGRESS - 1, env_steps=5) == ""
    assert (
        find_error(9 + MAX_RESTARTS_WITHOUT_PROGRESS, env_steps=8) == "actor restarted 3 times without progress: Crash"
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"namespace": "Team A"}, "invalid namespace name"),
        ({"namespace": "team", "manifests": None}, "requires --manifests"),
        ({"parallelism": 2}, "require --namespace"),
        ({"namespace": "team", "parallelism": 3, "runs_per_pod": 2}, "must be a multiple"),
        ({"namespace": "team", "runs_per_pod": 2, "assignments": ["actors=50"]}, "the limit is 39"),
    ],
)
def test_invalid_queue_options_write_nothing(tmp_path, options, expected):
    (file := tmp_path / "sweep.yaml").write_text("seeds: 2")
    with pytest.raises(FoxfleetError, match=expected):
        run_sweep(file, **{"manifests": tmp_path / "manifests", "overlay": DEPLOY / "base"} | options)
    assert not (tmp_path / "manifests").exists()


def test_overlay_without_queue_component_is_rejected(tmp_path):
    (file := tmp_path / "sweep.yaml").write_text("seeds: 2")
    with pytest.raises(FoxfleetError, match="components/queue"):
        run_sweep(
            file, manifests=tmp_path / "out", overlay=shutil.copytree(DEPLOY / "base", tmp_path / "base"), namespace="a"
        )


def test_distinct_sweep_names_give_distinct_dns_labels():
    labels = [build_sweep_name(text) for text in ("a-b", "a_b", "A-b", "é", "", "x" * 99, "x" * 100, "1e3")]
    assert len(set(labels)) == len(labels) and labels[0] == "a-b"
    assert all(re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?", label) for label in labels)
