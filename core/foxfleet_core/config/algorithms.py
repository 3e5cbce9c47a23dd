"""The built-in algorithms' names, PPO's settings, and the defaults that depend on the algorithm."""

from typing import Any, Literal

from pydantic import Field

from foxfleet_core.config.settings import Settings

AlgorithmName = Literal["q-learning", "iql", "ippo", "mappo"]
PPO_ALGORITHMS = ("ippo", "mappo")

ALGORITHM_DEFAULTS: dict[str, dict[str, Any]] = {
    # An independent learner must keep valuing the team's rewards after its own death.
    "iql": {"explore": "none", "learner": {"skip_absent_agents": False}},
    # The episodes that PPO has yet to train on are in the checkpoint.
    **{name: {"explore": "none", "checkpoint": {"replay": False}} for name in PPO_ALGORITHMS},
}
"""Applied over the preset. A baseline's name means the published algorithm, which has no exploration bonus."""

_MIXER_SETTINGS = ("mixer", "mixing.")
_Q_LEARNING_SETTINGS = (
    "epsilon.",
    "actor.max_games",
    *(f"replay.{key}" for key in ("ratio", "lead_steps", "priority_exponent", "importance_exponent", "prefetch")),
    *(f"learner.{key}" for key in ("optimiser", "learning_rate", "batch_", "td_lambda", "double_q")),
    *(f"learner.{key}" for key in ("target", "normalize_returns", "offset_rate", "bonus_discount")),
)
UNUSED_SETTINGS: dict[str, tuple[str, ...]] = {
    "q-learning": ("ppo.",),
    "iql": ("ppo.", *_MIXER_SETTINGS),
    **dict.fromkeys(PPO_ALGORITHMS, (*_MIXER_SETTINGS, *_Q_LEARNING_SETTINGS)),
}
"""The prefixes of the keys that have no effect under each algorithm."""


class PpoSettings(Settings):
    learning_rate: float = Field(default=2e-3, gt=0)
    """Learning rate of the policy and the critic, with Adam. It decays over `learner.decay_steps`."""
    batch_steps: int = Field(default=1024, ge=1, le=2**24)
    """The fewest steps in an update. A batch is whole episodes, and at least `actor.games` of them."""
    epochs: int = Field(default=4, ge=1, le=1000)
    """Passes over each batch."""
    minibatches: int = Field(default=2, ge=1, le=1000)
    """Gradient steps in each pass."""
    clip_coef: float = Field(default=0.2, gt=0)
    """The probability ratio is clipped to 1 plus or minus this."""
    entropy_coef: float = Field(default=0.01, ge=0)
    """Weight of the entropy bonus. It decays with the learning rate."""
    gae_lambda: float = Field(default=0.9, ge=0, le=1)
    """Lambda of the generalized advantage estimate."""
    critic_hidden: int = Field(default=64, ge=1, le=8192)
    """Units in each of the critic's two hidden layers."""
    max_lag: int = Field(default=8, ge=4, le=1000)
    """The policy does not train on a step whose behavior policy is more updates away than this."""
