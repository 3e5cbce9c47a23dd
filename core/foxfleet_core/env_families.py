"""The env families, each declared once. A new family is one adapter module and one entry in `_DECLARATIONS`.

The config loader and the learner must not import the actor package, so adapters and renderers are named by import path.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from foxfleet_core.config.suggestions import suggest_env
from foxfleet_core.errors import FoxfleetError

Layer = dict[str, Any]
"""A nested subset of a run's settings."""

SOURCE_FILE_SUFFIX = ".py"
"""A task with this suffix is a user's file that the adapter executes, so opening a stored run needs consent."""


@dataclass(frozen=True, kw_only=True)
class EnvFamily:
    name: str
    """The part of `env` before the first colon."""
    adapter_module: str
    """Defines `make_env(task, num_envs, seed, args) -> BatchedEnv` and, if `has_tasks`, `list_tasks() -> list[str]`.

    `args` is `env_args`. Neither importing the module nor `list_tasks` may need the simulator to be installed.
    """
    has_tasks: bool = True
    """Whether `env` is `NAME:TASK`, not `NAME` alone."""
    imports_user_code: bool = False
    """Whether the task names a module to import, so that opening a stored run needs consent."""
    is_compute_heavy: bool = False
    """Whether the simulator dominates the CPU time, so that a local run starts with one actor per core."""
    scene_adapter: str | None = None
    """`MODULE:CLASS` of the `SceneAdapter` that `foxfleet watch` renders with."""
    replay_suffix: str | None = None
    """The suffix of the simulator's own replay file, which the env's `fetch_replay()` returns."""
    defaults: Layer = field(default_factory=dict)
    """The budget and the sizes that suit the simulator, under every preset."""
    uses_common_defaults: bool = True
    """False for a task that the `tuned` preset's common values do not solve reliably. `defaults` then has its own."""
    tuned_defaults: Layer = field(default_factory=dict)
    """What the family dictates, applied over the `tuned` preset's common values."""
    paper_defaults: Layer = field(default_factory=dict)
    """Applied over the `paper` preset's common values."""
    paper_task_defaults: Mapping[str, Layer] = field(default_factory=dict)
    """By task. Applied over `paper_defaults`."""


_SMALL_NETWORKS: Layer = {"agent": {"hidden": 32}, "fox": {"hidden": 32, "latent": 8, "train_steps": 64}}
# A unit observes its type, and its index says nothing more about it.
_INTERCHANGEABLE_UNITS: Layer = {"agent": {"identity": False}}
_PAPER_MARINE_MAPS: Layer = {"fox": {"count_weight": 0.02, "awareness_weight": 0.02, "decimals": 1}}
_PAPER_STARCRAFT_MAPS: dict[str, Layer] = {
    "2m_vs_1z": {"fox": {"count_weight": 0.1}},
    "3m": _PAPER_MARINE_MAPS,
    "8m": _PAPER_MARINE_MAPS,
}

