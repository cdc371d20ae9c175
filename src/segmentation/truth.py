"""Reading an image's truth, and scoring a segmentation against it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.reading.images import read_pixels
from ..data.reading.masks import read_cell_mask
from ..errors import CytolabError
from .pictures import grey, region_means
from .scores import cell_scores, dice, iou, region_scores

RANKED_BY = ("dice_nucleus", "dice_cell", "dice", "adjusted_rand_index", "silhouette")
"""The mean of those that an image has is its score in sweeps."""


@dataclass(frozen=True)
class Truth:
    """One or several people's label images. Scores are means over them."""

    masks: list[np.ndarray]
    kind: str
    """cells; object, for masks of one value on 0; or regions."""

    @classmethod
    def read(cls, paths: Sequence[Path], shape: tuple[int, ...], *, cells: bool, mass: bool) -> Truth:
        if cells:
            return cls([read_cell_mask(path, shape) for path in paths], "cells")
        masks = [_read_labels(path, shape) for path in paths]
        binary = [np.count_nonzero(mask) == np.count_nonzero(mask == mask.max()) or not mask.any() for mask in masks]
        if mass and not all(binary):
            raise CytolabError(f"{paths[binary.index(False)]} has several labels; mark the mass with one value on 0")
        return cls(masks, "object" if all(binary) else "regions")

    def score(self, labels: np.ndarray) -> dict[str, float]:
        scorer = {"cells": cell_scores, "object": _object_scores, "regions": region_scores}[self.kind]
        return pd.DataFrame([scorer(labels, mask) for mask in self.masks]).mean().to_dict()


def extreme_cluster(image: np.ndarray, labels: np.ndarray, which: str, first: int = 0) -> np.ndarray:
    """True on the brightest or the darkest of the labels from `first` up."""
    means, used = region_means(grey(image), labels)[first:, 0], np.bincount(labels.ravel())[first:] > 0
    if not used.any():
        return np.zeros(labels.shape, bool)
    return labels == first + np.where(used, means if which == "brightest" else -means, -np.inf).argmax()


def _object_scores(found: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return {"dice": dice(found, truth), "iou": iou(found, truth)}


def _read_labels(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Small whole numbers, of which 0 or black stays 0."""
    pixels = read_pixels(path, palette_indices=True)
    if pixels.shape[:2] != shape[:2]:
        raise CytolabError(f"{path} differs in size from its {shape[1]}×{shape[0]} image; save both at one size")
    if path.suffix.lower() in (".jpg", ".jpeg", ".jfif"):
        if ((brightness := grey(pixels)) - np.uint8(64) < 128).mean() > 0.02:
            raise CytolabError(f"{path} is a JPEG, which blurs labels; save the truth as PNG")
        return (brightness > 127).view(np.uint8)
    if pixels.ndim == 2 and pixels.dtype.kind == "u":
        return pixels
    codes = pixels @ np.array([2**32, 2**16, 1]) if pixels.ndim == 3 else pixels
    values, labels = np.unique(codes, return_inverse=True)
    return (labels + (values[0] != 0)).astype(np.uint16 if len(values) < 2**16 else np.int32)
