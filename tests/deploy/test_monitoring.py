"""The dashboard and the alerts, against a real Prometheus that scrapes a real run."""

import json
import math
import re
import ssl
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import pytest
from ruamel.yaml import YAML

from deploy.cluster.tools import (
    CONTROL_PLANE,
    MONITORING,
    TOOLS,
    find_free_port,
    query_prometheus,
    read_dashboard_queries,
    run_command,
    start_daemon,
    substitute_variables,
)
from foxfleet.cluster import probe
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.rpc.certificates import create_credentials
from foxfleet_core.rpc.transport import Credentials
from support.dependencies import skip_or_fail
from support.factories import SMALL
from support.paths import REPOSITORY
from support.processes import format_set_options, start_foxfleet, wait_until

pytestmark = pytest.mark.slow

PROMTOOL = TOOLS / "promtool"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(MONITORING.glob("dashboard*.json"))}
QUERIES = read_dashboard_queries()
(_GROUP,) = YAML(typ="safe").load(MONITORING / "alerts.yaml")["groups"]
ALERTS = {rule["alert"]: rule["expr"] for rule in _GROUP["rules"]}


@pytest.fixture(scope="module", autouse=True)
def require_tools():
    if not all(path.exists() for path in (CONTROL_PLANE, PROMTOOL, TOOLS / "node_modules")):
        skip_or_fail("Prometheus and Grafana's schema are not installed; run `make deploy-tools`")


@pytest.fixture(scope="module")
def monitored_run(tmp_path_factory):
    """A run with credentials, and a Prometheus with the shipped settings but fixed targets in place of discovery."""
    directory, port, address = tmp_path_factory.mktemp("monitoring"), find_free_port(), f"127.0.0.1:{find_free_port()}"
    create_credentials(directory / "credentials")
    ports = {service: find_free_port() for service in ("learner", "replay", "actor")}
    prometheus_config = YAML(typ="safe").load(
        (MONITORING / "prometheus.yaml").read_text().replace(" /credentials", " credentials")
    )
    (job,) = prometheus_config["scrape_configs"]
    del job["kubernetes_sd_configs"], job["relabel_configs"]
    job["static_configs"] = [
        {"targets": [f"127.0.0.1:{ports[service]}"], "labels": {"namespace": "run", "service": service}}
        for service in ports
    ]
    prometheus_config |= {"global": {"scrape_interval": "500ms"}, "rule_files": [str(MONITORING / "alerts.yaml")]}
    (directory / "prometheus.yaml").write_text(json.dumps(prometheus_config))
    config = format_set_options(
        f"{SMALL} env=switch4 steps=1000000000 log_every_steps=1000 eval.every_steps=2000 learner.threads=1 "
        "fox.feature_fraction=0.5"
    )
    arguments = {"learner": ["--out", directory / "run", "--listen", address, *config]}

    def evaluate_query(expression, **parameters):
        # A run outside a sweep has neither label.
        variables = {"namespace": "run", "sweep": "", "run": "", "__rate_interval": "10s"}
        return query_prometheus(port, substitute_variables(expression, **variables), **parameters)

    def has_trained():
        with suppress(OSError):
            return evaluate_query("count_over_time(foxfleet_run_td_loss[1h]) > 4")

    with ExitStack() as stack:
        services = {}
        for service in ports:
            common_arguments = ["--credentials", directory / "credentials", f"--metrics=127.0.0.1:{ports[service]}"]
            services[service] = stack.enter_context(
                start_foxfleet(service, *common_arguments, *arguments.get(service, ["--learner", address]))
            )
        options = [f"--config.file={directory}/prometheus.yaml", f"--storage.tsdb.path={directory}/data"]
        stack.enter_context(
            start_daemon(directory, CONTROL_PLANE / "prometheus", *options, f"--web.listen-address=127.0.0.1:{port}")
        )
        wait_until(has_trained, seconds=240)
        yield SimpleNamespace(
            evaluate_query=evaluate_query,
            ports=ports,
            services=services,
            credentials=Credentials(directory / "credentials"),
        )


