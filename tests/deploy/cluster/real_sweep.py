"""Sweeps on real pods, as a user with rights in one namespace under a quota. The tests depend on their order."""

import json
import math
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from deploy.cluster.control_plane import create_user
from deploy.cluster.namespace import ADMIN_KUBECONFIG, RPC_CLIENT_SCRIPT, ClusterNamespace, build_patch
from deploy.cluster.tools import build_kubectl_command, read_dashboard_queries, run_kubectl, substitute_variables
from foxfleet.reports.comparison import compare_runs
from support.factories import SMALL
from support.processes import format_set_options, read_summary, run_foxfleet

pytestmark = pytest.mark.timeout(1800)

SETTINGS = {"env": "switch4", "learner.threads": 1, "replay.memory": "64MiB", "log_every_steps": 500}
SETTINGS |= {"eval.every_steps": 1000, "eval.episodes": 4, "eval.final_episodes": 4}
# The first variant's learner waits for its actors, and the second variant's actors wait for their learner.
STUDY = SETTINGS | {
    "seeds": 2,
    "variants": {"Actor bound": {"replay.ratio": 0.1}, "Learner bound": {"replay.ratio": 16}},
}
ACTOR_BOUND, LEARNER_BOUND = "Actor-bound/seed-0", "Learner-bound/seed-0"
FINAL_STEPS = 3000
# Enough for two runs, and for the volumes that ended runs keep.
QUOTA = (
    "pods=15,services=2,secrets=4,persistentvolumeclaims=10,requests.cpu=1500m,requests.memory=8Gi,limits.memory=40Gi"
)


class SweepNamespace(ClusterNamespace):
    def __init__(self, directory):
        super().__init__(directory)
        self.max_concurrent_runs = 0

    def apply_sweep(self, name, settings, *options):
        def build_cpu_patch(service, cpu):
            path = "/spec/template/spec/containers/0/resources/requests/cpu"
            return build_patch("Deployment|StatefulSet", service, {"op": "replace", "path": path, "value": cpu})

        autoscale = {"op": "replace", "path": "/metadata/annotations/foxfleet~1autoscale", "value": "1-3"}
        patches = [build_cpu_patch("actor", "50m"), build_cpu_patch("learner", "200m")]
        overlay = self.write_overlay(
            "overlays/study", patches=[*patches, build_patch("Deployment", "actor", autoscale)]
        )
        (file := self.directory / f"{name}.yaml").write_text(json.dumps(settings))
        manifests = Path(tempfile.mkdtemp(dir=self.directory))
        location = [f"--manifests={manifests}", f"--namespace={self.name}", f"--overlay={overlay}"]
        run_foxfleet("sweep", file, *location, *format_set_options(SMALL), *options)
        self.run_kubectl("apply", "--warnings-as-errors", "-k", manifests)

    def read_reports(self, sweep="study"):
        """Return each run's status and id from its ConfigMap, by name, which is faster than `cluster status`."""
        self.max_concurrent_runs = max(self.max_concurrent_runs, len(self.list_pods("learner")))
        return {
            item["data"]["name"]: json.loads(item["data"].get("status", "{}")) | {"id": item["metadata"]["name"]}
            for item in self.get_object("configmaps", f"--selector=foxfleet/sweep={sweep}")["items"]
        }

    def get_env_steps(self, run):
        return int(self.read_reports()[run].get("envSteps", 0))

    def wait_for_progress(self, run):
        initial_steps = self.get_env_steps(run)
        self.wait_until(lambda: self.get_env_steps(run) > initial_steps)

    def find_pod(self, run, service):
        """Return a running pod of `service` in `run`, or None."""
        pods = [pod for pod in self.list_pods(service) if pod["metadata"]["annotations"]["foxfleet/runs"] == run]
        running_pods = [pod for pod in pods if pod["status"]["phase"] == "Running"]
        return next((pod for pod in running_pods if "deletionTimestamp" not in pod["metadata"]), None)

    def list_names(self, kinds, selector):
        return [item["metadata"]["name"] for item in self.get_object(kinds, f"--selector={selector}")["items"]]

    def wait_for_sweep(self, sweep):
        self.wait_until(
            lambda: self.read_reports(sweep) and not self.list_names("jobs", "foxfleet/sweep"), timeout=1200
        )
        assert self.list_names("pods,services,secrets,statefulsets,deployments,networkpolicies", "foxfleet/slot") == []
        self.wait_until(lambda: not self.list_names("pvc", "app.kubernetes.io/component=replay"))