_DECLARATIONS = (
    EnvFamily(
        name="matrix",
        adapter_module="foxfleet_actor.envs.matrix",
        has_tasks=False,
        uses_common_defaults=False,
        defaults={
            **_SMALL_NETWORKS,
            "steps": 4000,
            "log_every_steps": 200,
            "learner": {"batch_episodes": 64, "learning_rate": 4e-3, "decay_steps": 6000},
            "mixing": {"suboptimal_weight": 0.03},
            "replay": {"ratio": 8, "lead_steps": 256},
            "epsilon": {"steps": 6000},
            "actor": {"games": 64},
            "eval": {"every_steps": 1000, "episodes": 1},
        },
        paper_defaults={"mixing": {"heads": 10}},
    ),
    EnvFamily(
        name="switch4",
        adapter_module="foxfleet_actor.envs.switch4",
        has_tasks=False,
        uses_common_defaults=False,
        scene_adapter="foxfleet.rendering.grids:Switch4Adapter",
        defaults={
            **_SMALL_NETWORKS,
            "steps": 250_000,
            "learner": {
                "batch_episodes": 16,
                "learning_rate": 2e-3,
                "decay_steps": 250_000,
                "td_lambda": 0.8,
                "target_updates": 10,
                "standardise": True,
            },
            "agent": {"hidden": 32, "layer_norm": True},
            # The first wins are rare, and with uniform sampling the policy converges to three agents at their goals.
            "replay": {"priority_exponent": 0.7},
            # A low final epsilon, since random actions hide the deadlocks of a greedy policy.
            "epsilon": {"end": 0.01, "steps": 120_000, "hold": 3},
            "actor": {"games": 32, "max_games": 256},
            "eval": {"every_steps": 10_000, "episodes": 16},
        },
    ),
    EnvFamily(
        name="predator-prey",
        adapter_module="foxfleet_actor.envs.predator_prey",
        has_tasks=False,
        uses_common_defaults=False,
        scene_adapter="foxfleet.rendering.grids:PredatorPreyAdapter",
        # A joint capture must outweigh the penalties of single-agent attempts: long exploration and one-step targets.
        defaults={
            "mixer": "qscan",
            "steps": 350_000,
            "learner": {
                "batch_episodes": 4,
                "learning_rate": 2e-3,
                "decay_steps": 350_000,
                "gamma": 0.97,
                "td_lambda": 0,
                "target_updates": 10,
                # Unscaled, the initial rise of Q saturates the GRU, which on some seeds then ignores observations.
                "reward_scale": 0.1,
            },
            "mixing": {"suboptimal_weight": 0.03},
            "replay": {"lead_steps": 4000, "episodes": 500},
            "epsilon": {"end": 0.02, "steps": 120_000},
            "fox": {"count_weight": 3e-4, "awareness_weight": 1e-4, "learning_rate": 3e-3},
        },
    ),
    *(
        EnvFamily(
            name=name,
            adapter_module=f"foxfleet_actor.envs.cmae.{module}",
            has_tasks=False,
            scene_adapter=f"foxfleet.rendering.grids:{scene_adapter}",
        )
        for name, module, scene_adapter in (
            ("pass", "pass_task", "RoomsAdapter"),
            ("secret-room", "secret_room", "RoomsAdapter"),
            ("push-box", "push_box", "PushBoxAdapter"),
        )
    ),
    EnvFamily(
        name="grf",
        adapter_module="foxfleet_actor.envs.grf",
        is_compute_heavy=True,
        scene_adapter="foxfleet.rendering.football:FootballAdapter",
        defaults={"eval": {"every_steps": 100_000}},
        # A step is a tenth of a second, so a goal is many steps away, and a run takes many equal actions.
        # Steps are slow and their outcomes noisy, so more of them are kept, and each is trained on more often.
        tuned_defaults={
            "env_args": {"observation": "entities", "action_masks": True},
            "learner": {"gamma": 0.997, "td_lambda": 0.9},
            "replay": {"ratio": 8, "episodes": 20_000},
            "epsilon": {"end": 0.02, "hold": 12},
        },
        paper_defaults={
            "learner": {"batch_episodes": 8},
            "replay": {"ratio": 8, "priority_exponent": 0.3},
            "fox": {"normalise": "running-error"},
        },
    ),
    EnvFamily(
        name="smac",
        adapter_module="foxfleet_actor.envs.smac",
        is_compute_heavy=True,
        replay_suffix=".SC2Replay",
        defaults={"actor": {"games": 4, "stall_seconds": 1200}, "replay": {"lead_steps": 1000}},
        tuned_defaults=_INTERCHANGEABLE_UNITS,
        paper_task_defaults=_PAPER_STARCRAFT_MAPS,
    ),
    EnvFamily(
        name="smacv2",
        adapter_module="foxfleet_actor.envs.smacv2",
        is_compute_heavy=True,
        replay_suffix=".SC2Replay",
        defaults={"actor": {"games": 4, "stall_seconds": 1200}, "replay": {"lead_steps": 1000}},
        tuned_defaults=_INTERCHANGEABLE_UNITS,
    ),
    EnvFamily(
        name="smax",
        adapter_module="foxfleet_actor.envs.smax",
        scene_adapter="foxfleet.rendering.smax:SmaxAdapter",
        defaults={"actor": {"games": 32, "max_games": 256}},
        tuned_defaults=_INTERCHANGEABLE_UNITS,
        paper_task_defaults=_PAPER_STARCRAFT_MAPS,
    ),
    EnvFamily(
        name="pettingzoo",
        adapter_module="foxfleet_actor.envs.pettingzoo",
        imports_user_code=True,
        defaults={"actor": {"games": 8}},
        # Many of these tasks never terminate, so a long horizon is mostly bootstrapped and overestimated.
        tuned_defaults={"env_args": {"detect_images": True}, "learner": {"gamma": 0.95}},
    ),
    EnvFamily(
        name="gymnasium",
        adapter_module="foxfleet_actor.envs.gymnasium",
        imports_user_code=True,
        defaults={"actor": {"games": 8}},
        # Its tasks are grid worlds with rare rewards, in which a greedy policy repeats the same few steps.
        tuned_defaults={
            "env_args": {"detect_images": True},
            "learner": {"gamma": 0.95},
            "epsilon": {"end": 0.1, "hold": 1},
        },
    ),
    EnvFamily(
        name="python",
        adapter_module="foxfleet_actor.envs.python",
        imports_user_code=True,
        defaults={"actor": {"games": 4}},
    ),
)
ENV_FAMILIES: Mapping[str, EnvFamily] = {family.name: family for family in _DECLARATIONS}


def find_env_family(env_name: str) -> EnvFamily | None:
    """Return the family that `env_name` starts with, or None. The rest of the name is not validated."""
    return ENV_FAMILIES.get(env_name.partition(":")[0])


def get_env_family(env_name: str) -> EnvFamily:
    """Return the family of `env_name`, such as `switch4` or `grf:academy_corner`, or raise FoxfleetError."""
    _, colon, task = env_name.partition(":")
    family = find_env_family(env_name)
    if family and family.has_tasks and not task:
        raise FoxfleetError(f"env: {family.name} needs a task after a colon; `foxfleet envs` lists them")
    if family is None or (colon and not family.has_tasks):
        suggestion = suggest_env(env_name, {name: known.has_tasks for name, known in ENV_FAMILIES.items()})
        raise FoxfleetError(f"env: no environment is called {env_name!r}; {suggestion}")
    return family
