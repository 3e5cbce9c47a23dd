"""The manifests, and the Kubernetes client code, against a real API server. It has no node, so no pod runs."""

import json
import subprocess
import sys
from base64 import b64decode
from importlib.metadata import version

import pytest
from ruamel.yaml import YAML

from deploy.cluster.control_plane import create_account_kubeconfig, write_kubeconfig
from deploy.cluster.tools import (
    DEPLOY,
    build_kubectl_command,
    find_free_port,
    run_command,
    run_kubectl,
    write_overlay,
)
from foxfleet.cluster.autoscaler import Autoscaler
from foxfleet.cluster.client import NamespaceClient
from foxfleet.cluster.controller import SCALE_DOWN_DELAY_SECONDS, Controller, scale_to_zero
from foxfleet.cluster.fetch import fetch_run
from foxfleet.cluster.names import SERVICES
from foxfleet.cluster.provision import provision_secrets
from foxfleet.cluster.repairs import replace_outdated_learner, resize_to_fit_config
from foxfleet.cluster.runs import RunClient
from foxfleet.cluster.scaling import scale_run
from foxfleet.cluster.status import format_run_status, get_run_status
from foxfleet.install.smac_game import ARCHIVE_PASSWORD
from foxfleet.install.smac_sources import GAME_URL, LICENCE_URL
from foxfleet_core.config.loading import read_settings, resolve_config
from foxfleet_core.errors import FoxfleetError
from foxfleet_proto.v1.learner_pb2 import Status, TimeBreakdown
from support.paths import REPOSITORY
from support.processes import run_foxfleet

pytestmark = pytest.mark.slow

OVERLAYS = sorted(path.name for path in (DEPLOY / "overlays").iterdir())
CRASHING_CONTAINER = {
    "name": "main",
    "ready": False,
    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
    "lastState": {"terminated": {"exitCode": 2, "reason": "Error", "message": "log\nerror: no such mixer\n"}},
}


def apply_dry_run(admin_kubeconfig, overlay):
    """Dry-run `overlay` and return its objects. The Namespace is created, because Pod Security reads its labels."""
    objects = list(YAML(typ="safe").load_all(run_kubectl(admin_kubeconfig, "kustomize", overlay)))
    run_kubectl(
        admin_kubeconfig,
        "apply",
        "-f-",
        input=json.dumps(next(manifest for manifest in objects if manifest["kind"] == "Namespace")),
    )
    run_kubectl(
        admin_kubeconfig, "apply", "--dry-run=server", "--warnings-as-errors", "--validate=strict", "-k", overlay
    )
    return objects


@pytest.mark.parametrize("name", OVERLAYS)
def test_overlay_passes_dry_run_and_uses_dockerfile_targets(admin_kubeconfig, name):
    objects = apply_dry_run(admin_kubeconfig, DEPLOY / "overlays" / name)
    assert {manifest["metadata"].get("namespace") for manifest in objects if manifest["kind"] != "Namespace"} == {
        f"foxfleet-{name}"
    }
    assert not [manifest for manifest in objects if manifest["kind"].startswith("Cluster")], (
        "two runs can share a cluster"
    )
    assert not [
        manifest for manifest in objects if manifest["kind"] == "Secret" and manifest.keys() & {"data", "stringData"}
    ]
    pods = [manifest["spec"]["template"]["spec"] for manifest in objects if "template" in manifest.get("spec", {})]
    assert len(pods) == 6
    for container in (container for pod in pods for container in pod["containers"]):
        assert container["resources"]["requests"]["cpu"] and container["resources"]["limits"]["memory"]
        if container["image"].startswith("foxfleet-"):
            target = container["image"].removeprefix("foxfleet-").removesuffix(":local")
            assert f" AS {target}\n" in (DEPLOY / "Dockerfile").read_text()


