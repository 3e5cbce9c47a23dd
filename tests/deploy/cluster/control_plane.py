"""A real Kubernetes API server, for one test session."""

import json
import secrets
import subprocess
from contextlib import contextmanager

from deploy.cluster.tools import CONTROL_PLANE, DEPLOY, build_kubectl_command, find_free_port, run_kubectl, start_daemon
from foxfleet_core.rpc.certificates import issue_certificates
from support.processes import wait_until

SERVICE_RANGE = "10.96.0.0/24"


@contextmanager
def start_api_server(directory, address="127.0.0.1"):
    """Yield an administrator's kubeconfig. Pods can reach the server only if `address` is not loopback."""
    token, port = secrets.token_hex(), find_free_port()
    client_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    key_pair = issue_certificates()
    (directory / "accounts.key").write_bytes(key_pair["tls.key"])
    (directory / "accounts.crt").write_bytes(key_pair["tls.crt"])
    kubeconfig = write_kubeconfig(
        directory / "kubeconfig", f"https://{address}:{port}", directory / "apiserver.crt", token
    )
    etcd = [f"--data-dir={directory}/etcd", "--unsafe-no-fsync", f"--listen-peer-urls={peer_url}"]
    etcd += [f"--listen-client-urls={client_url}", f"--advertise-client-urls={client_url}"]
    server = [
        f"--etcd-servers={client_url}",
        f"--bind-address={address}",
        f"--advertise-address={address}",
        f"--secure-port={port}",
        f"--cert-dir={directory}",
        f"--token-auth-file={directory}/tokens.csv",
        "--authorization-mode=RBAC",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={directory}/accounts.crt",
        f"--service-account-signing-key-file={directory}/accounts.key",
        "--kubelet-preferred-address-types=InternalIP",
        f"--endpoint-reconciler-type={'none' if address == '127.0.0.1' else 'lease'}",
    ]
    with (
        start_daemon(directory, CONTROL_PLANE / "etcd", *etcd),
        start_daemon(directory, CONTROL_PLANE / "kube-apiserver", *server) as process,
    ):
        readiness_command = build_kubectl_command(kubeconfig, "get", "--raw=/readyz")
        wait_until(lambda: process.poll() or subprocess.run(readiness_command, capture_output=True).returncode == 0)
        assert process.poll() is None, (directory / "kube-apiserver.log").read_text()[-2000:]
        yield kubeconfig


def write_kubeconfig(path, server, authority, token):
    content = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": str(authority)}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path.write_text(json.dumps(content))
    return path


def create_user(admin_kubeconfig, namespace, path):
    """Create `namespace` and an account that has only deploy/user-role.yaml in it. Write its kubeconfig to `path`."""
    run_kubectl(admin_kubeconfig, "create", "namespace", namespace)
    security_labels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    for arguments in (
        ["label", "namespace", namespace, *security_labels],
        ["apply", f"--filename={DEPLOY}/user-role.yaml"],
        ["create", "serviceaccount", "user"],
        ["create", "rolebinding", "user", "--role=foxfleet-user", f"--serviceaccount={namespace}:user"],
    ):
        run_kubectl(admin_kubeconfig, f"--namespace={namespace}", *arguments)
    return create_account_kubeconfig(admin_kubeconfig, namespace, "user", path)


def create_account_kubeconfig(admin_kubeconfig, namespace, account, path):
    """Write a kubeconfig for the service `account` in `namespace` to `path`."""
    token = run_kubectl(admin_kubeconfig, f"--namespace={namespace}", "create", "token", account, "--duration=2h")
    content = json.loads(run_kubectl(admin_kubeconfig, "config", "view", "--flatten", "--minify", "--output=json"))
    content["users"][0]["user"] = {"token": token.strip()}
    path.write_text(json.dumps(content))
    return path
