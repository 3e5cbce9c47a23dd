"""The scene adapter for Google Research Football, in metres."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Arc, Circle, Rectangle

from foxfleet.rendering.scene import FOREGROUND_COLOR, MarkerStyle, Points, Scene, SceneAdapter
from foxfleet_actor.envs.base import View
from foxfleet_actor.envs.grf import snapshot
from foxfleet_actor.envs.grf.batch_state import METERS_PER_UNIT
from foxfleet_actor.envs.grf.football import FootballEnv

_HALF_LENGTH, _HALF_WIDTH, _HALF_BOX, _HALF_GOAL = 55, 36, 20.15, 3.7
_MARGIN = 3.5


class FootballAdapter(SceneAdapter):
    diameter, step_seconds, trail_steps = 3.0, 0.1, 15

    def __init__(self, env: FootballEnv, env_args: Mapping[str, Any], initial_view: View) -> None:
        self._match = env.matches[0]
        self._extrapolated_scene: Scene | None = None
        self._teammates = range(self._match.players.start)
        self._opponents = np.arange(len(self._match.on_pitch) - self._match.players.stop)
        self.entity_styles = [
            *[MarkerStyle("scripted team-mate", color="#b9d7ee", size=0.8)] * len(self._teammates),
            *[MarkerStyle("opponent", "s", "#8b929a", 0.75)] * len(self._opponents),
            MarkerStyle("ball", size=0.42),
        ]

    def capture_scene(self, view: View) -> Scene:
        values = self._match.snapshot
        is_stopped = self._match.goal_difference or values[snapshot.GAME_MODE] != snapshot.NORMAL_PLAY
        if self._extrapolated_scene is not None and self._match.is_over and is_stopped:
            # After the final goal or stoppage, the engine has already repositioned the players and the ball.
            return self._extrapolated_scene
        left, right = self._read_positions(snapshot.LEFT_POSITIONS), self._read_positions(snapshot.RIGHT_POSITIONS)
        on_pitch = np.array(self._match.on_pitch)
        left_count = self._match.players.stop
        left[:left_count][~on_pitch[:left_count]] = right[self._opponents[~on_pitch[left_count:]]] = np.nan
        ball, ball_velocity = (
            np.array(values[offset : offset + 2]) for offset in (snapshot.BALL_POSITION, snapshot.BALL_DIRECTION)
        )
        entities = np.vstack([left[list(self._teammates)], right[self._opponents], ball])
        scene = Scene(left[self._match.players] * METERS_PER_UNIT, entities * METERS_PER_UNIT)
        self._extrapolated_scene = scene._replace(
            entities=np.vstack([scene.entities[:-1], (ball + ball_velocity) * METERS_PER_UNIT])
        )
        return scene

    def _read_positions(self, offset: int) -> Points:
        return np.array(self._match.snapshot[offset : offset + 22], float).reshape(-1, 2)

    def compute_bounds(self, scenes: Sequence[Scene]) -> tuple[float, float, float, float]:
        """Cover the opponents' goal and every position of the agents and the ball in `scenes`."""
        points = np.concatenate([np.concatenate([scene.agents, scene.entities[-1:]]) for scene in scenes])
        points = points[np.isfinite(points[:, 0])]
        top, bottom = min(points[:, 1].min(), -_HALF_BOX) - _MARGIN, max(points[:, 1].max(), _HALF_BOX) + _MARGIN
        right = _HALF_LENGTH + _MARGIN
        return min(points[:, 0].min() - _MARGIN, right - 1.1 * (bottom - top)), right, top, bottom

    def draw_background(self, axes: Axes) -> None:
        axes.set_facecolor("#dcebd8")
        line_style: dict[str, Any] = {"fill": False, "edgecolor": "white", "linewidth": 1.4}
        axes.add_patch(Circle((0, 0), 9.15, **line_style))
        for side in (-1, 1):
            goal_line_x = side * _HALF_LENGTH
            for depth, half_width in ((_HALF_LENGTH, _HALF_WIDTH), (16.5, _HALF_BOX), (5.5, 9.15)):
                axes.add_patch(Rectangle((goal_line_x, -half_width), -side * depth, 2 * half_width, **line_style))
            axes.add_patch(Circle((goal_line_x - side * 11, 0), 0.25, color="white"))
            axes.add_patch(
                Arc((goal_line_x - side * 11, 0), 18.3, 18.3, angle=90 + 90 * side, theta1=-53, theta2=53, **line_style)
            )
            axes.add_patch(
                Rectangle(
                    (goal_line_x, -_HALF_GOAL),
                    side * 2.5,
                    2 * _HALF_GOAL,
                    facecolor="white",
                    edgecolor=FOREGROUND_COLOR,
                )
            )
