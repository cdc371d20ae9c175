"""Finding the nucleus of a crop's central cell."""

from dataclasses import dataclass

import cv2
import numpy as np

from .rays import Rays, fill, signed_root
from .view import SIDE, View, blur, centre_and_radius, depth_in, grown, opened, parts_of, resize, steepness

LEAST_CONTRAST = 0.02
"""In natural logarithms of brightness: a blob that is not 2% darker than its surroundings is noise."""


@dataclass(frozen=True)
class Preferences:
    """How much each trait of a dark blob counts, beside the logarithm of its edge's steepness."""

    size: float
    central: float
    convex: float
    dark: float


ROUND = Preferences(size=0.3, central=2.5, convex=1.6, dark=1.2)
LOBED = Preferences(size=0.4, central=4.0, convex=0.5, dark=1.5)


@dataclass(frozen=True)
class Nucleus:
    region: np.ndarray
    outline: np.ndarray
    """A polygon round all its lobes."""
    level: float
    """The darkness above which a pixel looks like this nucleus."""


def find_nucleus(view: View, may_be_lobed: bool) -> Nucleus | None:
    border = _likeliest_blob(view, LOBED if may_be_lobed else ROUND)
    if border is None:
        return None
    blob = cv2.drawContours(np.zeros(view.shape, np.uint8), [border], 0, (1,), cv2.FILLED).view(bool)
    ring = grown(blob, 6) & ~blob
    if not ring.any():
        return None
    inner, outer = np.median(view.darkness[blob]), np.percentile(view.darkness[ring], 30)
    if inner - outer < LEAST_CONTRAST:
        return None
    if may_be_lobed:
        level = float(min((3 * inner + outer) / 4, np.median(view.darkness[border[:, 0, 1], border[:, 0, 0]])))
        lobes = _lobes_beside(view, blob, level) | blob
        bent = _convexity(border) < 0.9 and view.off_centre[blob].max() < 0.8
        if bent or lobes.sum() > 1.3 * blob.sum():
            return Nucleus(lobes, cv2.convexHull(cv2.findNonZero(lobes.view(np.uint8)))[:, 0].astype(float), level)
    return _round_nucleus(view, blob)


def chromatin_within(view: View, cell: np.ndarray) -> np.ndarray:
    """The purple part of a Giemsa-stained cell, of any shape and at the image's full size."""
    purple = blur(-np.log(view.rgb / 255 + 0.16) @ np.array([-0.15, 1, -0.4], np.float32), 1.5)
    depth = np.minimum(depth_in(cell), SIDE)
    above = purple - _dividing_level(purple, depth)
    above[depth <= 1] = np.minimum(above[depth <= 1], -0.01)
    parts, areas = parts_of(above > 0)
    # Specks are granules, and a part that lies along the cell's edge is a neighbour's nucleus.
    on_edge = np.bincount(parts[depth < 2.5], minlength=len(areas)) >= np.sqrt(areas + 1)
    foreign = ((areas <= 0.06 * areas.max()) | on_edge) & (areas > 0) & (areas < areas.max())
    above[foreign[parts]] = -0.05
    holes, hole_areas = parts_of(above <= 0)
    above[((hole_areas > 0) & (hole_areas < 0.03 * areas.max()))[holes]] = 0.05
    return resize(above, view.full_shape) > 0


def _likeliest_blob(view: View, prefers: Preferences) -> np.ndarray | None:
    """Of the blobs at a ladder of darkness levels, the border of the one that is most like a central nucleus."""
    rows, columns = view.shape
    edges = np.sqrt(steepness(view.darkness))
    light, dark = np.percentile(view.darkness[::2, ::2], [10, 99.9])
    best, best_score = None, -np.inf
    for rung in np.linspace(0, 1, 16)[2:-1]:
        blobs = opened(view.darkness > light + rung * (dark - light), 3)
        for border in cv2.findContours(blobs.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
            if len(border) < 12 or (area := (moments := cv2.moments(border))["m00"]) < 12:
                continue
            x, y = border[:, 0].T
            cut_off = np.count_nonzero((x == 0) | (y == 0) | (x == columns - 1) | (y == rows - 1)) / len(x)
            astray = (2 * moments["m10"] / area / columns - 1) ** 2 + (2 * moments["m01"] / area / rows - 1) ** 2
            score = (
                2 * np.log(edges[y, x].mean() + 1e-6)
                + prefers.size * np.log(area)
                - prefers.central * astray
                + prefers.convex * np.log(_convexity(border))
                + prefers.dark * rung
                - 2 * cut_off
            )
            if score > best_score:
                best, best_score = border, score
    return best


def _convexity(border: np.ndarray) -> float:
    return cv2.contourArea(border) / cv2.contourArea(cv2.convexHull(border))


def _lobes_beside(view: View, blob: np.ndarray, level: float) -> np.ndarray:
    """Blobs that are as dark as this one, not much smaller, close to it, and clear of the frame."""
    parts, areas = parts_of(opened(view.darkness > level, 5))

    def total(weights: np.ndarray) -> np.ndarray:
        return np.bincount(parts.ravel(), weights.ravel())

    close = total(depth_in(~blob) < 0.15 * SIDE) > 0
    central = (total(view.off_centre > 0.7) < 0.02 * areas) & (total(view.off_centre) < 0.55 * areas)
    return (close & central & (areas > 0.15 * blob.sum()))[parts]


def _round_nucleus(view: View, region: np.ndarray) -> Nucleus | None:
    """Moves a blob's border to the nearby edge; a smooth outline also cuts off any nucleus that touches it."""
    for _ in range(2):
        centre, radius = centre_and_radius(region)
        rays = Rays(centre, 0.35 * radius, 2.4 * radius)
        darkness = rays.sample(view.darkness)
        inner = np.median(darkness[:, rays.radii < 0.8 * radius])
        outer = np.median(darkness[:, (rays.radii > 1.15 * radius) & (rays.radii < 1.5 * radius)])
        contrast = max(inner - outer, LEAST_CONTRAST)
        inside = np.clip((2 * darkness - inner - outer) / contrast, -1, 0.5)
        inside[rays.beyond(view.shape)] = -2
        outline = rays.best_outline(inside, 0.15 * signed_root(-rays.slope(darkness) / contrast), stiffness=0.12)
        region = fill(outline, view.shape)
        if not region.any():
            return None
    return Nucleus(region, outline, float(3 * inner + outer) / 4)


def _dividing_level(purple: np.ndarray, depth: np.ndarray) -> float:
    """Otsu's criterion inside the cell, favouring a large nucleus and a level that runs along a sharp edge."""
    values = purple[depth > min(3.5, depth.max() / 2)]
    edges = steepness(purple) * np.clip((depth - 1) / 2, 0, 1)

    def merit(level: float) -> float:
        above = values > level
        if not 0 < (share := above.mean()) < 1:
            return 0
        separation = share * (1 - share) * (values[above].mean() - values[~above].mean()) ** 2
        region = ((purple > level) & (depth > 1)).view(np.uint8)
        border = cv2.morphologyEx(region, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
        return cv2.mean(edges, border)[0] * separation**2.5 * share**1.2

    low, high = np.percentile(values, [3, 97])
    return float(max(np.linspace(low, high, 14)[1:-1], key=merit))
