"""The dark blobs of a field: splitting those that touch, and their sizes."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.ndimage import find_objects
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from ..cells.view import opened

SMALLEST_RADIUS = 3.0
STAINED = 0.1
"""The optical density at which a pixel is no longer glass."""


@dataclass(frozen=True, eq=False)
class Blob:
    """A nucleus or a lobe of one: the x, y of its pixels, and the radius of the largest disc that fits in it."""

    points: np.ndarray
    thickness: float

    @cached_property
    def circle(self) -> tuple[np.ndarray, float]:
        """The smallest that holds it."""
        centre, radius = cv2.minEnclosingCircle(cv2.convexHull(self.points))
        return np.array(centre), radius

    @property
    def radius(self) -> float:
        """Of a disc of the same area."""
        return float(np.sqrt(len(self.points) / np.pi))

    def __or__(self, other: Blob) -> Blob:
        return Blob(np.concatenate([self.points, other.points]), max(self.thickness, other.thickness))


def split_touching(region: np.ndarray) -> list[Blob]:
    """The region's parts, with holes filled, cut wherever they narrow to under 80% of the bulges on both sides."""
    blobs = []
    for border in cv2.findContours(opened(region, 3).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(border)
        corner = np.array([x - 1, y - 1], np.int32)
        part = np.zeros((height + 2, width + 2), np.uint8)
        cv2.drawContours(part, [border - corner], 0, (1,), cv2.FILLED)
        if cv2.countNonZero(part) > 1.2 * np.count_nonzero(actual := region[y : y + height, x : x + width]):
            part[1:-1, 1:-1] &= actual  # so large a hole is glass within a ring of cells
        depth = cv2.distanceTransform(part, cv2.DIST_L2, 5)
        if depth.max() < SMALLEST_RADIUS:
            continue
        if cv2.countNonZero(part) < 1.2 * np.pi * depth.max() ** 2:
            pieces = part
        else:
            peaks = local_maxima(reconstruction(np.maximum(0.8 * depth - 0.5, 0), depth)) & part.view(bool)
            pieces = watershed(-depth, cv2.connectedComponents(peaks.view(np.uint8))[1], mask=part)
        for number, window in enumerate(find_objects(pieces), 1):
            own = pieces[window] == number
            points = np.argwhere(own)[:, ::-1] + corner + (window[1].start, window[0].start)
            blobs.append(Blob(np.ascontiguousarray(points, np.int32), float(depth[window][own].max())))
    return [blob for blob in blobs if blob.thickness >= SMALLEST_RADIUS]


def typical(radii: list[float]) -> float:
    """The median by area, which specks cannot sway."""
    return float(np.quantile(radii, 0.5, weights=np.square(radii), method="inverted_cdf"))


def border_of(region: np.ndarray) -> np.ndarray:
    """Smoothed, since a border that runs back along a spur is not a valid polygon."""
    smooth = cv2.medianBlur(region.view(np.uint8), 5)
    return max(cv2.findContours(smooth, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea)[:, 0]
