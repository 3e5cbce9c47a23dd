"""Greedy evaluation."""

from collections.abc import Callable

import numpy as np

from foxfleet_actor.env_runner import EnvRunner
from foxfleet_core.episodes.env_metrics import read_env_metrics
from foxfleet_proto.v1.learner_pb2 import EpisodeResult


def run_greedy_episodes(
    runner: EnvRunner, episode_count: int, *, is_interrupted: Callable[[], bool] = bool
) -> list[EpisodeResult]:
    """Run `episode_count` whole greedy episodes; or fewer, if `is_interrupted` returns True.

    Whether an episode counts is decided when it starts. Taking the first to finish would favor short ones.
    """
    runner.reset(runner.episode_lengths > 0)
    is_counted = np.arange(len(runner.episode_lengths)) < episode_count
    returns = np.zeros(len(is_counted))
    results: list[EpisodeResult] = []
    while is_counted.any() and not is_interrupted():
        _, step, completed, crashed = runner.step(epsilon=0)
        returns += step.reward
        results += (
            EpisodeResult(
                steps=runner.episode_lengths[index],
                total_reward=returns[index],
                outcome=step.outcome[index],
                env_metrics=read_env_metrics(step.info, int(index)),
            )
            for index in np.flatnonzero(completed & is_counted)
        )
        done = completed | crashed
        is_counted &= ~done
        is_counted[np.flatnonzero(done)[: episode_count - len(results) - is_counted.sum()]] = True
        returns[done] = 0
        runner.reset(done)
    return results
