"""`python -m deploy.cluster.node COMMAND...` runs COMMAND with a single-node cluster that has the foxfleet images.

The node runs in private namespaces and cgroups, with no external route, and stops when COMMAND exits. Its kubeconfig is
in $FOXFLEET_TEST_KUBECONFIG. It requires root and cgroup v1; otherwise pass CLUSTER=KUBECONFIG to `make test-cluster`.
"""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from deploy.cluster import images
from deploy.cluster.control_plane import SERVICE_RANGE, start_api_server
from deploy.cluster.tools import CONTROL_PLANE, NODE, TOOLS, run_command, run_kubectl, start_daemon
from support.processes import wait_until

PACKAGES = "busybox-static catatonit containerd containernetworking-plugins debootstrap iproute2 netavark nftables runc"
ADDRESS, POD_RANGE = "10.88.0.1", "10.88.0.0/24"
CGROUPS = Path("/sys/fs/cgroup")
STATE = TOOLS / "node-state"
# Cached between runs, because unpacking torch is slow.
CONTAINERD = TOOLS / "containerd"
# A released volume is not reused.
VOLUME_COUNT = 40
# The weight of three processes. By default the whole node would get as much CPU as one busy process outside it.
CPU_SHARES = 3 * 1024
_INSIDE_FLAG = "--inside"


