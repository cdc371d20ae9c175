"""The outliner that needs no training: nucleus, cytoplasm and background for the central cell of a crop."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ...data.reading.images import to_rgb8
from ...data.reading.masks import NUCLEUS
from ...errors import CytolabError
from ...storage import Saveable
from ..base import Segmentation, Segmenter
from .black import on_glass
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
        rgb, cut_out = on_glass(rgb)
        if cut_out is not None:
            return self._outline_cut_out(rgb, cut_out)
        view = View(rgb)
        return _outline_round(view, *stain_and_nucleus(view, self.stain))

    def _outline_cut_out(self, rgb: np.ndarray, shown: np.ndarray) -> Segmentation:
        """The black may be of any width, so the cell is framed afresh; nor can its surroundings tell its stain."""
        x, y, width, height = cv2.boundingRect(shown.view(np.uint8))
        window, margin = np.s_[y : y + height, x : x + width], max(width, height) // 10 + 1

        def view_on(ground: np.ndarray) -> View:
            crop = np.where(shown[window][..., None], rgb[window], ground.astype(np.uint8))
            return View(cv2.copyMakeBorder(crop, *(margin,) * 4, cv2.BORDER_CONSTANT, value=ground.tolist()))

        view = view_on(rgb[~shown][0])
        giemsa = view.purpleness() > 0.55 if self.stain == "auto" else self.stain == "giemsa"
        # Against bare glass, the rim of a Pap-stained cell is a stronger edge than that of its nucleus.
        nucleus = find_nucleus(view if giemsa else view_on(np.percentile(rgb[shown], 70, axis=0)), may_be_lobed=giemsa)
        found, labels = _outline_round(view, giemsa, nucleus), np.zeros(shown.shape, np.uint8)
        labels[window] = found.labels[margin : margin + height, margin : margin + width]
        return replace(found, labels=labels * shown)


def _outline_round(view: View, giemsa: bool, nucleus: Nucleus | None) -> Segmentation:
    if nucleus is None:
        return no_outline(view.full_shape)
    outline = (compact_cell if giemsa else spread_cell)(view, nucleus)
    if giemsa:
        chromatin = chromatin_within(view, fill(outline, view.shape) | nucleus.region)
    else:
        chromatin = fill(view.at_full_size(nucleus.outline), view.full_shape)
    return cell_labels(fill(view.at_full_size(outline), view.full_shape), chromatin)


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
