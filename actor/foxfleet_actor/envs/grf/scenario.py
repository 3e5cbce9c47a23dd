"""Scenario files, gfootball's or a user's, converted to engine configurations with each agent pinned to one player."""

from importlib import import_module
from pathlib import Path
from typing import Any

from foxfleet_actor.envs.grf.engine import Engine
from foxfleet_actor.envs.grf.scenario_builder import ScenarioBuilder
from foxfleet_core.env_families import SOURCE_FILE_SUFFIX
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.plugins import seed_global_generators

STOCK_SCENARIOS = (
    "academy_3_vs_1_with_keeper",
    "academy_corner",
    "academy_counterattack_easy",
    "academy_counterattack_hard",
    "academy_empty_goal",
    "academy_empty_goal_close",
    "academy_pass_and_shoot_with_keeper",
    "academy_run_pass_and_shoot_with_keeper",
    "academy_run_to_score",
    "academy_run_to_score_with_keeper",
    "academy_single_goal_versus_lazy",
    "1_vs_1_easy",
    "5_vs_5",
    "11_vs_11_easy_stochastic",
    "11_vs_11_stochastic",
    "11_vs_11_hard_stochastic",
    "11_vs_11_competition",
    "11_vs_11_kaggle",
)


class Scenario:
    """`name` is one of STOCK_SCENARIOS or a file's path. The attributes are those of its first episode."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self._is_user_file = name.endswith(SOURCE_FILE_SUFFIX)
        if self._is_user_file:
            module = engine.import_scenario_file(Path(name).expanduser())
        else:
            module = import_module(f"{engine.scenarios.__name__}.{name}")
        if not callable(getattr(module, "build_scenario", None)):
            raise FoxfleetError(f"env: {name} defines no function build_scenario(builder)")
        self._build_scenario = module.build_scenario
        config = self._build_config(seed=0, episode_number=1)
        self.team_sizes = len(config.left_team), len(config.right_team)
        self.controllable: list[bool] = [player.controllable for player in config.left_team]
        self.ball_start_x: float = config.ball_position[0]
        self.duration: int = config.game_duration
        self.ends_on_goal: bool = config.end_episode_on_score
        self.ends_on_set_piece: bool = config.end_episode_on_out_of_play
        self.ends_on_turnover: bool = config.end_episode_on_possession_change
        self._fixed_values = _read_fixed_values(config)

    def build_episode_config(self, agents: int, seed: int, episode_number: int) -> Any:
        """Return a `ScenarioConfig` for one reset only: the engine rescales its ball position in place."""
        config = self._build_config(seed, episode_number)
        if self._is_user_file:
            for key, value in _read_fixed_values(config).items():
                if value != self._fixed_values[key]:
                    raise FoxfleetError(
                        f"env: {self.name}: {key} must be the same in every episode, "
                        f"but changed from {self._fixed_values[key]} to {value}"
                    )
        config.left_agents, config.right_agents, config.real_time = agents, 0, False
        # With more controllable players than agents, the engine would move agents from player to player.
        for player in range(self.team_sizes[0] - agents):
            config.left_team[player].controllable = False
        if not config.deterministic:
            config.game_engine_random_seed = seed
            config.reverse_team_processing = bool(seed % 2)  # As gfootball does, so that neither team is always first.
        return config

    def _build_config(self, seed: int, episode_number: int) -> Any:
        if self._is_user_file:  # It may draw random positions.
            seed_global_generators(seed)
        builder = ScenarioBuilder(self.engine.native, self.name, episode_number)
        self._build_scenario(builder)
        return builder.finish_config()


def _read_fixed_values(config: Any) -> dict[str, Any]:
    """Return the values of `config` that the task's sizes and rules are derived from."""
    rules = ("game_duration", "end_episode_on_score", "end_episode_on_out_of_play", "end_episode_on_possession_change")
    return {
        "the teams' sizes": (len(config.left_team), len(config.right_team)),
        "the left team's `controllable`": [player.controllable for player in config.left_team],
        **{name: getattr(config, name) for name in rules},
    }
