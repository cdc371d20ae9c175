"""The geometry of a cell's nucleus and cytoplasm, which every feature set draws on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..data.reading.masks import CYTOPLASM, NUCLEUS
from ..errors import CytolabError
from ..segmentation.cells.black import on_glass


class Unmeasurable(CytolabError):
    """A mask that lacks something that the features are defined on."""


class Region:
    """A set of pixels, in one part or several. Lengths are in pixels, between pixel centres."""

    def __init__(self, inside: np.ndarray) -> None:
        self.pixels = inside.view(np.uint8)
        self.area = cv2.countNonZero(self.pixels)

    @cached_property
    def outlines(self) -> list[np.ndarray]:
        """The outer border of each part."""
        return list(cv2.findContours(self.pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0])

    @cached_property
    def hull(self) -> np.ndarray:
        return cv2.convexHull(np.concatenate(self.outlines))[:, 0]

    @cached_property
    def border_pixels(self) -> int:
        x, y = np.concatenate(self.outlines)[:, 0].T
        return len(np.unique(y * self.pixels.shape[1] + x))  # an outline runs twice along a thin spur

    @cached_property
    def diameters(self) -> tuple[float, float]:
        """The extent across the longest diameter, and that diameter."""
        corners = self.hull.astype(np.float64)
        dx, dy = (axis[:, None] - axis for axis in corners.T)
        squared = dx * dx + dy * dy
        longest = squared == squared.max()
        long = float(np.sqrt(squared.max()))
        # Of equally long diameters the widest counts, so that turning the image changes nothing.
        across = corners @ np.stack([-dy[longest], dx[longest]])
        return float(np.ptp(across, axis=0).max()) / max(long, 1), long

    @cached_property
    def centre(self) -> np.ndarray:
        moments = cv2.moments(self.pixels)
        return np.array([moments["m10"], moments["m01"]]) / moments["m00"]

    def mean(self, channel: np.ndarray) -> float:
        return cv2.mean(channel, self.pixels)[0]


@dataclass(frozen=True)
class Cell:
    """`rgb` and the regions are cut to the cell's surroundings; `picture` is the whole image."""

    picture: np.ndarray
    rgb: np.ndarray
    nucleus: Region
    cytoplasm: Region
    whole: Region

    @classmethod
    def of(cls, rgb: np.ndarray, mask: np.ndarray, margin: int = 8) -> Cell:
        if mask.shape != rgb.shape[:2]:
            raise Unmeasurable(f"the mask's shape is {mask.shape} and its image's {rgb.shape[:2]}")
        x, y, width, height = cv2.boundingRect((mask > 0).view(np.uint8))
        if not width:
            raise Unmeasurable("the mask is empty")
        window = np.s_[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]
        if (glass := on_glass(rgb)[0]) is not rgb:
            rgb = np.where(mask[..., None] > 0, rgb, glass)
        mask = np.ascontiguousarray(mask[window])
        cell = cls(rgb, rgb[window], Region(mask == NUCLEUS), Region(mask == CYTOPLASM), Region(mask > 0))
        if cell.nucleus.area < 2:
            raise Unmeasurable("the mask has no nucleus" + (" but a single pixel" if cell.nucleus.area else ""))
        if not cell.cytoplasm.area:
            raise Unmeasurable("the mask has no cytoplasm, whose colour and place are features")
        return cell

    @property
    def nucleus_offset(self) -> float:
        return 2 * float(np.linalg.norm(self.nucleus.centre - self.cytoplasm.centre)) / self.whole.diameters[1]


@dataclass(frozen=True)
class FeatureSet:
    """Called with an RGB uint8 image, its 0/1/2 mask and perhaps µm per pixel, it gives one row of features."""

    length_powers: dict[str, int]
    """By feature, in order: 1 for a length, 2 for an area and 0 for the rest."""
    measure: Callable[[Cell], dict[str, float]]

    @property
    def names(self) -> list[str]:
        return list(self.length_powers)

    def units(self, pixel_size: float | None = None) -> list[str]:
        length = "px" if pixel_size is None else "µm"
        return [("", length, f"{length}²")[power] for power in self.length_powers.values()]

    def __call__(self, rgb: np.ndarray, mask: np.ndarray, pixel_size: float | None = None) -> np.ndarray:
        values = self.measure(Cell.of(rgb, mask))
        scale = pixel_size or 1.0
        return np.array([values[name] * scale**power for name, power in self.length_powers.items()], np.float32)
