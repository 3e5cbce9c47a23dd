"""Detection of an image in an observation space."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray


class ImageLayout(NamedTuple):
    shape: tuple[int, int, int]
    """(height, width, channels)."""
    order: NDArray[np.intp] | None
    """The permutation of a flat observation that puts the image first, with channels last. None if it already is."""


def find_image(space: Any) -> ImageLayout | None:
    """Return the layout of the first image in `space`: a `Box` of three dimensions, or of two if it is uint8."""
    start = 0
    for leaf in _list_leaves(space):
        size = spaces.flatdim(leaf)
        if isinstance(leaf, spaces.Box) and (len(leaf.shape) == 3 or (len(leaf.shape) == 2 and leaf.dtype == np.uint8)):
            indices = np.arange(spaces.flatdim(space))
            pixels = np.atleast_3d(indices[start : start + size].reshape(leaf.shape))
            if _is_channels_first(pixels.shape):
                pixels = pixels.transpose(1, 2, 0)
            order = np.concatenate([pixels.ravel(), indices[:start], indices[start + size :]])
            height, width, channels = pixels.shape
            return ImageLayout((height, width, channels), None if (order == indices).all() else order)
        start += size
    return None


def fits_uint8(space: Any) -> bool:
    """Return whether every value of `space` is uint8 once flattened. Discrete values are flattened to 0 and 1."""
    return all(not isinstance(leaf, spaces.Box) or leaf.dtype == np.uint8 for leaf in _list_leaves(space))


def _is_channels_first(shape: tuple[int, ...]) -> bool:
    """Two equal adjacent sizes are taken as the height and width. Otherwise the channels are the smaller end."""
    first, middle, last = shape
    if last == 1 or first == middle:
        return False
    return middle == last or first < last


def _list_leaves(space: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for subspace in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _list_leaves(subspace)
    else:
        yield space
