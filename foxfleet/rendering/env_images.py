"""The images of an env's own `render`, and their encoding as a GIF or as a row of frames."""

import io
from collections.abc import Callable, Mapping

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from foxfleet.rendering.palette import encode_gif_frames
from foxfleet.style import PAPER_STYLE
from foxfleet_actor.envs.base import RenderableEnv
from foxfleet_core.errors import FoxfleetError

MAX_IMAGE_COUNT = 256
_MIN_SIDE, _MAX_SIDE = 320, 640
_MIN_GIF_WIDTH, _CAPTION_HEIGHT, _CAPTION_FONT_SIZE = 300, 26, 15
_FRAME_MS = 120
_PANEL_INCHES, _GAP_INCHES = 2.1, 0.12


class ImageRecorder:
    """Renders env 0 of `env` during one episode. A long episode keeps every 2nd, 4th, ... step, to bound memory."""

    def __init__(self, env: RenderableEnv) -> None:
        self.images: dict[int, Image.Image] = {}
        """By step. All have the first one's size."""
        self._env, self._stride = env, 1

    def capture_image(self, step: int, *, is_final: bool) -> None:
        if step % self._stride == 0 and len(self.images) == MAX_IMAGE_COUNT:
            self._stride *= 2
            self.images = {index: image for index, image in self.images.items() if index % self._stride == 0}
        if step % self._stride and not is_final:
            return
        image = _render_image(self._env)
        size = self.images[0].size if self.images else _compute_size(image)
        # Enlarged pixels, such as a grid's cells, stay sharp.
        resampling = Image.Resampling.NEAREST if size[0] > image.width else Image.Resampling.BOX
        self.images[step] = image.resize(size, resampling)


def _render_image(env: RenderableEnv) -> Image.Image:
    try:
        return Image.fromarray(env.render(0))
    except Exception as error:
        if type(error).__name__ != "NoSuchDisplayException":  # From pyglet, which foxfleet does not import.
            raise
        raise FoxfleetError(
            "the env's render() needs a display; without one, run: xvfb-run -a foxfleet watch ..."
        ) from None


def _compute_size(image: Image.Image) -> tuple[int, int]:
    side = max(image.size)
    scale = min(_MAX_SIDE / side, -(-_MIN_SIDE // side))
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))


def encode_images_as_gif(images: Mapping[int, Image.Image], format_caption: Callable[[int], str]) -> bytes:
    font, frames = ImageFont.load_default(_CAPTION_FONT_SIZE), []
    for step, image in images.items():
        frame = Image.new("RGB", (max(image.width, _MIN_GIF_WIDTH), image.height + _CAPTION_HEIGHT), "white")
        frame.paste(image, ((frame.width - image.width) // 2, _CAPTION_HEIGHT))
        ImageDraw.Draw(frame).text((6, _CAPTION_HEIGHT // 2), format_caption(step), "black", font, anchor="lm")
        frames.append(frame)
    return encode_gif_frames(frames, _FRAME_MS)


def encode_images_as_row(
    images: Mapping[int, Image.Image], format_caption: Callable[[int], str], frame_count: int, file_format: str
) -> bytes:
    """Return `frame_count` evenly spaced `images` as one `file_format` image."""
    all_steps = list(images)
    steps = [all_steps[index] for index in np.unique(np.linspace(0, len(images) - 1, frame_count).round().astype(int))]
    height = _PANEL_INCHES * min(1.5, images[0].height / images[0].width)
    with matplotlib.style.context(["default", PAPER_STYLE]):
        figure = Figure(figsize=(len(steps) * (_PANEL_INCHES + _GAP_INCHES) - _GAP_INCHES, height))
        layout = {"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": _GAP_INCHES / _PANEL_INCHES}
        for step, axes in zip(steps, figure.subplots(1, len(steps), gridspec_kw=layout), strict=True):
            axes.imshow(images[step])
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="#c9ccd1")
            axes.set_title(format_caption(step), fontsize=8)
        buffer = io.BytesIO()
        figure.savefig(buffer, format=file_format, dpi=300, bbox_inches="tight")
    return buffer.getvalue()
