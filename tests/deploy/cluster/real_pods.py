"""One run on real pods, from `kubectl apply` to `cluster fetch`. `make test-cluster` runs these in order."""

import json

import pytest

from deploy.cluster.namespace import RPC_CLIENT_SCRIPT, ClusterNamespace
from foxfleet_core.run_directory import RunDirectory
from support.processes import read_summary, run_foxfleet

pytestmark = pytest.mark.timeout(1800)

CONFIG = {
    "env": "switch4",
    # Effectively unlimited. The test ends the run by lowering it.
    "steps": 10**9,
    "learner": {"threads": 1},
    # More than the overlay's shards are sized for.
    "replay": {"memory": "1GiB"},
    "fox": {"count_slots": 2**18},
}

MEMORY_LIMIT_SCRIPT = "from foxfleet_core.memory import get_memory_limit; print(get_memory_limit())"


class DeployedRun(ClusterNamespace):
    def apply_overlay(self, **settings):
        overlay = self.write_overlay("overlays/quickstart", config=CONFIG | settings)
        self.run_kubectl("apply", "--warnings-as-errors", "-k", overlay)

    def read_report(self):
        """Return the learner's status from the ConfigMap, which is faster than `cluster status`."""
        return json.loads(self.get_object("configmap/status").get("data", {}).get("status", "{}"))

    def get_env_steps(self):
        return int(self.read_report().get("envSteps", 0))

    def get_actor_replicas(self):
        return self.get_object("deployment/actor")["spec"]["replicas"]

    def has_actors(self, count):
        """Return whether both the learner's metric and Prometheus's service discovery show `count` actors."""
        connected = self.query_metric('foxfleet_learner_peers{role="actor"}')
        return connected == [count] and self.query_metric('sum(up{service="actor"}) or vector(0)') == [count]

    def wait_for_progress(self):
        initial_steps = self.get_env_steps()
        self.wait_until(lambda: self.get_env_steps() > initial_steps + 5000)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = DeployedRun(tmp_path_factory.mktemp("cluster"))
    try:
        run.apply_overlay()
        with run.forward_prometheus("deployment/monitoring"):
            yield run
    finally:
        run.delete()


def test_win_rate_increases(run):
    run.wait_until(lambda: not run.list_pods("provision"))
    run.wait_until(lambda: run.read_report().get("evalWinRate", 0) >= 0.9, timeout=800)
    run.wait_until(lambda: max(run.query_metric("max_over_time(foxfleet_run_eval_win_ratio[1h])") or [0]) >= 0.9)
    run.run_cluster_command("fetch", run.directory / "partial")
    win_rates = [
        record["eval_win_rate"]
        for record in RunDirectory(run.directory / "partial").read_metrics()
        if "eval_win_rate" in record
    ]
    print("greedy win rates:", win_rates)
    assert win_rates[0] < 0.5 and max(win_rates) >= 0.9


def test_shard_memory_limit_is_raised_to_fit_config(run):
    (shard,) = run.list_pods("replay")
    assert shard["status"]["containerStatuses"][0]["resources"]["limits"]["memory"] == "1792Mi"
    limit = run.run_kubectl("exec", "replay-0", "--", "python", "-c", MEMORY_LIMIT_SCRIPT)
    assert int(limit) == 1792 * 2**20


def test_prometheus_discovers_scaled_actors(run):
    for count in (2, 4, 0, 1):
        run.run_kubectl("scale", "deployment/actor", f"--replicas={count}")
        run.wait_until(lambda count=count: run.has_actors(count))
        if count:
            run.wait_for_progress()
        else:
            assert "running, waiting for an actor" in run.run_cluster_command("status").stdout


def test_scale_adds_shard(run):
    run.run_cluster_command("scale", "--shards=2")
    run.wait_until(lambda: run.query_metric('foxfleet_replay_sampled_bytes_total{instance="replay-1"} > 0'))
    assert "removing a shard" in run.run_cluster_command("scale", "--shards=1", status=2).stderr


@pytest.mark.parametrize(
    ("service", "expected_log"), [("learner", "resuming from step "), ("replay", "restored "), ("actor", None)]
)
def test_run_resumes_after_pod_deletion(run, service, expected_log):
    initial_steps, old_metadata = run.get_env_steps(), run.list_pods(service)[0]["metadata"]
    run.run_kubectl("delete", "pod", old_metadata["name"])
    if expected_log:
        run.wait_until(
            lambda: any(
                pod["metadata"]["name"] == old_metadata["name"] and pod["status"]["phase"] == "Running"
                for pod in run.list_pods(service)
            )
        )
        run.wait_until(lambda: expected_log in run.run_kubectl("logs", old_metadata["name"]))
        restored_count = int(run.run_kubectl("logs", old_metadata["name"]).partition(expected_log)[2].split()[0])
        assert restored_count >= (initial_steps if service == "learner" else 100)
    run.wait_for_progress()
    run.wait_until(lambda: (run.read_report().get("actors"), run.read_report().get("shards")) == (1, 2))
    assert old_metadata["uid"] not in [pod["metadata"]["uid"] for pod in run.list_pods(service)]


