"""Encoding of an episode as a GIF, or as a row of frames in one image."""

import io
import math
from operator import attrgetter
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from foxfleet.rendering.frame_renderer import FrameRenderer, add_axes_in_inches
from foxfleet.rendering.palette import encode_gif_frames
from foxfleet.style import PAPER_STYLE

_DPI = 120
_MAX_FRAMES, _FRAME_SECONDS = 400, 0.085
# Inches.
_MARGIN, _TITLE_HEIGHT, _LEGEND_COLUMN_WIDTH, _LEGEND_ROW_HEIGHT = 0.12, 0.32, 1.3, 0.18


def encode_gif(renderer: FrameRenderer, title: str) -> bytes:
    # A short episode gets interpolated frames. One longer than _MAX_FRAMES skips steps.
    frames_per_step = max(
        1, min(round(renderer.adapter.step_seconds / _FRAME_SECONDS), _MAX_FRAMES // 2 // renderer.step_count)
    )
    frame_count = min(renderer.step_count * frames_per_step, _MAX_FRAMES)
    with matplotlib.style.context(["default", PAPER_STYLE, {"font.size": 9}]):
        frames = _render_frames(
            renderer, title, [index * renderer.step_count / frame_count for index in range(frame_count + 1)]
        )
    frame_ms = round(100 * min(renderer.adapter.step_seconds / frames_per_step, 0.15)) * 10
    return encode_gif_frames(frames, frame_ms)


def _render_frames(renderer: FrameRenderer, title: str, times: list[float]) -> list[Image.Image]:
    height = min(3.4, 4.9 / renderer.aspect)
    width, panel_size = height * renderer.aspect, min(height - 0.36, 2.2)
    figure_width = width + 2 * _MARGIN + (0 if renderer.attention is None else panel_size + 1.15)
    columns = int(figure_width / _LEGEND_COLUMN_WIDTH)
    footer_height = _MARGIN + _LEGEND_ROW_HEIGHT * math.ceil(len(renderer.build_legend_handles()) / columns)
    figure = Figure(figsize=(figure_width, footer_height + height + _TITLE_HEIGHT), dpi=_DPI)
    canvas: Any = FigureCanvasAgg(figure)
    axes = add_axes_in_inches(figure, _MARGIN, footer_height, width, height)
    renderer.configure_axes(axes)
    axes.set_title(title, loc="left", weight="bold", fontsize=min(9, 54 * width / len(title)))
    _add_legend(figure, renderer, columns)
    heatmap = None
    if renderer.attention is not None:
        left, bottom = _MARGIN + width + 0.5, footer_height + (height - panel_size + 0.36) / 2
        panel = add_axes_in_inches(figure, left, bottom, panel_size, panel_size)
        heatmap = renderer.draw_attention(panel, 0)
        panel.set(title="QSCAN's attention", xlabel="to agent", ylabel="from agent")
        figure.colorbar(
            heatmap, cax=add_axes_in_inches(figure, left + panel_size + 0.08, bottom, 0.08, panel_size)
        ).outline.set_visible(False)
    canvas.draw()
    background, static_artists = canvas.copy_from_bbox(figure.bbox), set(axes.get_children())
    frames = []
    for time in times:
        canvas.restore_region(background)
        renderer.draw_frame(axes, time)
        axes.annotate(
            renderer.episode.format_caption(time), (1, 1), (0, 6), xycoords=axes, textcoords="offset points", ha="right"
        )
        for artist in sorted(
            (child for child in axes.get_children() if child not in static_artists), key=attrgetter("zorder")
        ):
            axes.draw_artist(artist)
            artist.remove()
        if heatmap is not None:
            heatmap.set_data(renderer.get_attention(time))
            figure.draw_artist(heatmap)
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    return frames


def encode_frame_row(renderer: FrameRenderer, frame_count: int, file_format: str) -> bytes:
    """Return `frame_count` evenly spaced frames, each above its attention matrix, as one `file_format` image."""
    times = np.unique(np.linspace(0, renderer.step_count, frame_count).round())
    width = 2.1
    height, panel_size = width / renderer.aspect, 1.15
    footer_height = _MARGIN + _LEGEND_ROW_HEIGHT + (0 if renderer.attention is None else panel_size + 0.5)
    with matplotlib.style.context(["default", PAPER_STYLE]):
        figure = Figure(figsize=(len(times) * (width + _MARGIN) + _MARGIN, footer_height + height + _TITLE_HEIGHT))
        for index, time in enumerate(times):
            left = _MARGIN + index * (width + _MARGIN)
            axes = add_axes_in_inches(figure, left, footer_height, width, height)
            renderer.configure_axes(axes)
            renderer.draw_frame(axes, time)
            axes.set_title(renderer.episode.format_caption(time), fontsize=8)
            if renderer.attention is not None and time < renderer.step_count:
                panel = add_axes_in_inches(
                    figure, left + (width - panel_size) / 2, footer_height - panel_size - 0.12, panel_size, panel_size
                )
                heatmap = renderer.draw_attention(panel, time)
                panel.set(xlabel="to agent", ylabel="from agent")
            elif renderer.attention is not None:  # The final frame has no attention, so the colorbar goes there.
                colorbar_axes = add_axes_in_inches(
                    figure, left + 0.3, footer_height - panel_size - 0.12, 0.08, panel_size
                )
                figure.colorbar(heatmap, cax=colorbar_axes, label="QSCAN's attention").outline.set_visible(False)
        _add_legend(figure, renderer, len(renderer.build_legend_handles()))
        buffer = io.BytesIO()
        figure.savefig(buffer, format=file_format, dpi=300, bbox_inches="tight")
    return buffer.getvalue()


def _add_legend(figure: Figure, renderer: FrameRenderer, columns: int) -> None:
    if handles := renderer.build_legend_handles():
        figure.legend(handles=handles, loc="lower center", ncols=columns, fontsize=8, borderpad=0.1, columnspacing=1.2)
