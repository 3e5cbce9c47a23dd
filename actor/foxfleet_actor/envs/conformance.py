"""The conformance suite: random rollouts that check an environment against `BatchedEnv`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from hashlib import blake2b
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.base import NO_OUTCOME, WON, BatchedEnv, Step, View
from foxfleet_actor.envs.checker import EnvChecker, EnvContractError
from foxfleet_actor.envs.entity_statistics import EntityStatistics
from foxfleet_core.spec import EnvSpec

RewardRule = Callable[[View, NDArray[np.int64], Step], NDArray[np.bool_]]
"""Maps the view before a step, the actions and the result to a mask [num_envs] of correct rewards."""

MAX_CRASHES = 10
MIN_FINAL_STEPS = 4
"""A final observation can equal the previous or an initial one by chance, so fewer episodes are not checked."""


class Report(NamedTuple):
    """Statistics of the random rollouts."""

    spec: EnvSpec
    steps: int
    terminated: int
    truncated: int
    crashed: int
    mean_return: float
    win_rate: float | None
    steps_per_second: float
    entities: Sequence[EntityStatistics] = ()


@dataclass
class _Episode:
    digests: list[bytes]
    """A digest of each view, from the initial to the final one."""
    rewards: list[float] = field(default_factory=list)
    truncated: bool = False
    outcome: int = NO_OUTCOME
    ends_with_zeros: bool = False


@dataclass
class _Rollout:
    spec: EnvSpec
    entities: list[EntityStatistics]
    episodes: list[_Episode] = field(default_factory=list)
    initial_digests: set[bytes] = field(default_factory=set)
    steps: int = 0
    crashes: int = 0
    seconds: float = 0.0


def check_conformance(
    name: str,
    args: Mapping[str, Any],
    *,
    games: int = 4,
    episodes: int = 12,
    seed: int = 0,
    reward_rule: RewardRule | None = None,
) -> Report:
    """Run `episodes` random episodes of the task `name` on `games` envs, twice from `seed`.

    `args` is `env_args`. Raise an EnvContractError at the first violation of `BatchedEnv` or of `reward_rule`.
    """

    def run_pass() -> _Rollout:
        with closing(EnvChecker(make_env(name, num_envs=games, seed=seed, args=args), games, name)) as env:
            return _run_rollout(env, games, episodes, np.random.default_rng(seed), reward_rule)

    first = run_pass()
    _check_final_observations(first)
    outcomes = [episode.outcome for episode in first.episodes]
    if NO_OUTCOME in outcomes and set(outcomes) != {NO_OUTCOME}:
        raise EnvContractError(
            "outcome", "is reported for some episodes only, which biases the win rate; report losses too"
        )
    second = run_pass()
    if not first.crashes and not second.crashes:  # A crash changes all later episodes.
        _check_determinism(first, second)
    truncated = sum(episode.truncated for episode in first.episodes)
    return Report(
        spec=first.spec,
        steps=first.steps,
        terminated=len(outcomes) - truncated,
        truncated=truncated,
        crashed=first.crashes + second.crashes,
        mean_return=float(np.mean([sum(episode.rewards) for episode in first.episodes])),
        win_rate=None if NO_OUTCOME in outcomes else outcomes.count(WON) / len(outcomes),
        steps_per_second=second.steps / second.seconds,
        entities=first.entities,
    )


def sample_random_actions(available: NDArray[np.bool_], rng: np.random.Generator) -> NDArray[np.int64]:
    """Sample one action per agent, uniformly from those where `available` is true."""
    actions: NDArray[np.int64] = np.where(available, rng.random(available.shape), -1).argmax(-1)
    return actions


def _run_rollout(
    env: BatchedEnv, num_envs: int, episodes: int, rng: np.random.Generator, rule: RewardRule | None
) -> _Rollout:
    rollout = _Rollout(env.spec, [EntityStatistics(group) for group in env.spec.entities])
    view = env.reset(np.ones(num_envs, bool))
    open_episodes = [_Episode([_hash_view(view, env_index)]) for env_index in range(num_envs)]
    while len(rollout.episodes) < episodes:
        rollout.initial_digests.update(episode.digests[0] for episode in open_episodes)
        previous_view = View(*(array.copy() for array in view))
        for statistics in rollout.entities:
            statistics.update(view)
        actions = sample_random_actions(view.available, rng)
        start_time = perf_counter()
        step = env.step(actions)
        rollout.seconds += perf_counter() - start_time
        rollout.steps += num_envs

        crashed = np.zeros(num_envs, bool) if step.crashed is None else step.crashed
        rollout.crashes += int(crashed.sum())
        if rollout.crashes > MAX_CRASHES:
            raise EnvContractError("the environment", f"crashed {rollout.crashes} times in {rollout.steps} steps")
        if rule is not None and (mismatch := ~rule(previous_view, actions, step) & ~crashed).any():
            raise EnvContractError("reward", f"is {step.reward[mismatch][0]}, which reward_rule rejects")
        done = step.terminated | step.truncated | crashed
        for env_index, episode in enumerate(open_episodes):
            episode.digests.append(_hash_view(step.view, env_index))
            episode.rewards.append(float(step.reward[env_index]))
            if done[env_index] and not crashed[env_index]:
                episode.truncated, episode.outcome = bool(step.truncated[env_index]), int(step.outcome[env_index])
                episode.ends_with_zeros = bool(
                    previous_view.observations[env_index].any() and not step.view.observations[env_index].any()
                )
                rollout.episodes.append(episode)

        if rollout.steps == 2 * num_envs and not done.all():
            done[np.argmin(done)] = True  # Test a partial reset even if all episodes have equal length.
        start_time = perf_counter()
        view = env.reset(done)
        rollout.seconds += perf_counter() - start_time
        for env_index in range(num_envs):
            if done[env_index]:
                open_episodes[env_index] = _Episode([_hash_view(view, env_index)])
            elif _hash_view(view, env_index) != open_episodes[env_index].digests[-1]:
                raise EnvContractError("reset()", f"changed env {env_index}, for which env_mask is false")
    return rollout


def _hash_view(view: View, env_index: int) -> bytes:
    return blake2b(b"".join(array[env_index].tobytes() for array in view), digest_size=16).digest()


def _check_final_observations(rollout: _Rollout) -> None:
    """Reject final observations that always have a property that earlier observations rarely have."""

    def holds_only_at_final_step(episodes: list[_Episode], predicate: Callable[[bytes, bytes], bool]) -> bool:
        earlier = [predicate(*e.digests[index : index + 2]) for e in episodes for index in range(len(e.digests) - 2)]
        rare = bool(earlier) and sum(earlier) < len(earlier) / 10
        return rare and len(episodes) >= MIN_FINAL_STEPS and all(predicate(*e.digests[-2:]) for e in episodes)

    if holds_only_at_final_step(rollout.episodes, lambda _, digest: digest in rollout.initial_digests):
        raise EnvContractError(
            "the final observation", "is always an initial observation; an env must not reset before reset() is called"
        )
    truncated = [episode for episode in rollout.episodes if episode.truncated]
    reason = "the value of a truncated episode is bootstrapped from it"
    if holds_only_at_final_step(truncated, lambda previous, digest: digest == previous):
        raise EnvContractError("the final observation", f"always repeats the previous one; {reason}")
    if len(truncated) >= MIN_FINAL_STEPS and all(episode.ends_with_zeros for episode in truncated):
        raise EnvContractError("the final observation", f"is always zeros; {reason}")


def _check_determinism(first: _Rollout, second: _Rollout) -> None:
    for expected, actual in zip(first.episodes, second.episodes, strict=False):
        if expected != actual:
            difference = "observations" if expected.digests != actual.digests else "rewards or outcomes"
            raise EnvContractError("seeding", f"fails: the same seed and actions gave different {difference}")
