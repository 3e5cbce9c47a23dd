"""The presets: one set of tuned defaults for every task, and the published values."""

import math

from foxfleet_core.config.schema import Config
from foxfleet_core.env_families import Layer, find_env_family

# None of these depends on the units of observations or rewards, or on the episodes' length.
_TUNED: Layer = {
    "agent": {"encoder": "auto", "layer_norm": True, "dueling": True},
    "learner": {
        "optimiser": "muon",
        "batch_episodes": None,
        "batch_steps": 800,
        "td_lambda": 0.8,
        "target_updates": 10,
        "bonus_discount": 0.02,
        "normalize_returns": True,
        "standardise": True,
        "skip_absent_agents": True,
    },
    "replay": {"ratio": 4, "priority_exponent": 0.6},
    "epsilon": {"end": 0.01, "hold": 4, "hold_threshold": 0.02, "with_bonus": 0.15},
    "fox": {
        "anchor": True,
        "normalise": "return-range",
        "half_life": 50,
        "count_weight": 5,
        "feature_fraction": 0.5,
        "awareness_weight": 0,
        "formation_q": False,
        "local_q": False,
        "diagnostics": False,
        "train_steps": 128,
    },
}
_EPSILON_FRACTION, _MAX_EPSILON_STEPS = 0.25, 25_000
# A run of fewer than _SHORT_RUN_STEPS makes few updates, so its learning rate is higher.
_LEARNING_RATE, _MAX_LEARNING_RATE, _SHORT_RUN_STEPS = 2e-3, 6e-3, 100_000

_PAPER: Layer = {
    "learner": {
        "optimiser": "rmsprop",
        "learning_rate": 5e-4,
        "decay_steps": None,
        "batch_episodes": 32,
        "batch_steps": None,
        "gamma": 0.99,
        "td_lambda": 0.0,
        "target": "copy",
        "target_updates": 200,
        "reward_scale": 1.0,
        "normalize_returns": False,
        "standardise": False,
        "offset_rate": 0,
    },
    "agent": {"hidden": 64, "layer_norm": False},
    "mixing": {"embedding": 32, "hypernetwork": 64, "suboptimal_weight": 1},
    # One update per collected episode samples a batch of episodes for each.
    "replay": {"ratio": 32, "episodes": 5000, "priority_exponent": 0.0},
    "epsilon": {"start": 1.0, "end": 0.05, "steps": 50_000, "hold": 1},
    "fox": {
        "train_steps": 256,
        "learning_rate": 1e-3,
        "decimals": 3,
        "count_weight": 0.01,
        "awareness_weight": 0.01,
        "latent": 64,
        "hidden": 128,
        "kl_weight": 1,
    },
}


def get_default_layers(env: str, preset: str, steps: int | None = None) -> list[Layer]:
    """Return the layers of defaults for `env` and `preset`, in increasing order of precedence.

    The schedules follow `steps`, which by default is the family's budget.
    """
    family, task = find_env_family(env), env.partition(":")[2]
    if family is None:
        return [_PAPER] if preset == "paper" else []
    if preset == "paper":
        return [family.defaults, _PAPER, family.paper_defaults, family.paper_task_defaults.get(task, {})]
    if not family.uses_common_defaults:
        return [family.defaults]
    budget = steps or family.defaults.get("steps", Config().steps)
    epsilon_steps = min(_MAX_EPSILON_STEPS, math.ceil(budget * _EPSILON_FRACTION))
    learning_rate = min(_MAX_LEARNING_RATE, round(_LEARNING_RATE * max(1, _SHORT_RUN_STEPS / budget) ** 0.5, 4))
    schedules = {
        "learner": {"decay_steps": budget, "learning_rate": learning_rate},
        "epsilon": {"steps": epsilon_steps},
    }
    return [family.defaults, _TUNED, schedules, family.tuned_defaults]
