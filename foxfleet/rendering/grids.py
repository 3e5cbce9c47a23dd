"""The scene adapters for the built-in grid tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from foxfleet.rendering.scene import MarkerStyle, Scene, SceneAdapter
from foxfleet.style import get_color
from foxfleet_actor.envs import switch4
from foxfleet_actor.envs.base import View
from foxfleet_actor.envs.cmae.push_box import BOX_RADIUS, PushBox
from foxfleet_actor.envs.cmae.rooms import Area, Rooms
from foxfleet_actor.envs.predator_prey import PredatorPrey

_FLOOR_COLOR, _WALL_COLOR = "#f3f4f6", "#5f666e"
_GOAL_COLOR, _SWITCH_COLOR, _OBSTACLE_COLOR = "#dcebd8", "#f7e7a8", "#b5835a"


class _GridAdapter(SceneAdapter):
    diameter, step_seconds = 0.62, 0.36
    rows: int
    columns: int

    def compute_bounds(self, scenes: Sequence[Scene]) -> tuple[float, float, float, float]:
        return -0.5, self.columns - 0.5, -0.5, self.rows - 0.5

    def draw_background(self, axes: Axes) -> None:
        axes.set_facecolor(_FLOOR_COLOR)
        axes.hlines(np.arange(self.rows + 1) - 0.5, -0.5, self.columns, colors="white", linewidths=1.2, zorder=1)
        axes.vlines(np.arange(self.columns + 1) - 0.5, -0.5, self.rows, colors="white", linewidths=1.2, zorder=1)


class Switch4Adapter(_GridAdapter):
    rows, columns, diameter = switch4.ROWS, switch4.COLUMNS, 0.52

    def __init__(self, env: switch4.Switch4, env_args: Mapping[str, Any], initial_view: View) -> None:
        self._env = env

    def capture_scene(self, view: View) -> Scene:
        return Scene(np.column_stack(np.divmod(self._env.cells[0], self.columns)[::-1]).astype(float), np.empty((0, 2)))

    def draw_background(self, axes: Axes) -> None:
        super().draw_background(axes)
        for row, column in np.ndindex(self.rows, self.columns):
            if not switch4.is_open(row, column):
                axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, facecolor=_WALL_COLOR, zorder=0))
        for agent, goal in enumerate(switch4.GOALS):
            corner = goal % self.columns - 0.39, goal // self.columns - 0.39
            axes.add_patch(Rectangle(corner, 0.78, 0.78, fill=False, edgecolor=get_color(agent), linewidth=1.6))


class PredatorPreyAdapter(_GridAdapter):
    diameter, step_seconds = 0.74, 0.3

    def __init__(self, env: PredatorPrey, env_args: Mapping[str, Any], initial_view: View) -> None:
        self._env = env
        self.rows = self.columns = env.size
        self.entity_styles = [MarkerStyle("prey", "s", "#F0E442", 0.72)] * env.prey.shape[1]

    def capture_scene(self, view: View) -> Scene:
        return Scene(self._env.locate(self._env.predators[0]), self._env.locate(self._env.prey[0]))


class RoomsAdapter(_GridAdapter):
    diameter, step_seconds, trail_steps = 1.3, 0.1, 30

    def __init__(self, env: Rooms, env_args: Mapping[str, Any], initial_view: View) -> None:
        self._env = env
        self.rows = self.columns = env.size
        self._door_indices, cells = np.argwhere([door.compute_mask(env.size) for door in env.plan.doors]).T
        self._door_points = env.points[cells]
        self.entity_styles = [MarkerStyle("closed door", "s", _OBSTACLE_COLOR, 1 / self.diameter)] * len(cells)

    def capture_scene(self, view: View) -> Scene:
        env = self._env
        is_open = env.open_doors[env.layouts[0], self._door_indices]
        return Scene(env.points[env.cells[0]].astype(float), np.where(is_open[:, None], np.nan, self._door_points))

    def draw_background(self, axes: Axes) -> None:
        super().draw_background(axes)
        env, plan = self._env, self._env.plan
        switch_cells = [Area(x, x, y, y) for x, y in env.points[env.switch_by_cell < len(plan.switches)]]
        layers = {
            _GOAL_COLOR: [plan.goal],
            _SWITCH_COLOR: switch_cells,
            _WALL_COLOR: plan.walls,
            _FLOOR_COLOR: plan.doors,
        }
        for color, areas in layers.items():
            for left, right, top, bottom in areas:
                size = right - left + 1, bottom - top + 1
                axes.add_patch(Rectangle((left - 0.5, top - 0.5), *size, facecolor=color, zorder=0))


class PushBoxAdapter(_GridAdapter):
    diameter, step_seconds, trail_steps = 0.8, 0.25, 15
    entity_styles = (MarkerStyle("box", "s", _OBSTACLE_COLOR, (2 * BOX_RADIUS + 1) / diameter),)

    def __init__(self, env: PushBox, env_args: Mapping[str, Any], initial_view: View) -> None:
        self._env = env
        self.rows = self.columns = env.size

    def capture_scene(self, view: View) -> Scene:
        points = self._env.points.astype(float)
        return Scene(points[self._env.cells[0]], points[self._env.layouts[:1]])
