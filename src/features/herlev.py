"""The 20 features of the Herlev Pap-smear work (Jantzen et al. 2005)."""

import math

import cv2
import numpy as np

from .regions import Cell, FeatureSet

_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
# Whole numbers, so that equally bright pixels tie exactly.
_LUMA_THOUSANDTHS = np.array([[299, 587, 114]], np.float32)


def _measure(cell: Cell) -> dict[str, float]:
    luma = cv2.transform(cell.rgb.astype(np.float32), _LUMA_THOUSANDTHS)
    peaks, pits = luma > cv2.dilate(luma, _NEIGHBOURS), luma < cv2.erode(luma, _NEIGHBOURS)
    values = {"N/C": cell.nucleus.area / cell.whole.area, "Npos": cell.nucleus_offset}
    for letter, region, outer in (("N", cell.nucleus, cell.nucleus), ("C", cell.cytoplasm, cell.whole)):
        short, long = outer.diameters
        values |= {
            f"{letter}area": region.area,
            f"{letter}col": region.mean(luma) / 1000,
            f"{letter}short": short,
            f"{letter}long": long,
            f"{letter}elong": short / long,
            f"{letter}round": 4 * region.area / (math.pi * long**2),
            f"{letter}perim": outer.border_pixels,
            f"{letter}max": cv2.countNonZero(peaks & region.pixels),
            f"{letter}min": cv2.countNonZero(pits & region.pixels),
        }
    return values


HERLEV20 = FeatureSet(
    {"Narea": 2, "Carea": 2, "N/C": 0, "Ncol": 0, "Ccol": 0}
    | {"Nshort": 1, "Nlong": 1, "Nelong": 0, "Nround": 0}
    | {"Cshort": 1, "Clong": 1, "Celong": 0, "Cround": 0}
    | {"Nperim": 1, "Cperim": 1, "Npos": 0}
    | {"Nmax": 0, "Nmin": 0, "Cmax": 0, "Cmin": 0},
    _measure,
)
