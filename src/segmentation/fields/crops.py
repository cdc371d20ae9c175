"""What a model's training crops were like, so that the same can be cut from a field."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...data.fields.cutting import nucleus_radius
from ..cells.outliner import SMALLEST_SIDE, check_stain, stain_and_nucleus
from ..cells.view import View

MOST_DESCRIBED = 32


def describe_crops(
    images: Sequence[np.ndarray], stain: str = "auto", pixel_size: float | None = None
) -> dict[str, Any]:
    """Up to 32 of them are looked at."""
    check_stain(stain)
    images = images[:: math.ceil(len(images) / MOST_DESCRIBED)]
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
        "nucleus_radius": nucleus_radius(images),
    }


def stain_of(description: dict[str, Any]) -> str:
    """Models of format 1 say only whether their crops looked like Giemsa's."""
    return description.get("stain") or ("giemsa" if description["giemsa"] else "pap")