@pytest.fixture(scope="module")
def namespace(tmp_path_factory):
    namespace = SweepNamespace(tmp_path_factory.mktemp("sweep"))
    try:
        namespace.kubeconfig = create_user(ADMIN_KUBECONFIG, namespace.name, namespace.directory / "kubeconfig")
        run_kubectl(ADMIN_KUBECONFIG, f"--namespace={namespace.name}", "create", "quota", "quota", f"--hard={QUOTA}")
        # Effectively unlimited. A later test ends the runs by lowering it.
        namespace.apply_sweep("study", STUDY | {"steps": 10**9}, "--parallelism=2")
        with namespace.forward_prometheus("deployment/foxfleet-monitoring"):
            yield namespace
    finally:
        namespace.delete()


def test_user_has_no_rights_outside_namespace(namespace):
    for action in ("create namespaces", "list pods --namespace=default", f"delete quota --namespace={namespace.name}"):
        command = build_kubectl_command(namespace.kubeconfig, "auth", "can-i", *action.split())
        assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == "no", action


def test_two_runs_train_while_two_are_queued(namespace):
    for run in (ACTOR_BOUND, LEARNER_BOUND):
        namespace.wait_for_progress(run)
    assert [run["state"] for run in namespace.get_status()["runs"]] == ["running", "running", "queued", "queued"]
    print(namespace.run_cluster_command("status").stdout, namespace.run_kubectl("get", "pods"))


def test_autoscaler_adds_and_removes_actor_pods(namespace):
    for run, expected_count in ((ACTOR_BOUND, 3), (LEARNER_BOUND, 1)):
        namespace.wait_until(lambda run=run, count=expected_count: namespace.read_reports()[run].get("actors") == count)
    logs = namespace.run_kubectl("logs", "--selector=app.kubernetes.io/component=controller", "--tail=-1")
    # Any learner waits for actors while its buffer fills, so the second run may have been scaled up first.
    assert "scaling the actors from 2 to 3" in logs and re.search("scaling the actors from [23] to 1", logs), logs
    namespace.run_cluster_command("scale", f"--run={ACTOR_BOUND}", "--actors=1")
    namespace.wait_until(lambda: namespace.read_reports()[ACTOR_BOUND].get("actors") == 1)


def test_actor_is_rejected_by_other_run(namespace):
    def call_run(run, *credentials):
        """Call the services of `run` from an actor of ACTOR_BOUND."""
        shard = namespace.find_pod(run, "replay")
        authority = namespace.run_kubectl("exec", shard["metadata"]["name"], "--", "cat", "/credentials/ca.crt")
        addresses = [f"{namespace.read_reports()[run]['id']}:7600", f"{shard['status']['podIP']}:7601"]
        actor = namespace.find_pod(ACTOR_BOUND, "actor")["metadata"]["name"]
        command = ["python", "-c", RPC_CLIENT_SCRIPT, *addresses, authority, *credentials]
        return json.loads(namespace.run_kubectl("exec", actor, "--", *command))

    # The calls reach the actor's own services, which reject their protocol version.
    assert call_run(ACTOR_BOUND, "/credentials") == ["FAILED_PRECONDITION"] * 3
    assert call_run(LEARNER_BOUND, "/credentials", "/credentials/metrics") == ["UNAVAILABLE"] * 6


def test_every_query_of_both_dashboards_returns_data(namespace):
    def list_empty_queries():
        empty_queries = []
        for name, expression in read_dashboard_queries().items():
            is_overview = name.startswith("dashboard-runs")
            variables = {"namespace": namespace.name, "sweep": "study", "run": ".*" if is_overview else LEARNER_BOUND}
            values = namespace.query_metric(substitute_variables(expression, **variables)) or []
            if not (values and all(map(math.isfinite, values))) or (is_overview and len(values) != 2):
                empty_queries.append(name)
        return empty_queries

    with suppress(AssertionError):  # The next assertion lists the queries without data.
        namespace.wait_until(lambda: not list_empty_queries(), timeout=240)
    assert list_empty_queries() == []


def test_sweep_is_fetched_during_training(namespace):
    output = namespace.run_cluster_command("fetch", namespace.directory / "fetched").stdout
    assert (output.count("fetched before its end"), output.count("skipped")) == (2, 2)


@pytest.mark.parametrize("service", ["learner", "controller"])
def test_run_resumes_after_pod_deletion(namespace, service):
    initial_steps, old_learner = namespace.get_env_steps(LEARNER_BOUND), namespace.find_pod(LEARNER_BOUND, "learner")
    stateful_set = namespace.get_object("statefulset", old_learner["metadata"]["ownerReferences"][0]["name"])
    pod = old_learner["metadata"] if service == "learner" else stateful_set["metadata"]["ownerReferences"][0]
    namespace.run_kubectl("delete", "pod", pod["name"])

    def read_new_log():
        learner = namespace.find_pod(LEARNER_BOUND, "learner")
        is_new = learner and learner["metadata"]["uid"] != old_learner["metadata"]["uid"]
        return is_new and namespace.run_kubectl("logs", learner["metadata"]["name"]).partition("resuming from step ")[2]

    assert int(namespace.wait_until(read_new_log).split()[0]) >= initial_steps
    namespace.wait_for_progress(LEARNER_BOUND)


