"""Stepping a batch of envs with a policy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor import metrics
from foxfleet_actor.action_selection import CategoricalSelector, EpsilonGreedySelector
from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.base import BatchedEnv, Step, View
from foxfleet_actor.recurrent_policy import RecurrentPolicy
from foxfleet_core.config.schema import Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.factory import build_agent

_MAX_CONSECUTIVE_CRASHES_PER_ENV = 10


class Transition(NamedTuple):
    actions: NDArray[np.int64]
    step: Step
    completed: NDArray[np.bool_]
    """[envs]: the episode terminated or was truncated."""
    crashed: NDArray[np.bool_]


class EnvRunner:
    """Between calls to `step`, the caller calls `reset` for the envs whose episode completed or crashed."""

    def __init__(self, env: BatchedEnv, policy: RecurrentPolicy, num_envs: int) -> None:
        self.env, self.policy = env, policy
        self.episode_lengths = np.zeros(num_envs, np.intp)
        self.step_count = self.crash_count = 0
        self._consecutive_crashes = 0
        self.view: View
        self.reset(np.ones(num_envs, bool))

    def reset(self, env_mask: NDArray[np.bool_]) -> None:
        if np.count_nonzero(env_mask):  # On small arrays, several times faster than `any`.
            self.view = self.env.reset(env_mask)
            self.policy.reset(env_mask)
            self.episode_lengths[env_mask] = 0

    def step(self, epsilon: float) -> Transition:
        """Step every env once, with random actions on a fraction `epsilon` of the agents' steps."""
        actions = self.policy.select_actions(self.view, epsilon)
        step = self.env.step(actions)
        self.view = step.view
        self.episode_lengths += 1
        self.step_count += 1
        completed = step.terminated | step.truncated
        if (crashed := step.crashed) is None:
            crashed = np.zeros(len(actions), bool)
        else:
            completed &= ~crashed
        limit = self.env.spec.episode_limit
        if np.count_nonzero(at_limit := self.episode_lengths >= limit) and (at_limit & ~(completed | crashed)).any():
            raise FoxfleetError(f"the environment did not end an episode at its limit of {limit}")
        self._count_crashes(int(np.count_nonzero(crashed)), any_completed=bool(np.count_nonzero(completed)))
        return Transition(actions, step, completed, crashed)

    def _count_crashes(self, count: int, *, any_completed: bool) -> None:
        self._consecutive_crashes = count + (0 if any_completed else self._consecutive_crashes)
        if count:
            self.crash_count += count
            metrics.CRASHES.inc(count)
            if self._consecutive_crashes >= _MAX_CONSECUTIVE_CRASHES_PER_ENV * len(self.episode_lengths):
                raise FoxfleetError(f"the env crashed {self._consecutive_crashes} times without finishing an episode")


def build_env_runner(
    config: Config, *, num_envs: int, seed_path: tuple[int, ...], samples_actions: bool = False
) -> EnvRunner:
    """Return `num_envs` of the run's envs, with an untrained policy. Each `seed_path` gives different episodes.

    The policy is epsilon-greedy, or with `samples_actions` a softmax.
    """
    env_seed, policy_seed = (np.random.SeedSequence(config.seed, spawn_key=seed_path).generate_state(2) >> 1).tolist()
    env = make_env(config.env, num_envs=num_envs, seed=env_seed, args=config.env_args)
    try:
        sizes = {"num_envs": num_envs, "agent_count": env.spec.agents}
        selector = (
            CategoricalSelector(seed=policy_seed)
            if samples_actions
            else EpsilonGreedySelector(
                **sizes, seed=policy_seed, max_hold=config.epsilon.hold, hold_threshold=config.epsilon.hold_threshold
            )
        )
        # A deterministic run keeps torch's rounding, on which the weights that its seed gives depend.
        policy = RecurrentPolicy(build_agent(env.spec, config), selector, **sizes, may_compile=not config.deterministic)
        return EnvRunner(env, policy, num_envs)
    except BaseException:
        env.close()
        raise
