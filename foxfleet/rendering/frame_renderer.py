"""Rendering of one frame of an episode."""

from itertools import compress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from numpy.typing import NDArray

from foxfleet.rendering.recording import Episode
from foxfleet.rendering.scene import FOREGROUND_COLOR, Points, Scene
from foxfleet.style import get_color
from foxfleet_core.config.schema import Partners

_NEAREST, _FARTHEST = ("nearest partner", "-"), ("farthest partner", (0, (2.5, 2)))
_PARTNER_LINE_STYLES: dict[Partners, list[tuple[str, Any]]] = {
    "maxmin": [_FARTHEST, _NEAREST],
    "max": [_FARTHEST],
    "min": [_NEAREST],
    "all": [("partner", "-")],
}
_ATTACK_COLOR = "#d7191c"
_MAX_LABELLED_AGENTS = 12


class FrameRenderer:
    """Draws `episode` at a fractional step `time`. `partners` and `attention` are optional overlays."""

    def __init__(
        self,
        episode: Episode,
        partners: NDArray[np.intp] | None,
        partner_rule: Partners,
        attention: NDArray[np.float32] | None,
    ) -> None:
        assert episode.adapter is not None
        self.episode, self.adapter, self.attention = episode, episode.adapter, attention
        self.step_count, self._agent_count = episode.actions.shape
        self._partners = partners
        self._line_styles = _PARTNER_LINE_STYLES[partner_rule if self._agent_count > 2 else "all"]
        self._bounds = left, right, top, bottom = self.adapter.compute_bounds(episode.scenes)
        self.aspect = (right - left) / (bottom - top)

    def build_legend_handles(self) -> list[Line2D]:
        left, right, top, bottom = self._bounds
        positions = np.stack([scene.entities for scene in self.episode.scenes])
        is_visible = ((positions >= (left, top)) & (positions <= (right, bottom))).all(axis=-1).any(axis=0)
        handles = [
            marker_style.build_legend_handle()
            for marker_style in dict.fromkeys(compress(self.adapter.entity_styles, is_visible.flat))
        ]
        if any(self.adapter.get_attack_targets(actions) for actions in self.episode.actions):
            handles.append(Line2D([], [], color=_ATTACK_COLOR, linewidth=1.6, alpha=0.6, label="attack"))
        if self._partners is not None:
            handles += [
                Line2D([], [], color=FOREGROUND_COLOR, linewidth=1, linestyle=linestyle, label=label)
                for label, linestyle in reversed(self._line_styles)
            ]
        return handles

    def configure_axes(self, axes: Axes) -> None:
        self.adapter.draw_background(axes)
        left, right, top, bottom = self._bounds
        axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[])
        axes.spines[:].set_visible(False)

    def draw_frame(self, axes: Axes, time: float) -> None:
        """Draw the frame at `time`. Positions between two steps are interpolated linearly."""
        step = int(time)
        current, following = self.episode.scenes[step], self.episode.scenes[min(step + 1, self.step_count)]
        scene = current._replace(
            agents=_interpolate(current.agents, following.agents, time - step),
            entities=_interpolate(current.entities, following.entities, time - step),
        )
        points_per_unit = axes.bbox.width * 72 / axes.figure.dpi / (self._bounds[1] - self._bounds[0])
        size = self.adapter.diameter * points_per_unit
        self._draw_trails(axes, scene, step, size)
        if step < self.step_count:
            targets = self.adapter.get_attack_targets(self.episode.actions[step]).items()
            attack_lines = [np.stack([scene.agents[agent], scene.entities[entity]]) for agent, entity in targets]
            axes.add_collection(LineCollection(attack_lines, colors=_ATTACK_COLOR, linewidths=1.6, alpha=0.6, zorder=3))
        if self._partners is not None:
            self._draw_partners(axes, scene.agents, self._partners[step], size)
        self._draw_markers(axes, scene, size)

    def _draw_trails(self, axes: Axes, scene: Scene, step: int, size: float) -> None:
        if self.adapter.trail_steps:
            history = [
                earlier.agents for earlier in self.episode.scenes[max(0, step - self.adapter.trail_steps) : step + 1]
            ]
            for agent in _list_present_indices(scene.agents):
                path = np.stack([*history, scene.agents])[:, agent]
                axes.plot(*path.T, color=get_color(agent), linewidth=size / 3, alpha=0.18, solid_capstyle="round")

    def _draw_partners(self, axes: Axes, positions: Points, partners: NDArray[np.intp], size: float) -> None:
        """Draw an arrow from each agent to its `partners`, curved so that collinear arrows do not overlap."""
        present = _list_present_indices(positions)
        for agent in present:
            for rank, partner in enumerate(partners[agent]):
                if (
                    partner in present
                    and np.linalg.norm(positions[agent] - positions[partner]) > 1.2 * self.adapter.diameter
                ):
                    arrow = FancyArrowPatch(
                        positions[agent],
                        positions[partner],
                        arrowstyle="-|>",
                        connectionstyle="arc3,rad=0.14",
                        mutation_scale=min(9, 0.7 * size),
                        shrinkA=size / 2,
                        shrinkB=size / 2 + 0.5,
                        linestyle=self._line_styles[rank % len(self._line_styles)][1],
                        linewidth=min(1.1, size / 12) * min(1, (6 / self._agent_count) ** 0.5),
                        color=get_color(agent),
                        zorder=4,
                    )
                    axes.add_artist(arrow)

    def _draw_markers(self, axes: Axes, scene: Scene, size: float) -> None:
        def draw_marker(position: Points, marker: str, size: float, fill: str, edge: str, zorder: int) -> None:
            size *= 0.8 if marker == "D" else 1  # matplotlib sizes a diamond by its side.
            axes.plot(*position, marker=marker, markersize=size, mfc=fill, mec=edge, mew=0.7, zorder=zorder)

        for entity in _list_present_indices(scene.entities):
            marker_style = self.adapter.entity_styles[entity]
            draw_marker(
                scene.entities[entity],
                marker_style.marker,
                marker_style.size * size,
                marker_style.color,
                FOREGROUND_COLOR,
                8 if marker_style.size < 0.5 else 5,
            )
        for agent in _list_present_indices(scene.agents):
            draw_marker(scene.agents[agent], self.adapter.get_agent_marker(agent), size, get_color(agent), "white", 6)
            style: dict[str, Any] = {"color": "white", "weight": "bold", "ha": "center", "va": "center_baseline"}
            x, y = scene.agents[agent]
            axes.text(x, y, str(agent), fontsize=size * (0.6 if agent < 10 else 0.48), zorder=7, clip_on=True, **style)
        if scene.health is not None:
            width = self.adapter.diameter
            starts = np.concatenate([scene.agents, scene.entities]) - [width / 2, 0.72 * width]
            for fractions, bar_color in ((np.ones(len(starts)), "#c9ccd1"), (scene.health, "#2e8540")):
                bars = np.stack([starts, starts + np.outer(fractions, [width, 0])], axis=1)
                axes.add_collection(LineCollection(list(bars), colors=bar_color, linewidths=size / 7, zorder=8))

    def draw_attention(self, axes: Axes, time: float) -> AxesImage:
        """Draw the attention matrix at `time`. The color scale is the same for the whole episode."""
        assert self.attention is not None
        image = axes.imshow(
            self.get_attention(time), cmap="Blues", vmin=0, vmax=float(self.attention.max()), aspect="auto"
        )
        ticks = range(0, self._agent_count, 1 if self._agent_count <= _MAX_LABELLED_AGENTS else 3)
        axes.set(xticks=ticks, yticks=ticks)
        axes.tick_params(length=0, pad=2)
        axes.spines[:].set_visible(False)
        for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
            for agent, label in zip(ticks, labels, strict=True):
                label.set(color=get_color(agent), weight="bold")
        return image

    def get_attention(self, time: float) -> NDArray[np.float32]:
        """Return the attention matrix at `time`. The final observation has no action, so it repeats the last step's."""
        assert self.attention is not None
        return self.attention[min(int(time), self.step_count - 1)]


def add_axes_in_inches(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Add axes to `figure` at a position and size given in inches."""
    figure_width, figure_height = figure.get_size_inches()
    return figure.add_axes((left / figure_width, bottom / figure_height, width / figure_width, height / figure_height))


def _interpolate(start: Points, end: Points, fraction: float) -> Points:
    return np.where(np.isnan(end), start, start + fraction * (end - start))


def _list_present_indices(positions: Points) -> list[int]:
    return np.flatnonzero(~np.isnan(positions[:, 0])).tolist()
