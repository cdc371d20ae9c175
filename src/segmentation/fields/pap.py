"""The epithelial cells of a Papanicolaou-stained field."""

import cv2
import numpy as np
from scipy.ndimage import find_objects
from skimage.segmentation import watershed

from ..cells.view import blur, depth_in, opened
from .blobs import SMALLEST_RADIUS, STAINED, Blob, border_of, split_touching, typical

_LEAST_CONTRAST = 0.2


def pap_cells(density: np.ndarray) -> list[tuple[Blob, np.ndarray]]:
    """Each cell's nucleus and outline, given the optical densities of red, green and blue."""
    nuclei = _nuclei(density)
    return list(zip(nuclei, _shared_out(blur(density.max(axis=2), 1) > STAINED, nuclei), strict=True))


def _nuclei(density: np.ndarray) -> list[Blob]:
    """Convex blobs that are darker than their surroundings on nearly every side, at any level of darkness."""
    darkness = blur(density @ np.array([0.3, 0.7, 0], np.float32), 1)
    found = []
    for level in np.geomspace(0.25, 3, 22):
        blobs = opened(darkness > level, 3).view(np.uint8)
        for border in cv2.findContours(blobs, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
            if len(border) > 5 * SMALLEST_RADIUS and (merit := _nucleus_merit(border, darkness, density)):
                found.append((merit, border))
    taken = np.zeros(darkness.shape, np.uint8)
    for _, border in sorted(found, key=lambda pair: -pair[0]):
        x, y, width, height = cv2.boundingRect(border)
        blob = np.zeros((height, width), np.uint8)
        cv2.drawContours(blob, [border], 0, (1,), cv2.FILLED, offset=(-x, -y))
        if not (taken[y : y + height, x : x + width] & blob).any():
            taken[y : y + height, x : x + width] |= blob
    nuclei = split_touching(taken.view(bool))
    smallest = 0.3 * typical([nucleus.thickness for nucleus in nuclei]) if nuclei else 0
    return [nucleus for nucleus in nuclei if nucleus.thickness > smallest]


def _nucleus_merit(border: np.ndarray, darkness: np.ndarray, density: np.ndarray) -> float:
    """0 for a blob that is no nucleus. One on bare glass ranks last, as it may be a whole cell round a nucleus."""
    area = cv2.contourArea(border)
    if area < 0.85 * cv2.contourArea(cv2.convexHull(border)) or area < 0.35 * len(border) ** 2 / (4 * np.pi):
        return 0
    points = border[:, 0]
    centre, last = points.mean(axis=0), np.array(darkness.shape[::-1]) - 1
    inner, outer = (
        tuple(np.rint(centre + (points - centre) * k).clip(0, last).astype(int).T[::-1]) for k in (0.7, 1.3)
    )
    contrast = float(np.percentile(darkness[inner] - darkness[outer], 25))
    if contrast < _LEAST_CONTRAST:
        return 0
    if np.median(darkness[outer]) > STAINED:
        return 1 + contrast * area**0.15
    red, green, blue = np.median(density[inner], axis=0)
    return contrast / (1 + contrast) if green > 0.6 and red > blue else 0


def _shared_out(stained: np.ndarray, nuclei: list[Blob]) -> list[np.ndarray]:
    """Each stained pixel goes to the nearest nucleus that it is joined to, if that is within ten of its radii."""
    if not nuclei:
        return []
    seeds = np.zeros(stained.shape, np.int32)
    for number, nucleus in enumerate(nuclei, 1):
        seeds[tuple(nucleus.points.T[::-1])] = number
    distance = depth_in(seeds == 0)
    cells = watershed(distance, seeds, mask=stained | (seeds > 0))
    cells[distance > 10 * np.array([0, *(nucleus.radius for nucleus in nuclei)], np.float32)[cells]] = 0
    return [
        border_of(cells[window] == number) + np.array([window[1].start, window[0].start])
        for number, window in enumerate(find_objects(cells), 1)
    ]
