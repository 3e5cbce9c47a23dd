"""The batched interface that every environment implements."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from foxfleet_core.spec import EnvSpec

WON, LOST, NO_OUTCOME = 1, 0, -1


class View(NamedTuple):
    """The current observations of all envs in a batch. The arrays are valid until the next `reset` or `step`."""

    observations: NDArray[Any]
    """[num_envs, agents, observation_size], in the spec's dtype."""
    state: NDArray[Any]
    """[num_envs, state_size], in the spec's dtype."""
    available: NDArray[np.bool_]
    """[num_envs, agents, actions]. Every agent has at least one action, even if dead or at the final step."""


class Step(NamedTuple):
    """The result of one joint action in every env. All fields except `view` have shape [num_envs]."""

    view: View
    """For an env whose episode has just ended, the final observation: envs do not reset automatically."""
    reward: NDArray[np.float32]
    """The team reward."""
    terminated: NDArray[np.bool_]
    """The episode reached a terminal state, so the value is not bootstrapped."""
    truncated: NDArray[np.bool_]
    """The episode was truncated, so the value is bootstrapped from `view`. Never set together with `terminated`."""
    outcome: NDArray[np.int8]
    """WON, LOST or NO_OUTCOME (the task has no win condition). Read only where the episode ended."""
    crashed: NDArray[np.bool_] | None = None
    """The env crashed. Its episode is discarded and counted, and its other fields are ignored."""
    info: Mapping[str, NDArray[Any]] | None = None
    """The env's own metrics by name, each [num_envs], NaN where missing. Read only where the episode ended."""


class BatchedEnv(Protocol):
    """Several independent envs of one task, stepped together."""

    spec: EnvSpec

    def reset(self, env_mask: NDArray[np.bool_], /) -> View:
        """Start a new episode in the envs where `env_mask` [num_envs] is true, and return the view of all envs.

        Other envs are unchanged. The caller resets every env before the first step, and each env that ended or crashed
        before the next step.
        """

    def step(self, actions: NDArray[np.int64]) -> Step:
        """Apply `actions` [num_envs, agents], all of which are available."""

    def close(self) -> None:
        """Release the envs and terminate any process that they started."""


class RenderableEnv(BatchedEnv, Protocol):
    """A `BatchedEnv` with the optional `render`. Create it with the `env_args` that `add_render_args` returns."""

    def render(self, env_index: int, /) -> NDArray[np.uint8]:
        """Return an RGB image [height, width, 3] of the env `env_index`."""
