"""Quantization of frames to 256 colors, and their encoding as a GIF."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial import KDTree

_SAMPLED_FRAMES = 12
_EXACT_COLOR_COUNT = 96
_UNMAPPED_INDEX = 255  # Also the index that Pillow needs free, to mark unchanged pixels as transparent.
_FIRST_PAUSE_MS, _LAST_PAUSE_MS = 700, 1800


def encode_gif_frames(frames: Sequence[Image.Image], frame_ms: int) -> bytes:
    """Return a looping GIF of two or more `frames`, which pauses on the first and the last."""
    first, *rest = _quantize_frames(frames)
    durations_ms = [_FIRST_PAUSE_MS, *[frame_ms] * (len(frames) - 2), _LAST_PAUSE_MS]
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=durations_ms, loop=0)
    return buffer.getvalue()


def _quantize_frames(frames: Sequence[Image.Image]) -> list[Image.Image]:
    """Map `frames` to one shared palette, without dithering, so that a GIF stores only the changed pixels.

    Pillow's own nearest-color mapping is approximate, and would tint uniform areas.
    """
    sample = np.concatenate([_pack_rgb(frame).ravel() for frame in frames[:: max(1, len(frames) // _SAMPLED_FRAMES)]])
    codes, counts = np.unique(sample, return_counts=True)
    quantized_colors = Image.fromarray(_unpack_rgb(codes)[None]).quantize(
        _UNMAPPED_INDEX - _EXACT_COLOR_COUNT, Image.Quantize.MEDIANCUT
    )
    frequent_colors = _unpack_rgb(codes[np.argsort(-counts)[:_EXACT_COLOR_COUNT]])
    palette = np.unique(np.concatenate([frequent_colors, np.asarray(quantized_colors.convert("RGB"))[0]]), axis=0)
    tree, index_table = KDTree(palette), np.full(2**24, _UNMAPPED_INDEX, np.uint8)
    indexed_frames = []
    for frame in frames:
        pixels = _pack_rgb(frame)
        unmapped_codes = np.unique(pixels[index_table[pixels] == _UNMAPPED_INDEX])
        index_table[unmapped_codes] = tree.query(_unpack_rgb(unmapped_codes))[1]
        indexed_frames.append(Image.fromarray(index_table[pixels]))
        indexed_frames[-1].putpalette(palette.tobytes())
    return indexed_frames


def _pack_rgb(frame: Image.Image) -> NDArray[np.uint32]:
    return np.asarray(frame.convert("RGBA")).view("<u4")[..., 0] & np.uint32(0xFFFFFF)


def _unpack_rgb(codes: NDArray[np.uint32]) -> NDArray[np.uint8]:
    return codes.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3]
