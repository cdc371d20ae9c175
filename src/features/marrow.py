"""23 features for blood and marrow cells: 12 of shape, 6 of colour and 5 of texture.

Zhang, Gao and Li (2010) give these numbers of features but their list is lost, so this is what haematologists look at.
"""

import math

import cv2
import numpy as np

from ..segmentation.cells.view import blur, depth_in, optical_density
from .regions import Cell, FeatureSet, Region

_MOST_LOBES = 6


def _shape(cell: Cell) -> dict[str, float]:
    nucleus = cell.nucleus
    short, long = nucleus.diameters
    padded = np.pad(nucleus.pixels, 1)
    hull = cv2.fillConvexPoly(padded.copy(), nucleus.hull + 1, (1,))
    depth = cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    cores = (cv2.connectedComponents((depth > share * depth.max()).view(np.uint8))[0] - 1 for share in (0.3, 0.5, 0.7))
    return {
        "Narea": nucleus.area,
        "Carea": cell.cytoplasm.area,
        "N/C": nucleus.area / cell.whole.area,
        "Coutline": _outline_length(cell.whole),
        "Ccirc": _circularity(cell.whole),
        "Ncirc": _circularity(nucleus),
        "Nelong": short / long,
        "Nsolid": nucleus.area / _hull_pixels(nucleus),
        "Nthick": 2 * depth.max(),
        "Nlobes": min(max(cores), _MOST_LOBES),
        "Nindent": depth_in(hull)[hull > padded].max(initial=0) / math.sqrt(nucleus.area),
        "Npos": cell.nucleus_offset,
    }


def _stain(cell: Cell) -> dict[str, float]:
    # Densities are against the image's own white, which takes out the lamp's colour and brightness.
    white = np.percentile(cell.picture[::4, ::4].reshape(-1, 3), 98, axis=0)
    density = optical_density(cell.rgb, white)
    nucleus, cytoplasm = _interior(cell.nucleus, 7), _interior(cell.cytoplasm, 5)
    in_nucleus, in_cytoplasm = density[nucleus], density[cytoplasm]
    of_nucleus, of_cytoplasm = in_nucleus.mean(axis=0), in_cytoplasm.mean(axis=0)
    sharp, soft, smooth = (blur(np.ascontiguousarray(density[..., 1]), sigma) for sigma in (0.7, 1.5, 3))
    fine, coarse, spots = np.abs(sharp - soft), np.abs(soft - smooth), sharp - smooth
    return {
        "Nblue": of_nucleus[2],
        "Cblue": of_cytoplasm[2],
        "Nbaso": _red_share(of_nucleus),
        "Cbaso": _red_share(of_cytoplasm),
        "Ceosin": np.percentile(in_cytoplasm[:, 2] - in_cytoplasm[:, 0], 90),
        "NCcontrast": of_nucleus[0] - of_cytoplasm[0],
        "Ngrain": math.log(fine[nucleus].mean() + 1e-3),
        "Nclump": math.log(in_nucleus[:, 1].std() + 1e-2),
        "Nskew": _skewness(spots[nucleus]),
        "Cgrain": math.log((fine[cytoplasm].mean() + 1e-3) / (coarse[cytoplasm].mean() + 1e-3)),
        "Cskew": _skewness(spots[cytoplasm]),
    }


def _outline_length(region: Region) -> float:
    return max(sum(cv2.arcLength(outline, closed=True) for outline in region.outlines), 1)


def _hull_pixels(region: Region) -> float:
    """Counted by Pick's theorem, since a drawn polygon gains or loses pixels as it is turned."""
    on_sides = np.gcd(*(region.hull - np.roll(region.hull, 1, axis=0)).T).sum()
    return cv2.contourArea(region.hull) + on_sides / 2 + 1


def _circularity(region: Region) -> float:
    return 4 * math.pi * region.area / _outline_length(region) ** 2


def _interior(region: Region, window: int) -> np.ndarray:
    """The region less its blurred border, unless next to nothing would be left."""
    inner = cv2.erode(region.pixels, np.ones((window, window), np.uint8))
    return (inner if cv2.countNonZero(inner) > 10 else region.pixels).view(bool)


def _red_share(density: np.ndarray) -> float:
    return density[0] / (abs(density.sum()) + 0.3)


def _skewness(values: np.ndarray) -> float:
    values = values - values.mean()
    return (values * values * values).mean() / (values.std() + 1e-3) ** 3


MARROW23 = FeatureSet(
    {"Narea": 2, "Carea": 2, "N/C": 0, "Coutline": 1, "Ccirc": 0, "Ncirc": 0}
    | {"Nelong": 0, "Nsolid": 0, "Nthick": 1, "Nlobes": 0, "Nindent": 0, "Npos": 0}
    | dict.fromkeys(("Nblue", "Cblue", "Nbaso", "Cbaso", "Ceosin", "NCcontrast"), 0)
    | dict.fromkeys(("Ngrain", "Nclump", "Nskew", "Cgrain", "Cskew"), 0),
    lambda cell: _shape(cell) | _stain(cell),
)