def test_pod_without_credentials_is_rejected(run):
    shard = f"{run.list_pods('replay')[0]['status']['podIP']}:7601"
    authority = run.run_kubectl("exec", "deployment/actor", "--", "cat", "/credentials/ca.crt")
    call = ["python", "-c", RPC_CLIENT_SCRIPT, "learner:7600", shard, authority]
    # With credentials, the calls reach the services, which reject their protocol version.
    assert (
        json.loads(run.run_kubectl("exec", "deployment/actor", "--", *call, "/credentials"))
        == ["FAILED_PRECONDITION"] * 3
    )

    template = run.get_object("deployment/actor")["spec"]["template"]["spec"]
    container = {key: template["containers"][0][key] for key in ("name", "image", "securityContext")}
    spec = {
        "containers": [container | {"command": call}],
        "securityContext": template["securityContext"],
        "restartPolicy": "Never",
    }
    # Labelled as an actor, so that a cluster's NetworkPolicies admit it and mutual TLS is what is tested.
    metadata = {"name": "unauthenticated", "labels": {"app.kubernetes.io/component": "actor"}}
    run.run_kubectl(
        "create", "-f-", input=json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    )
    run.wait_until(lambda: run.get_object("pod/unauthenticated")["status"]["phase"] in ("Succeeded", "Failed"))
    assert json.loads(run.run_kubectl("logs", "unauthenticated").splitlines()[-1]) == ["UNAVAILABLE"] * 9
    run.run_kubectl("delete", "pod/unauthenticated")


def test_each_service_passes_its_liveness_probe(run):
    for service in ("learner", "replay", "actor"):
        pod = run.list_pods(service)[0]
        run.run_kubectl(
            "exec", pod["metadata"]["name"], "--", *pod["spec"]["containers"][0]["livenessProbe"]["exec"]["command"]
        )


def test_autoscaler_removes_idle_actors(run):
    run.run_cluster_command("scale", "--actors=5")
    run.wait_until(lambda: run.read_report().get("actors") == 5)
    run.run_cluster_command("scale", "--actors=1-6")
    run.wait_until(lambda: run.get_actor_replicas() < 5)
    assert "scaling the actors from 5 to" in run.run_kubectl("logs", "deployment/controller")
    assert run.get_status()["autoscale"] == "1-6"


def test_finished_run_scales_to_zero_and_is_fetched(run):
    def is_scaled_to_zero():
        return not any(run.list_pods(service) for service in ("learner", "replay", "actor"))

    pods = run.get_object("pods")["items"]
    restarted = [
        pod for pod in pods for container in pod["status"].get("containerStatuses", []) if container["restartCount"]
    ]
    assert [pod["metadata"]["name"] for pod in restarted] == []
    steps = run.get_env_steps() + 30_000
    run.apply_overlay(steps=steps)
    run.wait_until(is_scaled_to_zero)
    status = run.get_status()
    assert status["state"] == "finished" and status["env_steps"] >= steps
    assert run.query_metric('last_over_time(foxfleet_run_state{state="finished"}[1h])') == [1]
    assert run.query_metric("ALERTS") == []
    assert "has ended" in run.run_cluster_command("scale", "--actors=3", status=2).stderr

    run.apply_overlay(steps=steps)
    run.wait_until(lambda: not is_scaled_to_zero())
    run.wait_until(is_scaled_to_zero)
    assert run.get_status()["updates"] == status["updates"], "reapplying must not restart training"

    output_directory = run.directory / "fetched"
    run.run_cluster_command("fetch", output_directory)
    assert (read_summary(output_directory)["env_steps"], read_summary(output_directory)["updates"]) == (
        status["env_steps"],
        status["updates"],
    )
    logged_steps = [record["env_steps"] for record in RunDirectory(output_directory).read_metrics()]
    assert (
        logged_steps == sorted(set(logged_steps))
        and logged_steps[0] < 20_000
        and logged_steps[-1] == status["env_steps"]
    )
    assert json.loads(run_foxfleet("eval", output_directory, "--episodes=4", "--json").stdout)["eval_episodes"] == 4
    assert "never overwritten" in run.run_cluster_command("fetch", output_directory, status=2).stderr
    run.wait_until(lambda: not run.list_pods("fetch"))