def test_custom_overlay_passes_unless_it_violates_pod_security(admin_kubeconfig, tmp_path):
    overlay = write_overlay(tmp_path / "own", "own", "overlays/grf", components=["pod-monitor"], config={"seed": 3})
    objects = {
        manifest["kind"] + "/" + manifest["metadata"]["name"]: manifest
        for manifest in apply_dry_run(admin_kubeconfig, overlay)
    }
    volumes = objects["StatefulSet/learner"]["spec"]["template"]["spec"]["volumes"]
    (config,) = (volume["configMap"]["name"] for volume in volumes if volume["name"] == "config")
    assert json.loads(objects[f"ConfigMap/{config}"]["data"]["config.yaml"]) == {"seed": 3}
    assert "PodMonitor/foxfleet" in objects

    patch = [{"op": "remove", "path": "/spec/template/spec/securityContext"}]
    patches = [{"target": {"name": "actor"}, "patch": json.dumps(patch)}]
    with pytest.raises(AssertionError, match="would violate PodSecurity"):
        apply_dry_run(admin_kubeconfig, write_overlay(tmp_path / "unsafe", "unsafe", "base", patches=patches))


@pytest.mark.parametrize("path", sorted(DEPLOY.rglob("config.yaml")), ids=lambda path: path.parent.name)
def test_every_config_resolves(path):
    assert resolve_config(read_settings(path)).env == read_settings(path)["env"]


def test_dockerfile_downloads_same_game_as_installer():
    assert all(value in (DEPLOY / "Dockerfile").read_text() for value in (GAME_URL, LICENCE_URL, ARCHIVE_PASSWORD))


def test_light_images_exclude_only_unimported_packages(tmp_path):
    run_command(sys.executable, DEPLOY / "requirements.py", tmp_path, cwd=REPOSITORY)
    light_requirements, all_requirements = (
        set((tmp_path / f"{name}.txt").read_text().split()) for name in ("light", "all")
    )
    excluded = {line.partition(">")[0] for line in all_requirements - light_requirements}
    assert "torch" in excluded and all(map(version, excluded))
    modules = ["foxfleet.cli", "foxfleet_replay.service"]
    modules += [f"foxfleet.cluster.{name}" for name in ("slot_controller", "provision", "probe", "archive")]
    assert not excluded & set(
        run_command(sys.executable, "-c", f"import sys, {', '.join(modules)}; print(*sys.modules)").split()
    )


class AppliedOverlay:
    def __init__(self, admin_kubeconfig, directory):
        self.admin_kubeconfig, self.directory, self.name = (
            admin_kubeconfig,
            directory,
            directory.name.replace("_", "-").lower(),
        )
        self.apply_overlay()
        self.run = RunClient(NamespaceClient(self.name, admin_kubeconfig))

    def apply_overlay(self):
        run_kubectl(
            self.admin_kubeconfig,
            "apply",
            "-k",
            write_overlay(self.directory / "overlay", self.name, "overlays/quickstart"),
        )

    def run_kubectl(self, *arguments, **options):
        return run_kubectl(self.admin_kubeconfig, f"--namespace={self.name}", *arguments, **options)

    def create_kubeconfig(self, account):
        return create_account_kubeconfig(self.admin_kubeconfig, self.name, account, self.directory / account)

    def create_controller_client(self):
        """Return a client with the permissions of the controller's service account."""
        return RunClient(NamespaceClient(self.name, self.create_kubeconfig("controller")))

    def create_controller(self):
        return Controller(self.create_controller_client(), Autoscaler(window_seconds=10))

    def create_pod(self, service, **labels):
        """Create the first pod of `service`, as its StatefulSet would."""
        template = self.run.get_workload(service)["spec"]["template"]
        template["metadata"]["name"], template["spec"]["serviceAccountName"] = f"{service}-0", "controller"
        template["metadata"]["labels"] |= labels
        if service == "replay":
            template["spec"]["volumes"].append({"name": "data", "emptyDir": {}})
        self.run.namespace.create_object({"kind": "Pod"} | template)

    def set_status(self, kind, name, **status):
        self.run.namespace.patch_object(kind, f"{name}/status", {"status": status})

    def get_replicas(self):
        return [self.run.get_replicas(service) for service in SERVICES]


@pytest.fixture
def deployment(admin_kubeconfig, tmp_path):
    return AppliedOverlay(admin_kubeconfig, tmp_path)


