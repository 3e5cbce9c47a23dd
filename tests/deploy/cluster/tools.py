"""Paths and wrappers for the programs that `make deploy-tools` installs."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from string import Template
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from support.paths import REPOSITORY

DEPLOY = REPOSITORY / "deploy"
MONITORING = DEPLOY / "components" / "monitoring"
TOOLS = REPOSITORY / ".tools"
CONTROL_PLANE, NODE = TOOLS / "control-plane" / "bin", TOOLS / "node" / "bin"


def run_command(*command, **options):
    """Run `command`, assert that it succeeds, and return its stdout."""
    result = subprocess.run([str(argument) for argument in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{' '.join(map(str, command))}\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    return result.stdout


def build_kubectl_command(kubeconfig, *arguments):
    """Return a kubectl command line. `kubeconfig` is required, so that no test can reach the default cluster."""
    return [CONTROL_PLANE / "kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={TOOLS}/kubectl", *arguments]


def run_kubectl(kubeconfig, *arguments, **options):
    return run_command(*build_kubectl_command(kubeconfig, *arguments), **options)


def write_overlay(directory, namespace, base, *, components=(), config=None, **extra_fields):
    """Write an overlay to `directory` that extends deploy/`base`. `extra_fields` go in its kustomization."""
    directory.mkdir(exist_ok=True)
    content = {
        "namespace": namespace,
        "resources": [os.path.relpath(DEPLOY / base, directory)],
        "components": [os.path.relpath(DEPLOY / "components" / name, directory) for name in components],
    }
    if config is not None:
        (directory / "config.yaml").write_text(json.dumps(config))
        content["configMapGenerator"] = [{"name": "config", "behavior": "replace", "files": ["config.yaml"]}]
    (directory / "kustomization.yaml").write_text(json.dumps(content | extra_fields))
    return directory


@contextmanager
def start_daemon(log_directory, program, *arguments):
    with (log_directory / f"{Path(program).name}.log").open("w") as log:
        process = subprocess.Popen([program, *map(str, arguments)], stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def read_dashboard_queries():
    """Return the PromQL expression of each target in both dashboards, by a descriptive name."""
    return {
        f"{path.stem}: {panel['title']} {panel['id']}{target['refId']}": target["expr"]
        for path in MONITORING.glob("dashboard*.json")
        for panel in json.loads(path.read_text())["panels"]
        for target in panel.get("targets", [])
    }


def substitute_variables(expression, **variables):
    """Return `expression` with Grafana's built-in variables, and the dashboard's `variables`, replaced by values."""
    return Template(expression).safe_substitute({"__rate_interval": "1m", "__range": "1h"} | variables)


def query_prometheus(port, expression, **parameters):
    """Return the values of `expression` from the Prometheus on local `port`."""
    url = f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression} | parameters)}"
    with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
        return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]
