"""Google Research Football, simulated by the engine that `foxfleet install grf` builds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from foxfleet_actor.envs.grf.engine import load_engine
from foxfleet_actor.envs.grf.football import FootballEnv
from foxfleet_actor.envs.grf.scenario import STOCK_SCENARIOS, Scenario
from foxfleet_actor.envs.grf.task import FootballSettings, resolve_task
from foxfleet_core.config.settings import validate_settings
from foxfleet_core.env_families import SOURCE_FILE_SUFFIX
from foxfleet_core.errors import FoxfleetError, format_suggestion


def make_env(task: str, num_envs: int, seed: int, args: Mapping[str, Any]) -> FootballEnv:
    if task.endswith(SOURCE_FILE_SUFFIX):
        if not (path := Path(task).expanduser()).is_file():
            raise FoxfleetError(f"env: the scenario file {path.absolute()} does not exist")
    elif task not in STOCK_SCENARIOS:
        full_name = task if task.startswith(("academy", "1_vs", "5_vs", "11_vs")) else f"academy_{task}"
        full_name = full_name + "_stochastic" if task == "11_vs_11" else full_name
        raise FoxfleetError(
            f"env: grf has no scenario called {task!r} (your own scenario file is grf:PATH.py); "
            f"{format_suggestion(full_name, list_tasks())}"
        )
    settings = validate_settings(FootballSettings, args, prefix="env_args.")
    scenario = Scenario(load_engine(), task)
    return FootballEnv(scenario, resolve_task(scenario, settings), num_envs=num_envs, seed=seed)


def list_tasks() -> list[str]:
    return list(STOCK_SCENARIOS)
