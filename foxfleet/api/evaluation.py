"""Evaluating a run's checkpoint."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from foxfleet.api.trained_model import RunLike, load_trained_model
from foxfleet.outputs import validate_output_path, write_output
from foxfleet.statistics import compute_mean_interval, compute_wilson_interval
from foxfleet_actor import evaluation
from foxfleet_actor.envs.base import WON
from foxfleet_core.episodes.env_metrics import EnvMetricSums
from foxfleet_core.errors import FoxfleetError
from foxfleet_learner.storage.metrics_writer import summarize_episodes
from foxfleet_proto.v1.learner_pb2 import EpisodeResult

EpisodeRecord = dict[str, float | None]


class Evaluation(TypedDict):
    """summary.json's metrics, with 95% confidence intervals over episodes, not over training seeds."""

    env_steps: int
    eval_episodes: int
    eval_return: float
    eval_return_interval: tuple[float, float] | None
    """None if `eval_episodes` is 1."""
    eval_length: float
    eval_win_rate: float | None
    """None, like its interval, if the env reports no outcome."""
    eval_win_rate_interval: tuple[float, float] | None
    eval_info: NotRequired[dict[str, float]]
    """If the env reports numbers in `info`: each one's mean over the episodes that have it."""
    episodes: NotRequired[list[EpisodeRecord]]
    """With `per_episode`: each one's `episode`, `return`, `length`, `won` and `info_NAME`, in order of completion."""


def evaluate(
    run: RunLike,
    *,
    checkpoint: str | int = "latest",
    episodes: int = 100,
    seed: int = 0,
    per_episode: bool = False,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Evaluation:
    """Run `episodes` greedy episodes, seeded from `seed` and independently of training, and return their metrics.

    `checkpoint` is `latest`, `best` or a checkpoint's step. `settings`, such as `env=` and `env_args=`, select another
    task. Each episode's result is returned if `per_episode` is set, and written to the CSV file `out`, which is
    replaced only with `force`. `trust_code` allows importing an untrusted run's env.
    """
    if episodes < 1:
        raise FoxfleetError(f"episodes must be at least 1, not {episodes}")
    if out is not None:
        validate_output_path(Path(out), overwrite=force, suffix=".csv")
    trained = load_trained_model(run, checkpoint, trust_code=trust_code).override_env(settings)
    with trained.open_env_runner(trained.config.actor.games, seed) as runner:
        results = evaluation.run_greedy_episodes(runner, episodes)
    metrics = summarize_episodes(results, "eval", has_outcomes=trained.has_outcomes)
    win_rate = metrics.get("eval_win_rate")
    summary = Evaluation(
        env_steps=trained.env_steps,
        eval_episodes=episodes,
        eval_return=metrics["eval_return"],
        eval_return_interval=compute_mean_interval([result.total_reward for result in results])
        if episodes > 1
        else None,
        eval_length=metrics["eval_length"],
        eval_win_rate=win_rate,
        eval_win_rate_interval=None
        if win_rate is None
        else compute_wilson_interval(round(win_rate * episodes), episodes),
    )
    env_metrics = EnvMetricSums()
    env_metrics.add_episodes(result.env_metrics for result in results)
    if info_means := {name: entry.total / entry.count for name, entry in env_metrics.take_sums().items()}:
        summary["eval_info"] = info_means
    if per_episode:
        summary["episodes"] = _build_episode_records(results, has_outcomes=win_rate is not None)
    if out is not None:
        records = _build_episode_records(results, has_outcomes=win_rate is not None)
        write_output(Path(out), _format_csv(records).encode(), overwrite=force)
    return summary


def _build_episode_records(results: Sequence[EpisodeResult], *, has_outcomes: bool) -> list[EpisodeRecord]:
    return [
        {
            "episode": index,
            "return": result.total_reward,
            "length": result.steps,
            "won": int(result.outcome == WON) if has_outcomes else None,
        }
        | {f"info_{name}": value for name, value in sorted(result.env_metrics.items())}
        for index, result in enumerate(results)
    ]


def _format_csv(records: Sequence[EpisodeRecord]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(key for record in records for key in record), lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()