def test_all_runs_finish_two_at_a_time_and_are_fetched_and_reported(namespace):
    initial_steps = namespace.get_env_steps(ACTOR_BOUND)
    namespace.apply_sweep("study", STUDY | {"steps": FINAL_STEPS}, "--parallelism=2")
    namespace.wait_for_sweep("study")
    runs = namespace.get_status()["runs"]
    assert [run["state"] for run in runs] == ["finished"] * 4, runs
    assert namespace.max_concurrent_runs == 2
    assert runs[0]["env_steps"] >= initial_steps
    assert namespace.query_metric('last_over_time(foxfleet_run_state{state="finished"}[1h])') == [1] * 4
    assert namespace.query_metric("ALERTS") == []

    output_directory = namespace.directory / "fetched"
    namespace.run_cluster_command("fetch", output_directory)
    assert [read_summary(output_directory / run["run"])["env_steps"] for run in runs] == [
        run["env_steps"] for run in runs
    ]
    assert namespace.run_cluster_command("fetch", output_directory).stdout.count("up to date") == 4
    # The first seeds trained for longer, and a report does not pool runs of different lengths.
    for seed in range(2):
        paths = sorted(output_directory.glob(f"*/seed-{seed}"))
        returns = {row.name: row.by_run["eval_return"] for row in compare_runs(paths).rows}
        expected_returns = [[read_summary(path)["eval_return"]] for path in paths]
        assert returns == dict(zip(STUDY["variants"], expected_returns, strict=True))
    output = run_foxfleet("report", output_directory, cwd=namespace.directory).stdout
    assert all(variant in output for variant in STUDY["variants"])


def test_runs_share_pod_and_failed_run_frees_its_resources(namespace):
    variants = {"vdn": {"mixer": "vdn"}, "qmix": {}, "broken": {"env_args.colour": "red"}}
    namespace.apply_sweep("small", SETTINGS | {"steps": FINAL_STEPS, "variants": variants}, "--runs-per-pod=2")
    (pod,) = namespace.wait_until(lambda: namespace.list_pods("learner"))
    assert len(pod["spec"]["containers"]) == 5

    (job,) = namespace.list_names("jobs", "foxfleet/sweep=small")
    namespace.run_kubectl("patch", "job", job, '--patch={"spec": {"suspend": true}}')
    namespace.wait_until(lambda: not namespace.list_names("pods", "foxfleet/sweep=small"))
    assert {run["state"] for run in namespace.get_status("--sweep=small")["runs"]} == {"stopped"}
    namespace.run_kubectl("patch", "job", job, '--patch={"spec": {"suspend": false}}')

    namespace.wait_for_sweep("small")
    runs = namespace.get_status("--sweep=small")["runs"]
    assert [run["state"] for run in runs] == ["finished", "finished", "failed"] and "colour" in runs[2]["failure"]
    for run in runs[:2]:
        for metric in ("foxfleet_run_steps", "foxfleet_actor_steps_total", "foxfleet_replay_episodes"):
            assert (
                len(namespace.query_metric(f'last_over_time({metric}{{sweep="small", run="{run["run"]}"}}[1h])')) == 1
            )
    assert "several sweeps" in namespace.run_cluster_command("fetch", namespace.directory / "small", status=2).stderr
    namespace.run_cluster_command("fetch", namespace.directory / "small", "--sweep=small")
    for run in runs[:2]:
        assert read_summary(namespace.directory / "small" / run["run"])["env_steps"] == run["env_steps"]


def test_crash_looping_run_fails_and_frees_its_resources(namespace):
    namespace.apply_sweep("small", SETTINGS | {"steps": FINAL_STEPS, "variants": {"vdn": {"mixer": "qplex"}}})
    namespace.wait_for_sweep("small")
    status = namespace.get_status("--sweep=small", "--run=vdn/seed-0")
    assert status["state"] == "failed" and "mixer was 'vdn' and is now 'qplex'" in status["failure"]


def test_sweep_is_deleted_by_label(namespace):
    namespace.run_kubectl("delete", "jobs,statefulsets,deployments,configmaps,pvc", "--selector=foxfleet/sweep=small")
    assert {run["sweep"] for run in namespace.get_status()["runs"]} == {"study"}
    assert len(namespace.list_names("pvc", "foxfleet/sweep")) == 4
