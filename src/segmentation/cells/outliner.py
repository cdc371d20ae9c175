"""The outliner that needs no training: nucleus, cytoplasm and background for the central cell of a crop."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...data.reading.images import to_rgb8
from ...data.reading.masks import NUCLEUS
from ...errors import CytolabError
from ...storage import Saveable
from ..base import Segmentation, Segmenter
from .body import compact_cell, lies_in_wide_cytoplasm, spread_cell
from .nucleus import Nucleus, chromatin_within, find_nucleus
from .rays import fill
from .view import View, grown

STAINS = ("auto", "pap", "giemsa")
SMALLEST_SIDE = 8


class CellOutliner(Segmenter, Saveable):
    """`stain` is "pap" for epithelial cells, "giemsa" for blood and marrow, or "auto" to judge each image."""

    outlines_cells = True

    def __init__(self, stain: str = "auto") -> None:
        check_stain(stain)
        self.stain = stain
        self.settings = {"stain": stain}
        cv2.setNumThreads(1)  # crops are too small to share out, and are outlined in several processes

    def __call__(self, images: Sequence[np.ndarray]) -> list[Segmentation]:
        return [self._outline(to_rgb8(image)) for image in images]

    def _outline(self, rgb: np.ndarray) -> Segmentation:
        if min(rgb.shape[:2]) < SMALLEST_SIDE:
            return no_outline(rgb.shape, f"the image is under {SMALLEST_SIDE} pixels across")
        view = View(rgb)
        giemsa, nucleus = stain_and_nucleus(view, self.stain)
        if nucleus is None:
            return no_outline(rgb.shape)
        outline = (compact_cell if giemsa else spread_cell)(view, nucleus)
        if giemsa:
            chromatin = chromatin_within(view, fill(outline, view.shape) | nucleus.region)
        else:
            chromatin = fill(view.at_full_size(nucleus.outline), rgb.shape)
        return cell_labels(fill(view.at_full_size(outline), rgb.shape), chromatin)


def stain_and_nucleus(view: View, stain: str = "auto") -> tuple[bool, Nucleus | None]:
    """Whether the cell is treated as Giemsa-stained, and its nucleus.

    Giemsa turns chromatin a vivid purple, and Papanicolaou's haematoxylin a greyish blue. In between, the cell's
    surroundings decide: a blood cell is compact and lies on open glass.
    """
    purple = view.purpleness() if stain == "auto" else 0
    if stain == "giemsa" or purple > 0.8:
        return True, find_nucleus(view, may_be_lobed=True)
    if purple > 0.6 or (purple > 0.3 and view.is_open()):
        nucleus = find_nucleus(view, may_be_lobed=True)
        if nucleus and not lies_in_wide_cytoplasm(view, nucleus):
            return True, nucleus
    return False, find_nucleus(view, may_be_lobed=False)


def check_stain(stain: str) -> None:
    if stain not in STAINS:
        raise CytolabError(f"There is no stain called {stain}; choose one of {', '.join(STAINS)}")


def cell_labels(cell: np.ndarray, nucleus: np.ndarray) -> Segmentation:
    """A nucleus that looks bare still has a membrane round it, so it gets a rim of cytoplasm one pixel wide."""
    if not nucleus.any():
        return no_outline(nucleus.shape)
    return Segmentation(np.where(nucleus, np.uint8(NUCLEUS), cell | grown(nucleus, 1)))


def no_outline(shape: tuple[int, ...], problem: str = "no nucleus was found") -> Segmentation:
    return Segmentation(np.zeros(shape[:2], np.uint8), problem=problem)
