"""How many of a deep image's bits are in use, and its scaling to eight."""

import math
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_1 = -1
"""In place of a depth, for models of format 1: 8, 12 or 16 bits by the brightest pixel, and no colour profile."""
UNIT = 1
"""The depth of fractions, whose white is 1."""


class PathWithDepth(Path):
    """Carries the depth of its data set to wherever the file is read."""

    def __init__(self, path: Path, depth: int) -> None:
        super().__init__(path)
        self.depth = depth

    def with_segments(self, *segments: Any) -> Any:
        return Path(*segments)

    def __reduce__(self) -> tuple[type, tuple]:
        return PathWithDepth, (Path(self), self.depth)


def value_range(pixels: np.ndarray) -> tuple[float, float]:
    """Without the darkest and brightest thousandth, so that dead and hot pixels do not count."""
    stray = min(max(pixels.size // 1000, 12), pixels.size // 4)
    low, high = np.partition(pixels, (stray, -1 - stray), axis=None)[[stray, -1 - stray]]
    return float(low), float(high)


def own_depth(pixels: np.ndarray) -> tuple[int | None, float]:
    """The least even depth that holds the image, and the share of it that is used. None if black is not at 0."""
    low, high = value_range(pixels)
    if low < -0.1 * abs(high):
        return None, 1
    if pixels.dtype.kind == "f" and high < 1.5:  # resampling and flat-fielding overshoot white a little
        return UNIT, high
    depth = max(2 * math.ceil(math.log(high / 1.05 + 1, 4)), 2 if pixels.dtype.kind == "f" else 8)
    return depth, high / 2**depth


def shared_depth(depths: np.ndarray, shares: np.ndarray) -> int | None:
    """One depth for images of these own depths: the greatest. None if they plainly come from several cameras.

    That is when many would be all but black, and yet each at its own depth is about as bright as the rest.
    """
    black = depths <= depths.max() - 4
    dim, bright = np.quantile(shares, (0.1, 0.9))
    return None if black.sum() >= max(2, len(depths) / 5) and bright < 2 * dim else int(depths.max())


def to_rgb8(pixels: np.ndarray, depth: int | None = None) -> np.ndarray:
    """H×W×3 uint8. Without `depth`, a deeper image is taken at its own."""
    if pixels.dtype != np.uint8:
        scaled = _by_brightest_pixel(pixels) if depth == FORMAT_1 else _scaled(pixels, depth or own_depth(pixels)[0])
        pixels = scaled.clip(0, 255).astype(np.uint8)
    return np.repeat(pixels[..., None], 3, axis=2) if pixels.ndim == 2 else pixels


def stretched(pixels: np.ndarray, low: float, high: float, white: int) -> np.ndarray:
    return np.rint((pixels - low) * (white / max(high - low, 1e-12))).clip(0, white)


def _scaled(pixels: np.ndarray, depth: int | None) -> np.ndarray:
    if depth is None:
        return stretched(pixels, *value_range(pixels), 255)
    if depth == UNIT:
        return np.rint(pixels * 255.0)
    return pixels >> (depth - 8) if pixels.dtype == np.uint16 and depth >= 8 else pixels * 2.0 ** (8 - depth)


def _by_brightest_pixel(pixels: np.ndarray) -> np.ndarray:
    low, high = float(pixels.min()), float(pixels.max())
    if low < 0 or high > 65535:
        return stretched(pixels, low, high, 255)
    fractions = pixels.dtype.kind == "f" and high <= 1
    return _scaled(pixels, UNIT if fractions else 8 if high < 256 else 12 if high < 4096 else 16)
