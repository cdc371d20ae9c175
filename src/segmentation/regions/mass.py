"""One mass outline, from a box round the mass or a point in it.

The tissue near the mark is levelled and faded with distance, so that the mass is its brightest part even where it
touches other dense tissue. The segmenter divides that, and of the regions that its brightest clusters make together,
the one that stands out most clearly is the mass.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...errors import CytolabError
from ..base import Segmentation
from ..pictures import grey, region_means
from .base import RegionSegmenter

SIDE = 96  # the neighbourhood is resampled to this square, so that nothing depends on the film's resolution
_FADE = 0.5  # the standard deviation of the fading, in half-widths of the box
_FLOOR = 0.25  # the brightness left to the darkest tissue, so that a faint mass still gets a compact outline
_BLUR = 1.5
_POINT_BOXES = np.geomspace(0.06, 0.4, 7)  # the widths to try round a point, as shares of the film's longer side
_AXIS = (np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE * 2 - 1
_X, _Y = np.meshgrid(_AXIS, _AXIS)
_RADIUS = np.hypot(_X, _Y)
_RIM = _RADIUS > 0.75

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class _Candidate:
    clarity: float
    region: np.ndarray
    box: Box
    figures: dict[str, float]


def outline_mass(segmenter: RegionSegmenter, image: np.ndarray, location: tuple[float, ...]) -> Segmentation:
    """1 on the mass and 0 elsewhere. `location` is a point (x, y) or a box (left, top, right, bottom), in pixels."""
    film = grey(image)
    boxes = _boxes(location, *film.shape)
    views = [_levelled(film, box) for box in boxes]
    faded = [_faded(view) for view in views]
    candidates = [
        _Candidate(_clarity(view, shown, region), region, box, found.figures)
        for box, view, shown, found in zip(boxes, views, faded, replace(segmenter, mammogram=False)(faded), strict=True)
        for region in _central_regions(shown, found.labels)
    ]
    labels = np.zeros(film.shape, np.uint8)
    if not candidates:
        return Segmentation(labels, problem="nothing at the mark is brighter than its surroundings")
    best = max(candidates, key=lambda candidate: candidate.clarity)
    left, top, right, bottom = best.box
    smooth = cv2.resize(cv2.GaussianBlur(best.region.astype(np.float32), (0, 0), 1), (right - left, bottom - top))
    inside = labels[max(top, 0) : bottom, max(left, 0) : right]
    inside[:] = smooth[max(-top, 0) :, max(-left, 0) :][: len(inside), : inside.shape[1]] > 0.5
    return Segmentation(labels, best.figures | {"mass_pixels": int(np.count_nonzero(inside))})


def _boxes(location: tuple[float, ...], height: int, width: int) -> list[Box]:
    if len(location) == 2:
        corners = [
            (*(np.array(location) - half), *(np.array(location) + half))
            for half in _POINT_BOXES * max(height, width) / 2
        ]
    else:
        corners = [location]
    boxes = [(round(left), round(top), round(right), round(bottom)) for left, top, right, bottom in corners]
    left, top, right, bottom = boxes[-1]
    if not (4 <= right - left <= 2 * width and 4 <= bottom - top <= 2 * height):
        raise CytolabError(
            f"the box {list(location)} is too small or too large; give left, top, right and bottom in pixels"
        )
    if not (0 <= (left + right) / 2 < width and 0 <= (top + bottom) / 2 < height):
        raise CytolabError(
            f"the mark {list(location)} lies outside the {width}×{height} image; count from its top left"
        )
    return [box for box in boxes if box[2] - box[0] >= 4]


def _levelled(film: np.ndarray, box: Box) -> np.ndarray:
    """The box's tissue less the plane that fits its rim. What is off the film or bare counts as rim."""
    left, top, right, bottom = box
    crop = film[max(top, 0) : bottom, max(left, 0) : right].astype(np.float32)
    margins = (max(-top, 0), max(bottom - len(film), 0)), (max(-left, 0), max(right - film.shape[1], 0))
    darkest = float(film[::8, ::8].min())
    view = cv2.resize(np.pad(crop - darkest, margins), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    tissue = cv2.erode((view > 0.1 * np.median(view[_RADIUS < 0.3])).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    rim = tissue & _RIM
    if rim.sum() < SIDE:  # a bright object on a dark ground
        rim = tissue = np.ones_like(rim)
    terms = np.stack([np.ones_like(_X), _X, _Y], axis=2)
    view = (view - terms @ np.linalg.lstsq(terms[rim], view[rim])[0]) * tissue
    return cv2.GaussianBlur(view, (0, 0), _BLUR)


def _faded(view: np.ndarray) -> np.ndarray:
    if np.ptp(view) < 1e-3:
        return np.zeros(view.shape, np.uint8)
    low, high = np.percentile(view, 5), np.percentile(view[_RADIUS < 0.4], 90)
    brightness = _FLOOR + (1 - _FLOOR) * np.clip((view - low) / max(high - low, 1e-3), 0, 1)
    return np.rint(255 * brightness * np.exp(-0.5 * (_RADIUS / _FADE) ** 2)).astype(np.uint8)


def _central_regions(shown: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """For each count of brightest clusters, the part of their union that covers most of the middle, without holes."""
    brightness = region_means(shown, labels)[:, 0][labels]
    regions = []
    for level in np.unique(brightness)[1:]:
        union = cv2.morphologyEx((brightness >= level).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        parts = cv2.connectedComponents(union, connectivity=4)[1]
        if (middle := parts[(_RADIUS < 0.25) & (parts > 0)]).size:
            part = (parts == np.bincount(middle).argmax()).view(np.uint8)
            border = cv2.findContours(part, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
            regions.append(cv2.drawContours(part, border, -1, (1,), cv2.FILLED))
    return regions


def _clarity(view: np.ndarray, faded: np.ndarray, region: np.ndarray) -> float:
    """Otsu's between-class variance in the faded view, squared, times the real contrast over the rim's texture."""
    inside, ring = region > 0, cv2.dilate(region, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))) > region
    if not ring.any():
        return -np.inf
    separation = inside.var() * (faded[inside].mean() - faded[~inside].mean()) ** 2
    return float(separation**2 * (view[inside].mean() - view[ring].mean()) / (view[_RIM].std() + 1e-6))