def test_secrets_are_unique_per_deployment_and_persist(deployment, admin_kubeconfig, tmp_path):
    def provision_and_read(deployment):
        provision_secrets(NamespaceClient(deployment.name, deployment.create_kubeconfig("provision")))
        secrets = json.loads(deployment.run_kubectl("get", "secrets", "--output=json"))["items"]
        return {key: b64decode(value) for secret in secrets for key, value in secret["data"].items()}

    first_secrets = provision_and_read(deployment)
    assert (
        first_secrets.keys() == {"ca.crt", "tls.crt", "tls.key", "password"}
        and b"PRIVATE KEY" in first_secrets["tls.key"]
    )
    deployment.apply_overlay()
    assert provision_and_read(deployment) == first_secrets
    (tmp_path / "second").mkdir()
    assert not set(first_secrets.values()) & set(
        provision_and_read(AppliedOverlay(admin_kubeconfig, tmp_path / "second")).values()
    )


@pytest.mark.parametrize(
    ("account", "denied_actions"),
    [
        ("controller", ["get secret/credentials", "patch deployment/actor", "create pods", "patch configmap/other"]),
        ("provision", ["list secrets", "get secret/other", "create secrets"]),
    ],
)
def test_service_account_has_least_privilege(deployment, account, denied_actions):
    kubeconfig = deployment.create_kubeconfig(account)
    for action in denied_actions:
        command = build_kubectl_command(kubeconfig, "auth", "can-i", f"--namespace={deployment.name}", *action.split())
        assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == "no", action


def test_controller_scales_up_only_when_autoscaler_is_enabled(deployment):
    def simulate_high_demand():
        controller = deployment.create_controller()
        for seconds in (0, 20):
            load = TimeBreakdown(training=seconds / 4, waiting_for_actors=seconds * 3 / 4, actors_busy=2 * seconds)
            controller.reconcile(Status(total_steps=9, actors=2, shards=1, load=load), now=seconds)
        return deployment.run.get_replicas("actor")

    assert simulate_high_demand() == 2
    scale_run(deployment.run, actors="1-3", shards=None)
    assert simulate_high_demand() == 3
    scale_run(deployment.run, actors="2", shards=None)
    assert simulate_high_demand() == 2


@pytest.mark.parametrize("state", [Status.FINISHED, Status.NON_FINITE])
def test_ended_run_is_scaled_to_zero_and_status_persists(deployment, state):
    controller, final_status = (
        deployment.create_controller(),
        Status(state=state, env_steps=9, total_steps=9, eval_return=1.5),
    )
    assert get_run_status(deployment.run)["state"] == "starting"
    assert not controller.reconcile(final_status, now=0)
    assert not controller.reconcile(None, now=1)
    assert not controller.reconcile(final_status, now=SCALE_DOWN_DELAY_SECONDS), "a learner restart resets the delay"
    assert controller.reconcile(final_status, now=2 * SCALE_DOWN_DELAY_SECONDS)
    scale_to_zero(deployment.create_controller_client())
    assert deployment.get_replicas() == [0, 0, 0]
    output = json.loads(
        run_foxfleet("cluster", "status", deployment.name, "--json", "--kubeconfig", deployment.admin_kubeconfig).stdout
    )
    assert (output["state"], output["eval_return"], output["eval_win_rate"]) == (
        Status.State.Name(state).lower(),
        1.5,
        None,
    )
    with pytest.raises(FoxfleetError, match="has ended"):
        scale_run(deployment.run, actors="4", shards=None)


def test_status_reports_learner_pod_error(deployment):
    deployment.run.write_status(Status(env_steps=5000, total_steps=9000))
    deployment.run_kubectl("patch", "configmap/status", "--patch", '{"data": {"time": "0"}}')
    deployment.create_pod("learner")
    deployment.set_status("Pod", "learner-0", containerStatuses=[CRASHING_CONTAINER])
    output = format_run_status(get_run_status(deployment.run))
    assert all(text in output for text in ("unreachable", "5,000/9,000", "0/1 ready", "(status 2): no such mixer"))


