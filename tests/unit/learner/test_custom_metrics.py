"""The metrics that envs and plug-ins name, and following metrics.jsonl."""

import numpy as np
from prometheus_client import REGISTRY

from foxfleet.launch.metrics_follower import MetricsFollower
from foxfleet_core.episodes.env_metrics import MAX_ENV_METRICS, EnvMetricSums, read_env_metrics
from foxfleet_core.files import write_atomically
from foxfleet_core.run_directory import RunDirectory
from foxfleet_learner import metrics


def test_env_metric_is_mean_over_episodes_that_report_it():
    info = {
        "kills": np.array([1, 2, 6]),
        "range": np.array([np.nan, 4, np.inf]),
        "\ud800": np.ones(3),
        "x" * 101: np.ones(3),
    }
    learner_sums = EnvMetricSums()
    for env_indices in ([0, 1], [2]):
        (actor_sums := EnvMetricSums()).add_episodes(read_env_metrics(info, index) for index in env_indices)
        learner_sums.add_sums(actor_sums.take_sums())
    assert learner_sums.take_means("train") == {"train_info_kills": 3, "train_info_range": 4}
    assert learner_sums.take_means("train") == {}


def test_env_that_invents_names_has_bounded_metrics():
    sums, names = EnvMetricSums(), set()
    for index in range(3 * MAX_ENV_METRICS):
        sums.add_episodes([{f"episode_{index}": 1.0}])
        names.update(sums.take_means("train"))
    assert len(names) == MAX_ENV_METRICS


def test_prometheus_has_bounded_series_for_other_fields(monkeypatch):
    monkeypatch.setattr(metrics, "_other_gauges", {})
    monkeypatch.setattr(metrics, "MAX_OTHER_FIELDS", 2)
    for value in (1, 2):
        metrics.publish_record({'a "b"': value, "td_loss": 5, "c/d": 3, "beyond_limit": 4})
    values = [
        REGISTRY.get_sample_value("foxfleet_run_metric", {"name": name}) for name in ('a "b"', "c/d", "beyond_limit")
    ]
    assert values == [2, 3, None]


def test_follower_yields_each_step_once_across_partial_writes_and_rewinds(tmp_path):
    def write_steps(steps, suffix=b""):
        with write_atomically(path) as file:
            file.write(b"".join(b'{"env_steps": %d}\n' % step for step in steps) + suffix)

    def read_steps():
        return [record["env_steps"] for record in follower.read_new_records()]

    path = RunDirectory(tmp_path).metrics_path
    write_steps([0])
    follower = MetricsFollower(RunDirectory(tmp_path))
    write_steps([0, 10], b'{"env_st')
    assert read_steps() == [10]
    with path.open("ab") as file:
        file.write(b'eps": 20}\n')
    assert (read_steps(), read_steps()) == ([20], [])
    write_steps([0])
    write_steps([0, 9, 19, 3000])
    assert read_steps() == [3000]
