"""A `BatchedEnv` over several matches of one task."""

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.base import LOST, WON, Step, View
from foxfleet_actor.envs.grf import recipe, snapshot
from foxfleet_actor.envs.grf.actions import ACTIONS, MIRRORED_ACTIONS, STICKY_ACTIONS, update_sticky_actions
from foxfleet_actor.envs.grf.batch_state import BatchState
from foxfleet_actor.envs.grf.masks import compute_action_masks
from foxfleet_actor.envs.grf.match import Match
from foxfleet_actor.envs.grf.observations import make_observer
from foxfleet_actor.envs.grf.rewards import REWARD_FACTORIES
from foxfleet_actor.envs.grf.scenario import Scenario
from foxfleet_actor.envs.grf.task import Task
from foxfleet_core.spec import EnvSpec


class FootballEnv:
    """Every episode terminates, also at the time limit. A win is a positive goal difference in the engine."""

    def __init__(self, scenario: Scenario, task: Task, *, num_envs: int, seed: int) -> None:
        self.matches = [Match(scenario, task.players) for _ in range(num_envs)]
        self.episode_seeds = [0] * num_envs
        """The engine seed of each env's current episode."""
        # The full games' kick-off alternates with this number, so half of the envs start with each team.
        self.episode_numbers = [env_index % 2 for env_index in range(num_envs)]
        self.is_mirrored = np.zeros(num_envs, np.bool_)
        self._task = task
        # One stream per env, so that an env's episodes do not depend on when the other envs reset.
        self._seed_streams = np.random.default_rng(seed).spawn(num_envs)
        self._rewards = [REWARD_FACTORIES[task.reward]() for _ in range(num_envs)]
        self._observe = make_observer(task)
        self._y_indices = snapshot.list_y_indices(*task.team_sizes)
        self._state = BatchState(
            snapshots=np.zeros((num_envs, snapshot.SIZE), np.float32),
            sticky_actions=np.zeros((num_envs, len(task.players), len(STICKY_ACTIONS)), np.bool_),
            on_pitch=np.ones((num_envs, sum(task.team_sizes)), np.bool_),
            step_counts=np.zeros(num_envs, np.int64),
        )
        self._all_available = np.ones((num_envs, len(task.players), len(ACTIONS)), np.bool_)
        view = self._build_view()
        self.spec = EnvSpec(
            agents=len(task.players),
            observation_size=view.observations.shape[-1],
            state_size=view.state.shape[-1],
            actions=len(ACTIONS),
            episode_limit=task.episode_limit,
            dtype=self._observe.dtype,
            version=f"gfootball {recipe.VERSION}",
            entities=self._observe.entities,
        )

    def reset(self, env_mask: NDArray[np.bool_]) -> View:
        for env_index in np.flatnonzero(env_mask).tolist():
            seed = self.episode_seeds[env_index] = int(self._seed_streams[env_index].integers(2**31))
            self.episode_numbers[env_index] += 1
            self.is_mirrored[env_index] = self._task.mirror and seed & 2  # Bit 0 selects the team that moves first.
            self.matches[env_index].reset(seed, self.episode_numbers[env_index])
            self._rewards[env_index] = REWARD_FACTORIES[self._task.reward]()
            self._read_match(env_index)
        self._state.sticky_actions[env_mask] = False
        return self._build_view()

    def step(self, actions: NDArray[np.int64]) -> Step:
        num_envs = len(self.matches)
        reward = np.empty(num_envs, np.float32)
        terminated = np.empty(num_envs, np.bool_)
        outcome = np.empty(num_envs, np.int8)
        applied_actions = []
        for env_index, joint_action in enumerate(self._mirror_actions(actions).tolist()):
            match = self.matches[env_index]
            previous_goal_difference = match.goal_difference
            applied_actions.append(match.step(joint_action))
            done = (
                match.is_over
                or match.step_count >= self._task.episode_limit
                or (self._task.end_in_own_half and match.snapshot[snapshot.BALL_POSITION] < 0)
            )
            goal_difference = match.goal_difference
            reward[env_index] = self._rewards[env_index](
                match, score_change=goal_difference - previous_goal_difference, done=done
            )
            terminated[env_index] = done
            outcome[env_index] = WON if goal_difference > 0 else LOST
            self._read_match(env_index)
        state = self._state
        state.sticky_actions = update_sticky_actions(
            state.sticky_actions, self._mirror_actions(np.array(applied_actions))
        )
        goals, goals_conceded = state.snapshots[:, [snapshot.LEFT_GOALS, snapshot.RIGHT_GOALS]].T
        info = {"goals": goals, "goals_conceded": goals_conceded}
        return Step(self._build_view(), reward, terminated, np.zeros(num_envs, np.bool_), outcome, info=info)

    def close(self) -> None:
        while self.matches:
            self.matches.pop().close()

    def _mirror_actions(self, actions: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.where(self.is_mirrored[:, None], MIRRORED_ACTIONS[actions], actions)

    def _read_match(self, env_index: int) -> None:
        match, state = self.matches[env_index], self._state
        state.snapshots[env_index], state.on_pitch[env_index] = match.snapshot, match.on_pitch
        state.step_counts[env_index] = match.step_count
        if self.is_mirrored[env_index]:
            state.snapshots[env_index, self._y_indices] *= -1

    def _build_view(self) -> View:
        task, state = self._task, self._state
        available = compute_action_masks(state, task.players) if task.action_masks else self._all_available
        return View(*self._observe(state), available)
