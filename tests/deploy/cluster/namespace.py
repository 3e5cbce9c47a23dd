"""A temporary namespace on the cluster that `make test-cluster` names, for the tests on real pods."""

import json
import os
import secrets
import time
from contextlib import contextmanager, suppress

from deploy.cluster import images
from deploy.cluster.tools import (
    build_kubectl_command,
    find_free_port,
    query_prometheus,
    run_kubectl,
    start_daemon,
    write_overlay,
)
from support.processes import run_foxfleet

ADMIN_KUBECONFIG = os.environ["FOXFLEET_TEST_KUBECONFIG"]
IS_LOCAL_NODE = "FOXFLEET_TEST_OWN_NODE" in os.environ
REGISTRY, TAG = os.environ.get("REGISTRY"), os.environ.get("TAG", "local")

# Runs in a pod, with the arguments LEARNER SHARD AUTHORITY [CREDENTIALS...], and prints the status of each call.
# It trusts the servers' AUTHORITY, so any rejection comes from a server.
RPC_CLIENT_SCRIPT = """
import json, sys, grpc
from foxfleet_proto.v1 import learner_pb2 as pb, learner_pb2_grpc, replay_pb2, replay_pb2_grpc
from foxfleet_core.rpc.certificates import issue_certificates
from foxfleet_core.rpc.transport import CERTIFICATE_NAME

learner_address, shard_address, authority, *directories = sys.argv[1:]

def get_status_code(address, keys, call):
    if keys is None:
        channel = grpc.insecure_channel(address)
    else:
        tls = grpc.ssl_channel_credentials(authority.encode(), *keys)
        channel = grpc.secure_channel(address, tls, [("grpc.ssl_target_name_override", CERTIFICATE_NAME)])
    try:
        call(channel)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"

hello, learner, replay = pb.Hello(protocol=0), learner_pb2_grpc.LearnerStub, replay_pb2_grpc.ReplayStub
calls = [
    (learner_address, lambda channel: next(learner(channel).Act(iter([pb.ActorReport(hello=hello)]), timeout=60))),
    (learner_address, lambda channel: next(learner(channel).Store(iter([pb.ShardReport(hello=hello)]), timeout=60))),
    (shard_address, lambda channel: replay(channel).Insert(iter([replay_pb2.InsertRequest()]), timeout=60)),
]
key_pairs = [[open(f"{path}/{name}", "rb").read() for name in ("tls.key", "tls.crt")] for path in directories]
if not directories:
    own = issue_certificates()
    key_pairs = [None, [], [own["tls.key"], own["tls.crt"]]]
print(json.dumps([get_status_code(address, keys, call) for keys in key_pairs for address, call in calls]))
"""


def build_patch(kind, name, *operations):
    return {"target": {"kind": kind, "name": name}, "patch": json.dumps(operations)}


class ClusterNamespace:
    """Its commands use `kubeconfig`, which is the administrator's until a test replaces it."""

    def __init__(self, directory):
        self.directory, self.name, self.port = directory, f"foxfleet-test-{secrets.token_hex(3)}", find_free_port()
        self.kubeconfig = ADMIN_KUBECONFIG

    def write_overlay(self, base, *, config=None, patches=()):
        """Write an overlay on deploy/`base` with the cluster's images and a short autoscaler window."""
        short_window = {"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--window=3"}
        patches = [*patches, build_patch("Deployment", "controller", short_window)]
        image_overrides = [
            {"name": f"foxfleet-{name}", "newName": f"{REGISTRY}/foxfleet-{name}" if REGISTRY else None, "newTag": TAG}
            for name in images.TARGETS
        ]
        if IS_LOCAL_NODE:  # The local node has no registry to pull Prometheus or Grafana from.
            no_grafana = {"op": "remove", "path": "/spec/template/spec/containers/1"}
            patches.append(build_patch("Deployment", "monitoring", no_grafana))
            image_overrides = [
                {"name": "prom/prometheus", "newName": images.PROMETHEUS.partition(":")[0], "newTag": "local"}
            ]
        return write_overlay(
            self.directory / "overlay", self.name, base, config=config, patches=patches, images=image_overrides
        )

    def run_kubectl(self, *arguments, **options):
        return run_kubectl(self.kubeconfig, f"--namespace={self.name}", *arguments, **options)

    def get_object(self, *arguments):
        return json.loads(self.run_kubectl("get", "--output=json", *arguments))

    def list_pods(self, service):
        return self.get_object("pods", f"--selector=app.kubernetes.io/component={service}")["items"]

    def run_cluster_command(self, name, *arguments, **options):
        return run_foxfleet("cluster", name, self.name, *arguments, f"--kubeconfig={self.kubeconfig}", **options)

    def get_status(self, *arguments):
        return json.loads(self.run_cluster_command("status", "--json", *arguments).stdout)

    @contextmanager
    def forward_prometheus(self, deployment):
        self.wait_until(lambda: self.get_object(deployment)["status"].get("readyReplicas"))
        forward = ["port-forward", f"--namespace={self.name}", deployment, f"{self.port}:9090"]
        with start_daemon(self.directory, *build_kubectl_command(self.kubeconfig, *forward)):
            yield

    def query_metric(self, expression):
        with suppress(OSError):  # the port is not forwarded yet
            return query_prometheus(self.port, expression)

    def wait_until(self, condition, timeout=600):
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            assert time.monotonic() < deadline, self.run_cluster_command("status").stdout + self.run_kubectl(
                "get", "pods,events"
            )
            time.sleep(3)
        return result

    def delete(self):
        run_kubectl(ADMIN_KUBECONFIG, "delete", "namespace", self.name, "--ignore-not-found")
