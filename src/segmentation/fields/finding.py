"""Finding the nucleated cells of a field, and cutting from it the crops that a classifier expects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...data.reading.images import to_rgb8
from ...errors import CytolabError
from ..cells.outliner import SMALLEST_SIDE, check_stain, stain_and_nucleus
from ..cells.view import View, optical_density, resize

_MOST_PIXELS = 16_000_000  # larger fields are searched at a reduced size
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


def find_cells(rgb: np.ndarray, stain: str = "auto") -> list[FoundCell]:
    """From top to bottom. Red cells and platelets are left out, and a field with no cells gives an empty list."""
    # These are slow to import, and training needs only `describe_crops`.
    from .blood import blood_cells
    from .pap import looks_like_pap, pap_cells

    check_stain(stain)
    full = to_rgb8(rgb)
    if min(full.shape[:2]) < SMALLEST_SIDE:
        return []
    shrink = math.ceil(math.sqrt(full.shape[0] * full.shape[1] / _MOST_PIXELS))
    rgb = resize(full, (full.shape[0] // shrink, full.shape[1] // shrink))
    density = optical_density(rgb, _glass(rgb))
    density[rgb.max(axis=2) < 8] = 0  # padding, or the dark surround of an eyepiece
    pap = looks_like_pap(density) if stain == "auto" else stain == "pap"
    cells = []
    for nucleus, outline in pap_cells(density) if pap else blood_cells(rgb, density):
        corners = (outline + 0.5) * shrink
        (left, top), (right, bottom) = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
        x, y = (nucleus.circle[0] + 0.5) * shrink
        box = int(left), int(top), int(right), int(bottom)
        cells.append(FoundCell(round(float(x), 1), round(float(y), 1), corners, box, nucleus.radius * shrink))
    return sorted(cells, key=lambda cell: (cell.y, cell.x))


def describe_crops(images: Sequence[np.ndarray]) -> dict[str, float]:
    """What `cut_crops` needs to know of a model's training images; up to 32 of them are looked at."""
    images = [to_rgb8(image) for image in images[:: math.ceil(len(images) / MOST_DESCRIBED)]]
    shapes = np.array([image.shape[:2] for image in images])
    height, width = np.median(shapes, axis=0).tolist()
    radii, giemsa = [], []
    for view in (View(image) for image in images if min(image.shape[:2]) >= SMALLEST_SIDE):
        is_giemsa, nucleus = stain_and_nucleus(view)
        giemsa.append(is_giemsa)
        if nucleus:
            radii.append(math.sqrt(nucleus.region.mean() * math.prod(view.full_shape) / math.pi))
    return {
        "width": width,
        "height": height,
        # Crops of many shapes were cut to fit their cells; others are windows of one size.
        "fitted": float(np.median(np.abs(np.log(shapes[:, 0] / shapes[:, 1] * width / height))) > 0.05),
        "giemsa": float(2 * sum(giemsa) > len(giemsa)),
        "nucleus_radius": float(np.median(radii)) if radii else 0.0,
        "nucleus_spread": float(np.log(radii).std()) if radii else 0.0,
    }


def field_scale(cells: Sequence[FoundCell], description: dict[str, float]) -> float:
    """The factor by which to enlarge a field whose magnification is not stated.

    Size is evidence, so it is 1 unless the field's median nucleus is further from the training images' than chance and
    another mix of classes would explain. Then it is the factor that makes the two medians equal.
    """
    if not cells or not description["nucleus_radius"]:
        return 1.0
    factor = description["nucleus_radius"] / float(np.median([cell.nucleus_radius for cell in cells]))
    explained = 2 * max(description["nucleus_spread"], 0.1) * math.sqrt(0.25 + 1 / len(cells))
    return factor if abs(math.log(factor)) > explained else 1.0


def cut_crops(
    rgb: np.ndarray, cells: Sequence[FoundCell], description: dict[str, float], scale: float | None = None
) -> list[np.ndarray]:
    """`scale` is the field's µm per pixel over the training images'; by default `field_scale` judges it."""
    if scale is None:
        scale = field_scale(cells, description)
    elif not (isinstance(scale, int | float) and 0.02 <= scale <= 50):
        raise CytolabError(f"scale cannot be {scale}; give the field's µm per pixel over the training images'")
    rgb = to_rgb8(rgb)
    glass = _glass(rgb)
    crops = []
    for cell in cells:
        left, top, right, bottom = cell.box
        if description["fitted"]:
            size = np.array([right - left, bottom - top]) * scale
        else:
            size = np.array([description["width"], description["height"]])
        on_cell = description["fitted"] or description["giemsa"]
        centre = np.array([(left + right) / 2, (top + bottom) / 2] if on_cell else [cell.x, cell.y])
        span = np.maximum(np.rint(size / scale), 1).astype(int)
        window = _window(rgb, np.rint(centre - span / 2).astype(int), span, glass)
        crops.append(resize(window, tuple(max(round(side), 1) for side in size[::-1])))
    return crops


def _glass(rgb: np.ndarray) -> np.ndarray:
    pixels = rgb[::4, ::4].reshape(-1, 3)
    brightness = pixels.sum(axis=1)
    return np.median(pixels[brightness >= np.percentile(brightness, 90)], axis=0)


def _window(rgb: np.ndarray, corner: np.ndarray, span: np.ndarray, beyond: np.ndarray) -> np.ndarray:
    shift = np.column_stack([np.eye(2), -corner])
    return cv2.warpAffine(rgb, shift, span.tolist(), flags=cv2.INTER_NEAREST, borderValue=beyond.tolist())
