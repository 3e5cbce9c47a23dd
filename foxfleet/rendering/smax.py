"""The scene adapter for SMAX, which decodes the state vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from foxfleet.rendering.scene import MarkerStyle, Scene, SceneAdapter
from foxfleet_actor.envs.base import BatchedEnv, View
from foxfleet_actor.envs.smax.settings import SmaxSettings

# In JaxMARL's order. A unit's state is its health, x, y and cooldown, then a one-hot unit type.
_UNIT_MARKERS = {"marine": "o", "marauder": "h", "stalker": "s", "zealot": "D", "zergling": "p", "hydralisk": "8"}
_UNIT_FEATURE_COUNT = 4 + len(_UNIT_MARKERS)
_MAP_SIZE, _FIRST_ATTACK_ACTION = 32, 5


class SmaxAdapter(SceneAdapter):
    diameter, step_seconds, trail_steps = 0.95, 0.3, 3

    def __init__(self, env: BatchedEnv, env_args: Mapping[str, Any], initial_view: View) -> None:
        spec, settings = env.spec, SmaxSettings(**env_args)
        self._agent_count, self._unit_count = spec.agents, spec.agents + spec.actions - _FIRST_ATTACK_ACTION
        self._scale = _MAP_SIZE if settings.scale_state else 1
        self._unit_types = [
            list(_UNIT_MARKERS)[unit_type] for unit_type in self._get_unit_features(initial_view)[:, 4:].argmax(axis=1)
        ]
        self.entity_styles = [
            MarkerStyle(f"enemy {unit_type}", _UNIT_MARKERS[unit_type], "#8b929a", 0.85)
            for unit_type in self._unit_types[spec.agents :]
        ]

    def _get_unit_features(self, view: View) -> NDArray[np.float64]:
        return view.state[0, : self._unit_count * _UNIT_FEATURE_COUNT].reshape(-1, _UNIT_FEATURE_COUNT).astype(float)

    def capture_scene(self, view: View) -> Scene:
        units = self._get_unit_features(view)
        positions = np.where(units[:, 4:].any(axis=1, keepdims=True), units[:, 1:3] * self._scale, np.nan)
        positions[:, 1] = _MAP_SIZE - positions[:, 1]
        return Scene(positions[: self._agent_count], positions[self._agent_count :], units[:, 0])

    def compute_bounds(self, scenes: Sequence[Scene]) -> tuple[float, float, float, float]:
        points = np.concatenate([np.concatenate([scene.agents, scene.entities]) for scene in scenes])
        low, high = np.nanmin(points, axis=0) - 1.5, np.nanmax(points, axis=0) + 1.5
        half_extent = np.maximum(high - low, 0.6 * (high - low).max()) / 2
        (left, top), (right, bottom) = (low + high) / 2 - half_extent, (low + high) / 2 + half_extent
        return left, right, top, bottom

    def draw_background(self, axes: Axes) -> None:
        axes.set_facecolor("#d5d8dc")
        axes.add_patch(Rectangle((0, 0), _MAP_SIZE, _MAP_SIZE, facecolor="#f5f2ec", zorder=0))
        grid_coordinates = np.arange(0, _MAP_SIZE + 1, 2)
        for draw_lines in (axes.hlines, axes.vlines):
            draw_lines(grid_coordinates, 0, _MAP_SIZE, colors="white", linewidths=0.8, zorder=1)

    def get_agent_marker(self, agent: int) -> str:
        return _UNIT_MARKERS[self._unit_types[agent]]

    def get_attack_targets(self, actions: NDArray[np.int64]) -> dict[int, int]:
        return {
            agent: action - _FIRST_ATTACK_ACTION
            for agent, action in enumerate(actions)
            if action >= _FIRST_ATTACK_ACTION
        }
