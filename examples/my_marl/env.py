"""A custom batched environment, which steps all its instances in one call."""

import numpy as np
from numpy.typing import NDArray

from foxfleet import EnvSpec, Step, View


class Levers:
    """Each agent observes its lever once. `delay` steps later, the team wins if every agent pulls its own."""

    def __init__(self, games: int, seed: int, delay: int = 2) -> None:
        self.spec = EnvSpec(agents=2, observation_size=3, state_size=7, actions=3, episode_limit=delay + 1)
        self.generator = np.random.default_rng(seed)
        self.levers = np.zeros((games, 2), np.int64)
        self.step_counts = np.zeros(games, np.int64)

    def reset(self, which: NDArray[np.bool_]) -> View:
        self.levers[which] = self.generator.integers(3, size=(which.sum(), 2))
        self.step_counts[which] = 0
        return self.build_view()

    def step(self, actions: NDArray[np.int64]) -> Step:
        self.step_counts += 1
        done = self.step_counts == self.spec.episode_limit
        correct_counts = (actions == self.levers).sum(axis=1)
        won = done & (correct_counts == 2)
        return Step(
            self.build_view(),
            reward=won.astype(np.float32),
            terminated=done,
            truncated=np.zeros_like(done),
            outcome=won.astype(np.int8),
            info={"correct_levers": correct_counts},
        )

    def build_view(self) -> View:
        levers = np.eye(3, dtype=np.float32)[self.levers]
        state = np.c_[levers.reshape(-1, 6), self.step_counts / self.spec.episode_limit].astype(np.float32)
        return View(levers * (self.step_counts == 0)[:, None, None], state, available=np.ones(levers.shape, bool))

    def close(self) -> None:
        pass