def main(command):
    if os.geteuid() or not (CGROUPS / "memory").is_dir():
        sys.exit("the local node requires root and cgroup v1; otherwise use `make test-cluster CLUSTER=KUBECONFIG`")
    if subprocess.run(["dpkg", "--status", *PACKAGES.split()], capture_output=True).returncode:
        sys.exit(f"the local node requires: apt-get install --no-install-recommends {PACKAGES}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    shutil.rmtree(STATE, ignore_errors=True)
    STATE.mkdir(mode=0o700)
    (STATE / "images.json").write_text(json.dumps(images.build_images()))
    namespaces = ["--net", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child", "--mount-proc"]
    with _enter_child_cgroups():
        return subprocess.call(
            ["unshare", *namespaces, sys.executable, "-m", "deploy.cluster.node", _INSIDE_FLAG, *command]
        )


def _get_cgroup_directories():
    """Return this process's cgroup directory in each v1 hierarchy, keyed by controller names."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {
        controllers: CGROUPS / controllers.removeprefix("name=") / path[1:]
        for _, controllers, path in rows
        if controllers
    }


@contextmanager
def _enter_child_cgroups():
    with ExitStack() as stack:
        for controllers, parent in _get_cgroup_directories().items():
            child = parent / f"foxfleet-test-{os.getpid()}"
            child.mkdir()
            stack.callback(_leave_cgroup, child)
            for setting in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
                (child / setting).write_text((parent / setting).read_text())
            if "cpu" in controllers.split(","):
                (child / "cpu.shares").write_text(str(CPU_SHARES))
            (child / "cgroup.procs").write_text("0")
        yield


def _leave_cgroup(cgroup):
    (cgroup.parent / "cgroup.procs").write_text("0")
    for directory, _, _ in os.walk(cgroup, topdown=False):
        wait_until(lambda directory=directory: not Path(directory, "tasks").read_text())
        Path(directory).rmdir()


def run_inside_namespaces(command):
    _isolate_node()
    with ExitStack() as stack:
        kubeconfig = stack.enter_context(start_api_server(STATE, ADDRESS))

        def start_program(program, *arguments):
            stack.enter_context(start_daemon(STATE, program, *arguments))

        start_program("containerd", f"--config={_write_state_file('containerd.toml', _build_containerd_config())}")
        _import_images()
        common_flags = [f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        key_flags = [
            f"--root-ca-file={STATE}/apiserver.crt",
            f"--service-account-private-key-file={STATE}/accounts.key",
        ]
        start_program(
            CONTROL_PLANE / "kube-controller-manager",
            *common_flags,
            *key_flags,
            f"--flex-volume-plugin-dir={STATE}/plugins",
        )
        start_program(CONTROL_PLANE / "kube-scheduler", *common_flags)
        settings = _write_state_file("kubelet.json", json.dumps(_build_kubelet_config()))
        start_program(NODE / "kubelet", f"--kubeconfig={kubeconfig}", f"--config={settings}", f"--node-ip={ADDRESS}")
        proxy = ["--proxy-mode=nftables", "--conntrack-max-per-core=0", "--oom-score-adj=0"]
        start_program(NODE / "kube-proxy", f"--kubeconfig={kubeconfig}", *proxy)
        corefile = f".:53 {{\n bind {ADDRESS}\n kubernetes cluster.local {{\n kubeconfig {kubeconfig}\n }}\n}}\n"
        start_program(NODE / "coredns", "-conf", _write_state_file("Corefile", corefile))
        run_kubectl(
            kubeconfig,
            "apply",
            "-f-",
            input=json.dumps({"apiVersion": "v1", "kind": "List", "items": _build_storage_manifests()}),
        )
        wait_until(lambda: " Ready" in run_kubectl(kubeconfig, "get", "nodes"))
        return subprocess.call(
            command, env=os.environ | {"FOXFLEET_TEST_KUBECONFIG": str(kubeconfig), "FOXFLEET_TEST_OWN_NODE": "1"}
        )


def _isolate_node():
    hierarchies = _get_cgroup_directories()
    for directory in ("/run", "/var/lib", "/var/log", CGROUPS):
        run_command("mount", "-n", "-t", "tmpfs", "tmpfs", directory)
    # Remounted inside the cgroup namespace, each hierarchy exposes only the node's subtree.
    for controllers, directory in hierarchies.items():
        directory.mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        run_command("mount", "-n", "-t", "cgroup", "-o", options, "cgroup", directory)
    # The kubelet requires these values, and would otherwise set them for the whole host.
    for setting, value in (("vm/overcommit_memory", 1), ("kernel/panic", 10), ("kernel/panic_on_oops", 1)):
        run_command(
            "mount", "-n", "--bind", _write_state_file(Path(setting).name, f"{value}\n"), f"/proc/sys/{setting}"
        )
    run_command("mount", "-n", "--make-rshared", "/")
    run_command("hostname", "node")
    for line in (
        "link set lo up",
        "link add pods type bridge",
        f"address add {ADDRESS}/24 dev pods",
        "link set pods up",
        f"route add {SERVICE_RANGE} dev pods",
    ):
        run_command("ip", *line.split())


def _build_containerd_config():
    bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True}
    bridge["ipam"] = {"type": "host-local", "subnet": POD_RANGE}
    (STATE / "cni").mkdir()
    _write_state_file("cni/pods.conflist", json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}))
    return f"""
        version = 2
        root = "{CONTAINERD}/root"
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{images.PAUSE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{STATE}/cni" }}
    """


def _import_images():
    ctr = ("ctr", "--namespace=k8s.io")
    wait_until(Path("/run/containerd/containerd.sock").exists)
    for name, image_id in json.loads((STATE / "images.json").read_text()).items():
        if image_id not in run_command(*ctr, "images", "list", "--quiet", f"name=={image_id}"):
            print(f"Importing {name}", flush=True)
            images.export_image(name, archive := STATE / "image.tar")
            run_command(*ctr, "images", "import", archive)
            archive.unlink()


def _build_kubelet_config():
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "makeIPTablesUtilChains": False,
        "volumePluginDir": f"{STATE}/plugins",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        "resolvConf": "",
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
    }


def _build_storage_manifests():
    """Return a default StorageClass and VOLUME_COUNT PersistentVolumes backed by local directories."""
    default = {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    items = [
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": default,
            "provisioner": "kubernetes.io/no-provisioner",
            "volumeBindingMode": "WaitForFirstConsumer",
        }
    ]
    node_selector = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    for index in range(VOLUME_COUNT):
        (directory := STATE / f"volume-{index}").mkdir()
        spec = {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "local",
            "local": {"path": str(directory)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [node_selector]}},
        }
        items.append(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": directory.name}, "spec": spec}
        )
    return items


def _write_state_file(name, text):
    (STATE / name).write_text(text)
    return STATE / name


if __name__ == "__main__":
    sys.exit(run_inside_namespaces(sys.argv[2:]) if sys.argv[1] == _INSIDE_FLAG else main(sys.argv[1:]))
