"""What the segmenters that divide an image into unnamed regions share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ...errors import CytolabError
from ...storage import Saveable
from ..base import Segmentation, Segmenter
from .breast import breast_area

Area = np.ndarray | None
"""True on the pixels to segment; None for all of them."""


@dataclass(frozen=True, kw_only=True)
class RegionSegmenter(Segmenter, Saveable):
    """Regions are numbered from 0. With `mammogram`, 0 is what lies outside the breast, and they start at 1."""

    mammogram: bool = False

    @property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "device"}

    def divide(self, images: Sequence[np.ndarray], areas: Sequence[Area]) -> list[Segmentation]:
        """For each image, a vector of labels for `pixel_rows(image, area)`."""
        raise NotImplementedError

    def __call__(self, images: Sequence[np.ndarray]) -> list[Segmentation]:
        for image in images:
            if image.ndim not in (2, 3) or not image.size or (image.dtype.kind == "f" and not np.isfinite(image).all()):
                raise CytolabError("an image is empty, misshapen or holds NaN; give H×W or H×W×3 finite pixels")
        images = [image if image.dtype in (np.uint8, np.uint16) else image.astype(np.float32) for image in images]
        areas = [breast_area(image) if self.mammogram else None for image in images]
        usable = [place for place, area in enumerate(areas) if area is None or area.any()]
        results = [Segmentation(np.zeros(image.shape[:2], np.uint8), problem="no breast was found") for image in images]
        divided = self.divide([images[place] for place in usable], [areas[place] for place in usable])
        for place, found in zip(usable, divided, strict=True):
            results[place] = replace(found, labels=_laid_out(found.labels, images[place].shape[:2], areas[place]))
        return results


def pixel_rows(image: np.ndarray, area: Area) -> np.ndarray:
    """n×channels, in raster order."""
    rows = image if area is None else image[area]
    return rows.reshape(-1, image.shape[2] if image.ndim == 3 else 1)


def _laid_out(labels: np.ndarray, shape: tuple[int, ...], area: Area) -> np.ndarray:
    highest = int(labels.max()) + (area is not None)
    if highest >= 2**16:
        raise CytolabError(f"there are {highest:,} regions, and a PNG holds 65,535; ask for coarser ones")
    labels = labels.astype(np.min_scalar_type(highest), copy=False)
    if area is None:
        return labels.reshape(shape)
    whole = np.zeros(shape, labels.dtype)
    whole[area] = labels + 1
    return whole
