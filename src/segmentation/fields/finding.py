"""Finding the nucleated cells of a field, and cutting from it the crops that a classifier expects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import cv2
import numpy as np

from ...data.reading.images import to_rgb8
from ...errors import CytolabError
from ..cells.outliner import SMALLEST_SIDE, check_stain, stain_and_nucleus
from ..cells.view import View, optical_density, resize

_TILE = 4000  # a field with more pixels than a square of this side is searched in tiles
_MARGIN = 400  # round a tile's own part, so that it sees its cells and their neighbours whole
MOST_DESCRIBED = 32


@dataclass(frozen=True)
class FoundCell:
    """In the field's pixels, from its top left corner."""

    x: float
    y: float
    """The middle of the nucleus."""
    outline: np.ndarray
    """The corners of a polygon round the whole cell, as rows of x, y."""
    box: tuple[int, int, int, int]
    """Left, top, right and bottom; the last two lie just outside."""
    nucleus_radius: float
    """Of a disc with the nucleus's area."""


def find_cells(rgb: np.ndarray, stain: str) -> list[FoundCell]:
    """From top to bottom. Red cells and platelets are left out, and a field with no cells gives an empty list."""
    if stain not in ("pap", "giemsa"):
        raise CytolabError(f"cells cannot be found in the stain {stain}; choose pap or giemsa")
    rgb = to_rgb8(rgb)
    if min(rgb.shape[:2]) < SMALLEST_SIDE:
        return []
    glass, whole = _glass(rgb), math.prod(rgb.shape[:2]) <= _TILE**2
    counts = (1 if whole else math.ceil(side / (_TILE - 2 * _MARGIN)) for side in rgb.shape[:2])
    edges = (np.linspace(0, side, count + 1, dtype=int) for side, count in zip(rgb.shape, counts, strict=False))
    cells: list[FoundCell] = []
    for (top, bottom), (left, right) in product(*map(pairwise, edges)):
        x, y = max(left - _MARGIN, 0), max(top - _MARGIN, 0)
        earlier = np.array([(cell.x, cell.y, cell.nucleus_radius) for cell in cells]).reshape(-1, 3)
        for cell in _search(rgb[y : bottom + _MARGIN, x : right + _MARGIN], (x, y), stain, glass):
            # Two tiles may put a nucleus on each other's side of their border, so both reach a little over it.
            beyond = max(left - cell.x, cell.x - right, top - cell.y, cell.y - bottom)
            apart = np.hypot(earlier[:, 0] - cell.x, earlier[:, 1] - cell.y)
            if beyond < cell.nucleus_radius and (apart > np.maximum(earlier[:, 2], cell.nucleus_radius)).all():
                cells.append(cell)
    return sorted(cells, key=lambda cell: (cell.y, cell.x))


def describe_crops(
    images: Sequence[np.ndarray], stain: str = "auto", pixel_size: float | None = None
) -> dict[str, Any]:
    """What finding and cutting need to know of a model's training images; up to 32 of them are looked at."""
    check_stain(stain)
    images = [to_rgb8(image) for image in images[:: math.ceil(len(images) / MOST_DESCRIBED)]]
    shapes = np.array([image.shape[:2] for image in images])
    height, width = np.median(shapes, axis=0).tolist()
    if stain == "auto":
        giemsa = [stain_and_nucleus(View(image))[0] for image in images if min(image.shape[:2]) >= SMALLEST_SIDE]
        stain = "giemsa" if 2 * sum(giemsa) > len(giemsa) else "pap"
    return {
        "width": width,
        "height": height,
        # Crops of many shapes were cut to fit their cells; others are windows of one size.
        "fitted": float(np.median(np.abs(np.log(shapes[:, 0] / shapes[:, 1] * width / height))) > 0.05),
        "stain": stain,
        "pixel_size": None if pixel_size is None else float(pixel_size),
    }


def stain_of(description: dict[str, Any]) -> str:
    """Models of format 1 say only whether their crops looked like Giemsa's."""
    return description.get("stain") or ("giemsa" if description["giemsa"] else "pap")


def cut_crops(
    rgb: np.ndarray, cells: Sequence[FoundCell], description: dict[str, Any], scale: float = 1.0
) -> list[np.ndarray]:
    """`scale` is the field's µm per pixel over the training images'."""
    rgb = to_rgb8(rgb)
    glass = _glass(rgb)
    crops = []
    for cell in cells:
        left, top, right, bottom = cell.box
        if description["fitted"]:
            size = np.array([right - left, bottom - top]) * scale
        else:
            size = np.array([description["width"], description["height"]])
        on_cell = description["fitted"] or stain_of(description) == "giemsa"
        centre = np.array([(left + right) / 2, (top + bottom) / 2] if on_cell else [cell.x, cell.y])
        span = np.maximum(np.rint(size / scale), 1).astype(int)
        window = _window(rgb, np.rint(centre - span / 2).astype(int), span, glass)
        crops.append(resize(window, tuple(max(round(side), 1) for side in size[::-1])))
    return crops


def _search(rgb: np.ndarray, corner: tuple[int, int], stain: str, glass: np.ndarray) -> list[FoundCell]:
    # These are slow to import, and training needs only `describe_crops`.
    from .blood import blood_cells
    from .pap import pap_cells

    density = optical_density(rgb, glass)
    density[rgb.max(axis=2) < 8] = 0  # padding, or the dark surround of an eyepiece
    cells = []
    for nucleus, outline in pap_cells(density) if stain == "pap" else blood_cells(rgb, density):
        corners = outline + corner + 0.5
        (left, top), (right, bottom) = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
        x, y = nucleus.circle[0] + corner + 0.5
        box = int(left), int(top), int(right), int(bottom)
        cells.append(FoundCell(round(float(x), 1), round(float(y), 1), corners, box, nucleus.radius))
    return cells


def _glass(rgb: np.ndarray) -> np.ndarray:
    pixels = rgb[::4, ::4].reshape(-1, 3)
    brightness = pixels.sum(axis=1)
    return np.median(pixels[brightness >= np.percentile(brightness, 90)], axis=0)


def _window(rgb: np.ndarray, corner: np.ndarray, span: np.ndarray, beyond: np.ndarray) -> np.ndarray:
    shift = np.column_stack([np.eye(2), -corner])
    return cv2.warpAffine(rgb, shift, span.tolist(), flags=cv2.INTER_NEAREST, borderValue=beyond.tolist())
