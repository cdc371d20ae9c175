"""The nucleated cells of a Giemsa-stained field of blood or marrow.

Sizes are judged against the field's own red cells, which are about as large as the smallest nucleus.
"""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
from scipy.ndimage import find_objects
from scipy.spatial import KDTree

from ..cells.body import compact_cell
from ..cells.nucleus import Nucleus
from ..cells.rays import fill
from ..cells.view import View, blur, depth_in, optical_density, parts_of, resize
from .blobs import SMALLEST_RADIUS, STAINED, Blob, border_of, split_touching, typical

_LEAST_CHROMATIN = 0.3


def blood_cells(rgb: np.ndarray, glass: tuple[int, ...]) -> list[tuple[Blob, np.ndarray]]:
    """Each cell's nucleus and outline. Red cells and platelets are left out."""
    density = optical_density(rgb, np.array(glass))
    density[rgb.max(axis=2) < 8] = 0  # padding, or the dark surround of an eyepiece
    chromatin = _chromatin(density)
    if not (pieces := split_touching(chromatin)):
        return []
    stain = blur(density.max(axis=2), 1)
    usual = typical([piece.thickness for piece in pieces])
    ruler = np.clip(_red_cell_radius(stain, chromatin), 0.8 * usual, 3 * usual)
    free_cells = _round_patches(stain)
    outline = cache(lambda nucleus: _outline(rgb, nucleus))

    def lobes(one: Blob, other: Blob) -> bool:
        homes = [free_cells[tuple(blob.points[len(blob.points) // 2][::-1])] for blob in (one, other)]
        gap = np.linalg.norm(one.circle[0] - other.circle[0]) - one.circle[1] - other.circle[1]
        close = gap < 0.5 * ruler and (one | other).circle[1] < 2 * ruler
        return homes[0] == homes[1] > 0 or (close and min(one.thickness, other.thickness) < 0.7 * ruler)

    def in_one_cytoplasm(one: Blob, other: Blob) -> bool:
        both, thinner = one | other, min(one.thickness, other.thickness)
        for host, guest in ((one, other), (other, one)):
            if _encloses(outline(host), guest) and (thinner < 0.8 * ruler or _is_round(outline(host))):
                return both.circle[1] < 4 * ruler
        if thinner > 0.9 * ruler or both.circle[1] > 2.2 * ruler:
            return False
        return _is_round(cell := outline(both)) and len(both.points) < 0.6 * cv2.contourArea(cell.astype(np.int32))

    nuclei = _joined([piece for piece in pieces if piece.thickness > 0.2 * ruler], 10 * ruler, lobes)
    nuclei = _joined([nucleus for nucleus in nuclei if nucleus.radius > 0.4 * ruler], 4 * ruler, in_one_cytoplasm)
    # What is smaller is a platelet, or a sliver of a cell beyond the field's edge.
    least = [ruler * (0.65 if _is_cut_off(nucleus, rgb.shape) else 0.55) for nucleus in nuclei]
    return [(nucleus, outline(nucleus)) for nucleus, limit in zip(nuclei, least, strict=True) if nucleus.radius > limit]


def _chromatin(density: np.ndarray) -> np.ndarray:
    """It absorbs green and red but lets blue through, unlike haemoglobin. Each patch is cut at a level of its own."""
    purple = blur(density @ np.array([0.3, 0.7, -1], np.float32), 1.5)
    if not (coloured := purple[purple > _LEAST_CHROMATIN]).size:
        return np.zeros(purple.shape, bool)
    patches = parts_of(purple > max(_LEAST_CHROMATIN, 0.4 * np.percentile(coloured, 90)))[0]
    levels = [
        0.65 * np.percentile(purple[window][patches[window] == number], 90)
        for number, window in enumerate(find_objects(patches), 1)
    ]
    return purple > np.array([np.inf, *levels], np.float32)[patches]


def _red_cell_radius(stain: np.ndarray, chromatin: np.ndarray) -> float:
    """Red cells lie in chains and clumps, but these are mostly one cell wide. 0 if there are none."""
    level = np.clip(0.6 * np.median(stain[stain > STAINED]), STAINED, 2 * STAINED)
    cells = (stain > level).view(np.uint8)
    for border in cv2.findContours(cells, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if _is_round(border, 0.5):  # the pale middle of a red cell; glass between cells is jagged
            cv2.drawContours(cells, [border], 0, (1,), cv2.FILLED)
    depth = cv2.distanceTransform(np.pad(cells, 1), cv2.DIST_L2, 5)[1:-1, 1:-1]
    peaks = (depth == cv2.dilate(depth, np.ones((15, 15), np.uint8))) & (depth > SMALLEST_RADIUS)
    radii = depth[peaks & (depth_in(~chromatin) > 1.5 * depth)]
    return 1.15 * typical(radii.tolist()) if len(radii) >= 3 else 0  # few are perfect discs


def _joined(blobs: list[Blob], reach: float, belong_together: Callable[[Blob, Blob], bool]) -> list[Blob]:
    """Goes through the pairs within reach, from the closest."""
    centres = np.array([blob.circle[0] for blob in blobs]).reshape(-1, 2)
    pairs = KDTree(centres).query_pairs(reach)
    owners, joined = np.arange(len(blobs)), dict(enumerate(blobs))
    for pair in sorted(pairs, key=lambda pair: np.linalg.norm(centres[pair[0]] - centres[pair[1]])):
        first, second = owners[list(pair)]
        if first != second and belong_together(joined[first], joined[second]):
            joined[first] |= joined.pop(second)
            owners[owners == second] = first
    return list(joined.values())


def _round_patches(stain: np.ndarray) -> np.ndarray:
    """Numbers the stained patches that are too round to be more than one cell."""
    cells = np.zeros(stain.shape, np.int32)
    patches = ((stain > level * STAINED).view(np.uint8) for level in (3, 1.5))
    borders = (b for found in patches for b in cv2.findContours(found, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])
    for number, border in enumerate(borders, 1):
        if _is_round(border, 0.75):
            cv2.drawContours(cells, [border], 0, (number,), cv2.FILLED)
    return cells


def _outline(rgb: np.ndarray, blob: Blob) -> np.ndarray:
    centre, radius = blob.circle
    corner = np.maximum(centre - 2.5 * radius, 0).astype(int)
    right, bottom = (centre + 2.5 * radius + 1).astype(int)
    view = View(rgb[corner[1] : bottom, corner[0] : right])
    own = np.zeros(view.full_shape, np.float32)
    own[tuple((blob.points - corner).T[::-1])] = 1
    region = resize(own, view.shape) > 0.25
    hull = cv2.convexHull(cv2.findNonZero(region.view(np.uint8)))[:, 0].astype(float)
    outline = compact_cell(view, Nucleus(region, hull, float(np.percentile(view.darkness[region], 25))))
    return border_of(fill(view.at_full_size(outline), view.full_shape) | (own > 0)) + corner


def _encloses(outline: np.ndarray, blob: Blob) -> bool:
    sample = blob.points[:: len(blob.points) // 40 + 1].tolist()
    inside = sum(cv2.pointPolygonTest(outline.astype(np.int32), point, False) >= 0 for point in sample)
    return inside > 0.8 * len(sample)


def _is_round(border: np.ndarray, share: float = 0.66) -> bool:
    """Whether it fills this share of the circle round it. Two cells side by side fill half."""
    border = border.astype(np.int32)
    return cv2.contourArea(border) > share * np.pi * cv2.minEnclosingCircle(border)[1] ** 2


def _is_cut_off(blob: Blob, shape: tuple[int, ...]) -> bool:
    return bool(blob.points.min() == 0 or (blob.points.max(axis=0) + 1 == shape[1::-1]).any())
