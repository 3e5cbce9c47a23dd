"""The interface between an env and the frame renderer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from foxfleet_actor.envs.base import BatchedEnv, View

FOREGROUND_COLOR = "#22262b"
Points = NDArray[np.float64]


class Scene(NamedTuple):
    """One step's positions, shape [count, 2]. y points down, and a removed agent or entity is NaN."""

    agents: Points
    entities: Points
    """Everything that no agent controls: enemies, prey, the ball."""
    health: NDArray[np.float64] | None = None
    """In [0, 1], for the agents and then the entities."""


class MarkerStyle(NamedTuple):
    label: str
    marker: str = "o"
    color: str = "white"
    size: float = 1.0
    """Relative to an agent's diameter."""

    def build_legend_handle(self) -> Line2D:
        style: dict[str, Any] = {"mfc": self.color, "mec": FOREGROUND_COLOR, "mew": 0.7, "label": self.label}
        return Line2D([], [], linestyle="", marker=self.marker, markersize=6 * self.size**0.5, **style)


class SceneAdapter:
    """Converts env 0 of a batch to scenes. An env family names its subclass in `EnvFamily.scene_adapter`."""

    diameter: float
    """An agent's diameter, in scene units."""
    step_seconds: float
    """The duration of one env step in a video."""
    trail_steps = 0
    entity_styles: Sequence[MarkerStyle] = ()

    def __init__(self, env: BatchedEnv, env_args: Mapping[str, Any], initial_view: View) -> None:
        """Prepare for one episode of `env`, which was created with `env_args` and has just been reset."""

    def capture_scene(self, view: View) -> Scene:
        raise NotImplementedError

    def compute_bounds(self, scenes: Sequence[Scene]) -> tuple[float, float, float, float]:
        """Return the viewport (left, right, top, bottom) for an episode's `scenes`."""
        raise NotImplementedError

    def draw_background(self, axes: Axes) -> None:
        raise NotImplementedError

    def get_agent_marker(self, agent: int) -> str:
        return "o"

    def get_attack_targets(self, actions: NDArray[np.int64]) -> dict[int, int]:
        """Return the index in `Scene.entities` of each attacking agent's target. `actions` has shape [agents]."""
        return {}