def test_controller_deletes_learner_only_if_it_fails_with_outdated_template(deployment):
    run = deployment.create_controller_client()
    deployment.create_pod("learner", **{"controller-revision-hash": "first"})
    healthy = {"name": "main", "ready": True, "state": {"running": {}}}
    for revision, container, pod_count in [
        ("second", healthy, 1),
        ("first", CRASHING_CONTAINER, 1),
        ("second", CRASHING_CONTAINER, 0),
    ]:
        deployment.set_status("StatefulSet", "learner", updateRevision=revision)
        deployment.set_status("Pod", "learner-0", containerStatuses=[container])
        replace_outdated_learner(run)
        assert len(run.list_pods()) == pod_count


def test_controller_raises_limits_and_volume_that_are_too_small_for_config(deployment):
    def resize_and_read(settings):
        resize_to_fit_config(run, resolve_config(settings))
        claim = run.namespace.list_objects("PersistentVolumeClaim", "app.kubernetes.io/component=replay")[0]
        limits = [pod["spec"]["containers"][0]["resources"]["limits"]["memory"] for pod in run.list_pods()]
        return [*limits, claim["spec"]["resources"]["requests"]["storage"]]

    run = deployment.create_controller_client()
    for service in ("learner", "replay"):
        deployment.create_pod(service)
    storage_class = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "expandable"}}
    storage_class |= {"provisioner": "example.com/test", "allowVolumeExpansion": True}
    deployment.run_kubectl("apply", "-f-", input=json.dumps(storage_class))
    spec = deployment.run.get_workload("replay")["spec"]["volumeClaimTemplates"][0]["spec"]
    metadata = {"name": "data-replay-0", "labels": {"app.kubernetes.io/component": "replay"}}
    deployment.run.namespace.create_object(
        {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec | {"storageClassName": "expandable"}}
    )
    deployment.set_status("PersistentVolumeClaim", "data-replay-0", phase="Bound", capacity={"storage": "2Gi"})
    assert resize_and_read({"replay": {"memory": "512MiB"}}) == ["4Gi", "1536Mi", "2Gi"]
    assert resize_and_read({"explore": "none", "learner": {"cache_memory": "4GiB"}}) == ["7Gi", "5632Mi", "9Gi"]


def test_fetch_does_not_bind_volume_of_run_that_has_not_started(deployment, tmp_path):
    with pytest.raises(FoxfleetError, match="has not started"):
        fetch_run(deployment.run, tmp_path / "fetched")
    assert deployment.run.list_pods() == []


def test_scale_changes_nothing_if_any_argument_is_invalid(deployment):
    scale_run(deployment.run, actors="4-8", shards=3)
    for actors, shards, expected in [
        (None, None, "is required"),
        ("-1", 4, "expects a count"),
        ("9-2", 4, "invalid actor range"),
        ("1", 2, "removing a shard"),
    ]:
        with pytest.raises(FoxfleetError, match=expected):
            scale_run(deployment.run, actors=actors, shards=shards)
    assert deployment.get_replicas() == [4, 3, 1] and str(deployment.run.get_bounds()) == "4-8"


def test_invalid_namespace_or_kubeconfig_reports_cause(admin_kubeconfig, tmp_path):
    (tmp_path / "malformed").write_text("{ not yaml")
    server, authority = (
        NamespaceClient("any", admin_kubeconfig).api.configuration.host,
        admin_kubeconfig.with_name("apiserver.crt"),
    )
    for name, kubeconfig, expected in [
        ("absent", admin_kubeconfig, "has no complete foxfleet run"),
        ("../secrets", admin_kubeconfig, "invalid namespace name"),
        ("any", tmp_path / "missing", "cannot load"),
        ("any", tmp_path / "malformed", "cannot load"),
        (
            "any",
            write_kubeconfig(tmp_path / "unauthorized", server, authority, "wrong"),
            "rejected the request: Unauthorized",
        ),
        (
            "any",
            write_kubeconfig(tmp_path / "unreachable", f"https://127.0.0.1:{find_free_port()}", authority, "any"),
            "cannot reach",
        ),
    ]:
        with pytest.raises(FoxfleetError, match=expected):
            get_run_status(RunClient(NamespaceClient(name, kubeconfig)))