def test_every_dashboard_query_returns_data(monitored_run):
    def has_data(expression):
        values = monitored_run.evaluate_query(expression)
        return values and all(map(math.isfinite, values))

    with suppress(AssertionError):  # The next assertion lists the queries without data.
        wait_until(lambda: all(map(has_data, QUERIES.values())), seconds=60)
    assert [name for name, expression in QUERIES.items() if not has_data(expression)] == []
    for variable in (variable for dashboard in DASHBOARDS.values() for variable in dashboard["templating"]["list"][1:]):
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert label == variable["name"] and monitored_run.evaluate_query(selector)


@pytest.mark.parametrize("name", ALERTS)
def test_alert_operands_return_data_and_healthy_run_does_not_fire(monitored_run, name):
    for condition in re.split(r"\s(?:and|unless)\s", ALERTS[name].strip()):
        assert monitored_run.evaluate_query(re.sub(r" (==|>) \d$", "", condition)), condition
    assert monitored_run.evaluate_query(ALERTS[name]) == []


@pytest.mark.parametrize("service", ["learner", "replay", "actor"])
def test_metrics_pass_promtool_lint(monitored_run, service):
    context = ssl.create_default_context(cafile=monitored_run.credentials.authority)
    context.load_cert_chain(monitored_run.credentials.certificate, monitored_run.credentials.key)
    context.check_hostname = False
    opener = build_opener(ProxyHandler({}), HTTPSHandler(context=context))
    with opener.open(f"https://127.0.0.1:{monitored_run.ports[service]}/metrics") as response:
        text = response.read().decode()
    assert f"foxfleet_{service}_" in text
    run_command(PROMTOOL, "check", "metrics", input=text)


def test_liveness_probe_fails_for_unreachable_or_stalled_service(monitored_run, monkeypatch):
    for port in monitored_run.ports.values():
        probe.check_liveness(port, monitored_run.credentials)
    with pytest.raises(FoxfleetError, match="does not respond"):
        probe.check_liveness(find_free_port(), monitored_run.credentials)
    monkeypatch.setattr(probe, "HEARTBEAT_TIMEOUT_SECONDS", -1)
    with pytest.raises(FoxfleetError, match="stalled"):
        probe.check_liveness(monitored_run.ports["learner"], monitored_run.credentials)


def test_alerts_fire_when_actor_and_learner_are_killed(monitored_run):
    monitored_run.services["actor"].kill()
    wait_until(lambda: monitored_run.evaluate_query(ALERTS["FoxfleetNoActors"]))
    monitored_run.services["learner"].kill()
    wait_until(lambda: monitored_run.evaluate_query(ALERTS["FoxfleetLearnerStalled"], time=time.time() + 600))


def test_alert_rules_pass_promtool():
    assert "SUCCESS" in run_command(PROMTOOL, "test", "rules", REPOSITORY / "tests/deploy/cluster" / "alerts_test.yaml")


def check_schema(dashboard, directory):
    """Type-check `dashboard` against Grafana's TypeScript types, in `directory`."""
    (directory / "node_modules").symlink_to(TOOLS / "node_modules")
    types = (REPOSITORY / "tests/deploy/cluster" / "dashboard-types.ts").read_text()
    (directory / "dashboard.ts").write_text(f"{types}\nexport const ours: Checked = {json.dumps(dashboard, indent=1)};")
    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "--target", "es2022"]
    run_command(TOOLS / "node_modules/.bin/tsc", *options, "dashboard.ts", cwd=directory)


@pytest.mark.parametrize("name", DASHBOARDS)
def test_dashboard_matches_grafana_schema(tmp_path, name):
    check_schema(DASHBOARDS[name], tmp_path)


@pytest.mark.parametrize(
    ("valid", "invalid"), [("gridPos", "gridPoss"), ("bottom", "beneath"), ("fillOpacity", "fill")]
)
def test_schema_check_rejects_misspelled_key(tmp_path, valid, invalid):
    with pytest.raises(AssertionError, match=invalid):
        check_schema(json.loads(json.dumps(DASHBOARDS["dashboard"]).replace(f'"{valid}"', f'"{invalid}"', 1)), tmp_path)
