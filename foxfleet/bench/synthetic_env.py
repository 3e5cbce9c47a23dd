"""An environment that costs time but no CPU, so that one machine can simulate a fleet."""

import time

import numpy as np
from numpy.typing import NDArray

from foxfleet.bench.synthetic import parse_shape
from foxfleet_actor.envs.base import NO_OUTCOME, Step, View

_VIEW_COUNT = 64


class SyntheticEnv:
    """Returns pregenerated random observations and episode lengths of `shape`. Each step sleeps `step_seconds`."""

    def __init__(self, games: int, seed: int, shape: str, step_seconds: float) -> None:
        self._shape, self._step_seconds = parse_shape(shape), step_seconds
        self.spec = spec = self._shape.spec
        self._generator, self._remaining_steps = np.random.default_rng(seed), np.zeros(games, np.int64)
        self._views = [
            View(
                self._generator.standard_normal((games, spec.agents, spec.observation_size), np.float32),
                self._generator.standard_normal((games, spec.state_size), np.float32),
                np.ones((games, spec.agents, spec.actions), bool),
            )
            for _ in range(_VIEW_COUNT)
        ]
        self._step_count = 0

    def reset(self, env_mask: NDArray[np.bool_]) -> View:
        self._remaining_steps[env_mask] = self._generator.integers(
            self._shape.shortest, self._shape.longest + 1, env_mask.sum()
        )
        return self._views[self._step_count % _VIEW_COUNT]

    def step(self, actions: NDArray[np.int64]) -> Step:
        if self._step_seconds:
            time.sleep(self._step_seconds)
        self._step_count += 1
        self._remaining_steps -= 1
        done = self._remaining_steps == 0
        outcome = np.full(len(done), NO_OUTCOME, np.int8)
        return Step(
            self._views[self._step_count % _VIEW_COUNT], done.astype(np.float32), done, np.zeros_like(done), outcome
        )

    def close(self) -> None:
        pass
