"""Which observations are images, and which way up they lie."""

import math
from typing import Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from ...core.arrays import Ints
from . import UNBOUNDED, Space

# An array with a shorter side than this is more likely a table of features.
_LEAST_SIDE = 7
# The shortest side that the strides of the Nature CNN can take.
LARGE_SIDE = 36
# The upper bounds of pictures.
_WHITES = (1, 255)


class Geometry(NamedTuple):
    """An array's shape, read as one image or as a stack of them."""

    frames: int
    channels: int  # of each frame
    height: int
    width: int
    channels_last: bool

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Geometry":
        """Read a shape as an image.

        Two equal neighbours are the height and the width. Otherwise the shorter end is the
        channels.
        """
        frames, (a, b, c) = math.prod(shape[:-3]), (1, 1, 1, *shape)[-3:]
        last = len(shape) > 2 and (a == b or (b != c and c < a))
        return cls(frames, c, a, b, True) if last else cls(frames, a, b, c, False)

    @property
    def side(self) -> int:
        """The shorter of height and width."""
        return min(self.height, self.width)


def holds_bytes(space: Space) -> bool:
    """Whether a byte holds each number of an observation exactly."""
    return isinstance(space, spaces.Box) and space.dtype in (np.uint8, np.bool_)


def is_image(space: Space) -> bool:
    """Whether a convolutional network suits these observations."""
    if not isinstance(space, spaces.Box):
        return False
    axes = (2, 3, 4) if holds_bytes(space) else (3, 4)
    return len(space.shape) in axes and Geometry.of(space.shape).side >= _LEAST_SIDE


def kind_of_image(space: Space) -> Literal["pixels", "grid", "either"]:
    """Guess from its space whether an image holds pixels or a grid of codes.

    An observation would be no evidence, since the first frame may be black.
    """
    if not (isinstance(space, spaces.Box) and is_image(space)):
        return "pixels"
    side, low, high = Geometry.of(space.shape).side, space.low.min(), space.high.max()
    like_a_picture = high in _WHITES and low in (0, -1)
    if side >= LARGE_SIDE:
        return "pixels" if like_a_picture or holds_bytes(space) else "either"
    if holds_bytes(space) and high == 1 and len(space.shape) > 2:
        return "pixels"  # planes, as in MinAtar
    # MiniGrid's codes claim 0 to 255 too, in a view of the least side or in a whole map.
    return "either" if like_a_picture and side > _LEAST_SIDE else "grid"


def channel_of_each(shape: tuple[int, ...]) -> Ints:
    """The channel of each number in a flattened image of this shape."""
    frames, channels, height, width, channels_last = Geometry.of(shape)
    numbers = np.arange(frames * channels * height * width)
    return (numbers if channels_last else numbers // (height * width)) % channels


def pixel_scale(space: Space) -> float | None:
    """The factor that brings a bounded image's values within ±1."""
    if not (isinstance(space, spaces.Box) and is_image(space)):
        return None
    reach = max(abs(float(space.low.min())), abs(float(space.high.max())))
    return 1 / reach if 0 < reach < UNBOUNDED else None
