"""`smacv2:RACE_ALLIES_vs_ENEMIES`: oxwhirl/smacv2, whose teams and start positions are drawn for each episode."""

import re
from collections.abc import Mapping
from typing import Any

from foxfleet_actor.envs.base import BatchedEnv
from foxfleet_actor.envs.smac import start_clients
from foxfleet_actor.envs.smac.settings import SMACV2_MAP, Smacv2Settings
from foxfleet_core.config.loading import merge_settings
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.errors import FoxfleetError, format_suggestion

MAX_TEAM_SIZE = 99
PUBLISHED_TEAM_SIZES = ((5, 5), (10, 10), (10, 11), (20, 20), (20, 23))
# The values of the benchmark's example configs, which its package does not install.
_TEAMS: dict[str, dict[str, Any]] = {
    "protoss": {"unit_types": ["stalker", "zealot", "colossus"], "weights": [0.45, 0.45, 0.1]},
    "terran": {
        "unit_types": ["marine", "marauder", "medivac"],
        "weights": [0.45, 0.45, 0.1],
        "exception_unit_types": ["medivac"],
    },
    "zerg": {
        "unit_types": ["zergling", "baneling", "hydralisk"],
        "weights": [0.45, 0.1, 0.45],
        "exception_unit_types": ["baneling"],
    },
}


def list_tasks() -> list[str]:
    return [f"{race}_{allies}_vs_{enemies}" for race in _TEAMS for allies, enemies in PUBLISHED_TEAM_SIZES]


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> BatchedEnv:
    match = re.fullmatch(rf"({'|'.join(_TEAMS)})_([1-9][0-9]?)_vs_([1-9][0-9]?)", task)
    if match is None:
        raise FoxfleetError(
            f"env: SMACv2 has no scenario called {task!r} (the form is RACE_ALLIES_vs_ENEMIES, with 1 to "
            f"{MAX_TEAM_SIZE} units in a team); {format_suggestion(task, list_tasks())}"
        )
    settings = validate_settings(Smacv2Settings, args, prefix="env_args.")
    capabilities = settings.options.get("capability_config", {})
    if not isinstance(capabilities, dict) or capabilities.keys() & {"n_units", "n_enemies"}:
        raise FoxfleetError(
            "env_args.options.capability_config: must be a mapping without n_units and n_enemies, "
            "which the scenario's name sets"
        )
    options = merge_settings(build_published_options(match[1], int(match[2]), int(match[3])), settings.options)
    settings = settings.model_copy(update={"options": options})
    return start_clients("smacv2", f"10gen_{match[1]}", settings, map_file=SMACV2_MAP, num_envs=num_envs, seed=seed)


def build_published_options(race: str, ally_count: int, enemy_count: int) -> dict[str, Any]:
    """Return the arguments of `StarCraft2Env` in which the published configuration differs from its defaults."""
    return {
        "obs_own_pos": True,
        "use_unit_ranges": True,
        "capability_config": {
            "n_units": ally_count,
            "n_enemies": enemy_count,
            "team_gen": {"dist_type": "weighted_teams", "observe": True, **_TEAMS[race]},
            "start_positions": {"dist_type": "surrounded_and_reflect", "p": 0.5, "map_x": 32, "map_y": 32},
        },
    }
