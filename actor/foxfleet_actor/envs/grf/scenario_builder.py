"""The argument of a scenario's `build_scenario`. It rejects the values on which the engine would crash or hang."""

from typing import Any

from foxfleet_core.errors import FoxfleetError

MAX_PLAYERS = 11
_MAX_ABS_X, _MAX_ABS_Y = 1.1, 0.5
"""A little beyond the pitch, which spans 1 and 0.42."""


class ScenarioBuilder:
    """The capitalized methods and `config` are gfootball's interface."""

    def __init__(self, native: Any, scenario_name: str, episode_number: int) -> None:
        self._native, self._scenario_name, self._episode_number = native, scenario_name, episode_number
        self._config = native.ScenarioConfig.make()
        self._team = self._config.left_team

    def config(self) -> Any:
        return self._config

    def EpisodeNumber(self) -> int:
        return self._episode_number

    def SetTeam(self, team: Any) -> None:
        self._team = self._config.left_team if team == self._native.e_Team.e_Left else self._config.right_team

    def AddPlayer(self, x: float, y: float, role: Any, lazy: bool = False, controllable: bool = True) -> None:
        self._validate_position("AddPlayer", x, y)
        if len(self._team) == MAX_PLAYERS:
            raise self._build_error(f"a team has more than {MAX_PLAYERS} players")
        if not self._team and role != self._native.e_PlayerRole.e_PlayerRole_GK:
            raise self._build_error("the first player of each team must have the role e_PlayerRole_GK")
        self._team.append(self._native.FormationEntry(x, y, role, lazy, controllable))

    def SetBallPosition(self, ball_x: float, ball_y: float) -> None:
        self._validate_position("SetBallPosition", ball_x, ball_y)
        self._config.ball_position[0] = ball_x
        self._config.ball_position[1] = ball_y

    def finish_config(self) -> Any:
        if not self._config.left_team:
            raise self._build_error("the left team, which the agents control, has no players")
        if self._config.game_duration < 1:
            raise self._build_error(f"game_duration must be at least 1, not {self._config.game_duration}")
        if not self._config.right_team:  # The engine needs an opponent, so gfootball puts a lazy keeper in a corner.
            self.SetTeam(self._native.e_Team.e_Right)
            self.AddPlayer(-1.0, 0.42, self._native.e_PlayerRole.e_PlayerRole_GK, lazy=True)
        return self._config

    def _validate_position(self, method: str, x: float, y: float) -> None:
        if not (abs(x) <= _MAX_ABS_X and abs(y) <= _MAX_ABS_Y):
            raise self._build_error(f"{method}({x}, {y}) is off the pitch: x spans -1 to 1, and y -0.42 to 0.42")

    def _build_error(self, problem: str) -> FoxfleetError:
        return FoxfleetError(f"env: {self._scenario_name}: {problem}")
