"""Closed outlines that cross each ray from a centre once, found by dynamic programming."""

from functools import cache

import cv2
import numpy as np

RAYS, STEPS = 48, 56
_ANGLES = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)


class Rays:
    """Rays sampled at radii in geometric progression, so that a cell's size does not change how it is treated."""

    def __init__(self, centre: np.ndarray, nearest: float, farthest: float) -> None:
        self.centre = centre
        self.radii = np.geomspace(nearest, farthest, STEPS)
        self.step = float(np.log(farthest / nearest)) / (STEPS - 1)
        self._points = (centre + _DIRECTIONS[:, None] * self.radii[:, None]).astype(np.float32)

    def sample(self, image: np.ndarray) -> np.ndarray:
        """RAYS × STEPS values. Beyond the frame, its last pixel repeats."""
        return cv2.remap(image, self._points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def slope(self, samples: np.ndarray) -> np.ndarray:
        """The outward change of sampled values, per unit of the radius's logarithm."""
        return np.gradient(samples, self.step, axis=1)

    def beyond(self, shape: tuple[int, ...]) -> np.ndarray:
        x, y = self._points[..., 0], self._points[..., 1]
        return (x < -0.5) | (y < -0.5) | (x > shape[1] - 0.5) | (y > shape[0] - 0.5)

    def best_outline(self, inside: np.ndarray, edge: np.ndarray, stiffness: float) -> np.ndarray:
        """The polygon with the most `inside` evidence within it and `edge` along it, less its roughness."""
        gain = ((np.cumsum(inside, axis=1) - inside / 2) * self.step + edge).astype(np.float32)
        roughness = _squared_jumps() * np.float32(stiffness * (self.step * RAYS / (2 * np.pi)) ** 2)
        # Starting early and running on past a full turn makes the two ends meet.
        overlap = RAYS // 4
        totals = [gain[-overlap]]
        for ray in range(1 - overlap, RAYS + overlap):
            totals.append((totals[-1][:, None] - roughness).max(axis=0) + gain[ray % RAYS])
        path = [totals.pop().argmax()]
        path.extend((total - roughness[path[-1]]).argmax() for total in reversed(totals))
        radii = self.radii[path[::-1][overlap : overlap + RAYS]]
        radii = (np.roll(radii, 1) + 2 * radii + np.roll(radii, -1)) / 4
        return self.centre + _DIRECTIONS * radii[:, None]


def fill(polygon: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels inside a polygon of fractional x, y."""
    # OpenCV also paints the pixels that the sides pass through, so they are drawn half a pixel further in.
    outward = polygon - polygon.mean(axis=0)
    polygon = polygon - 0.5 * outward / np.maximum(np.linalg.norm(outward, axis=1, keepdims=True), 1)
    sixteenths = np.rint(polygon * 16).astype(np.int32)
    return cv2.fillPoly(np.zeros(shape[:2], np.uint8), [sixteenths], (1,), shift=4).view(bool)


def signed_root(slope: np.ndarray) -> np.ndarray:
    """Makes an edge that goes all the way round count for more than a strong one on a single side."""
    return np.sign(slope) * np.sqrt(np.abs(slope))


@cache
def _squared_jumps() -> np.ndarray:
    steps = np.arange(STEPS, dtype=np.float32)
    return (steps[:, None] - steps) ** 2
