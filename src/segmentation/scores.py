"""How well a segmentation agrees with the truth."""

import numpy as np


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    """Of two masks, in which what is not 0 is inside. Two empty masks agree fully."""
    sizes = np.count_nonzero(found) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero(np.logical_and(found, truth)) / sizes) if sizes else 1.0


def iou(found: np.ndarray, truth: np.ndarray) -> float:
    overlap = dice(found, truth)
    return overlap / (2 - overlap)
