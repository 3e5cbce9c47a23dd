"""A trained policy, for use in the caller's own rollout loop."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foxfleet.api.trained_model import RunLike, TrainedModel, load_trained_model
from foxfleet_actor.action_selection import GreedySelector
from foxfleet_actor.envs import make_env
from foxfleet_actor.envs.base import BatchedEnv, View
from foxfleet_actor.recurrent_policy import RecurrentPolicy
from foxfleet_core.config.schema import Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.spec import EnvSpec


class Policy:
    """A greedy policy for all agents. It keeps recurrent state, so call `reset` between episodes."""

    def __init__(self, trained: TrainedModel) -> None:
        self.config: Config = trained.config
        self.spec: EnvSpec = trained.spec
        self.env_steps: int = trained.env_steps
        self._trained, self._network = trained, trained.build_agent()
        self._recurrent_policy: RecurrentPolicy | None = None
        self._num_envs = 0

    def reset(self, which: ArrayLike | None = None) -> None:
        """Clear the recurrent state of every env, or of those selected by the boolean mask `which` [num_envs]."""
        if which is None:
            self._recurrent_policy = None
        elif self._recurrent_policy is not None:
            if (env_mask := np.asarray(which)).shape != (self._num_envs,) or env_mask.dtype != bool:
                raise FoxfleetError(f"which must be a boolean mask of shape ({self._num_envs},), not {which!r}")
            self._recurrent_policy.reset(env_mask)

    def act(self, observations: ArrayLike, available: ArrayLike | None = None) -> NDArray[np.int64]:
        """Return actions [agents] for `observations` [agents, size] and the mask `available` [agents, actions].

        By default every action is available. For several envs, all three arrays have a leading `num_envs` axis.
        """
        spec = self.spec
        # Rounded as in training.
        values = np.asarray(observations, np.float16 if spec.dtype == "float16" else np.float32)
        observation_shape = (spec.agents, spec.observation_size)
        if values.shape[-2:] != observation_shape or values.ndim > 3:
            raise FoxfleetError(
                f"observations must have shape {observation_shape}, optionally after a num_envs axis, "
                f"not {values.shape}"
            )
        if not np.isfinite(values).all():
            raise FoxfleetError("observations contain NaN or infinity")
        mask_shape = (*values.shape[:-1], spec.actions)
        action_mask = np.ones(mask_shape, bool) if available is None else np.asarray(available, bool)
        if action_mask.shape != mask_shape:
            raise FoxfleetError(f"available must have shape {mask_shape}, not {action_mask.shape}")
        if not action_mask.any(axis=-1).all():
            raise FoxfleetError("available must allow at least one action for every agent")
        batch = values.reshape(-1, *observation_shape)
        if self._recurrent_policy is None:
            self._num_envs = len(batch)
            self._recurrent_policy = RecurrentPolicy(
                self._network, GreedySelector(), num_envs=len(batch), agent_count=spec.agents
            )
        if len(batch) != self._num_envs:
            raise FoxfleetError(f"num_envs changed from {self._num_envs} to {len(batch)}; call reset() first")
        view = View(batch, np.empty(0), action_mask.reshape(len(batch), spec.agents, -1))
        return self._recurrent_policy.select_actions(view, epsilon=0).reshape(mask_shape[:-1])

    def make_env(self, *, games: int = 1, seed: int = 0) -> BatchedEnv:
        """Return the run's env with `games` instances, seeded with `seed`. The caller closes it."""
        self._trained.require_trust("env")
        return make_env(self._trained.config.env, num_envs=games, seed=seed, args=self._trained.config.env_args)


def load_policy(run: RunLike, *, checkpoint: str | int = "latest", trust_code: bool = False) -> Policy:
    """Load the policy of `run`, a run directory or a checkpoint file.

    `checkpoint` is `latest`, `best` or a checkpoint's step. `trust_code` allows `Policy.make_env` to import an
    untrusted run's env.
    """
    return Policy(load_trained_model(run, checkpoint, trust_code=trust_code))
