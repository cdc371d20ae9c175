"""Fuzzy c-means and Fuzzy ART on the pixels of images."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..models.art.algorithm import fuzzy_art, rescaled
from ..models.art.rules import ART, Rules
from ..models.checks import as_tensor, check_device, require, widest_float
from ..models.fcm.algorithm import FCM, check_settings, count_distinct, fuzzy_c_means
from ..models.fcm.steps import nearest_centres, validity
from ..models.fcm.swarm import Swarm
from ..models.unique_rows import UniqueRows, unique_rows
from .base import Segmentation
from .regions.base import Area, RegionSegmenter, pixel_rows

_WORTH_PADDING = 4096  # on a CPU, a larger set gains nothing from company


@dataclass(frozen=True, kw_only=True)
class FCMSegmenter(RegionSegmenter):
    """Labels run from dark to bright. An image with fewer values than `clusters` gets a cluster for each."""

    clusters: int = FCM["clusters"]
    m: float = FCM["m"]
    init: str = FCM["init"]
    seed: int = 0
    tol: float = FCM["tol"]
    max_iter: int = FCM["max_iter"]
    spatial: float = FCM["spatial"]
    """The weight of the median of a pixel's neighbourhood, against 1 for the pixel itself."""
    window: int = FCM["window"]
    swarm: Swarm = field(default_factory=Swarm)
    device: str = FCM["device"]

    def __post_init__(self) -> None:
        check_settings(self.clusters, self.m, str(self.init), self.tol, self.max_iter)
        check_device(self.device)
        require(0 <= self.spatial < np.inf, "spatial", self.spatial, "a number of 0 or more")
        require(self.window in (3, 5), "window", self.window, "3 or 5")

    def divide(self, images: Sequence[np.ndarray], areas: Sequence[Area]) -> list[Segmentation]:
        sets = [
            unique_rows(as_tensor(pixel_rows(self._with_neighbours(image), area), self.device))
            for image, area in zip(images, areas, strict=True)
        ]
        return _in_batches(self._cluster, sets, [self._batch_shape(own.values) for own in sets])

    def _batch_shape(self, values: Tensor) -> tuple[int, int, int]:
        """A set's padding depends on its own size alone, so that even the rounding is the same in any batch."""
        size, features = values.shape
        padded = size if values.is_cpu and size > _WORTH_PADDING else max(256, 1 << (size - 1).bit_length())
        return padded, features, count_distinct(values, self.clusters)

    def _cluster(self, sets: list[UniqueRows]) -> list[Segmentation]:
        padded, _, clusters = self._batch_shape(sets[0].values)
        points = torch.stack([own.values[:1].expand(padded, -1) for own in sets])
        weights = points.new_zeros(points.shape[:2], dtype=widest_float(points.device))
        for place, own in enumerate(sets):
            points[place, : len(own.values)], weights[place, : len(own.values)] = own.values, own.weights
        fit = fuzzy_c_means(
            points, weights, clusters, self.m, self.init, self.seed, self.tol, self.max_iter, self.swarm
        )
        figures = validity(points, weights, fit.centres, self.m)
        figures |= {"iterations": fit.iterations, "generations": fit.generations, "converged": fit.converged.int()}
        columns, results = {name: values.tolist() for name, values in figures.items()}, []
        for place, own in enumerate(sets):
            labels = nearest_centres(own.values, fit.centres[place]).to(torch.uint8 if clusters < 256 else torch.int32)
            own_figures = {"clusters": clusters} | {name: values[place] for name, values in columns.items()}
            results.append(Segmentation(own.per_row(labels).cpu().numpy(), own_figures))
        return results

    def _with_neighbours(self, image: np.ndarray) -> np.ndarray:
        """‖x − v‖² + a‖x̄ − v‖² is least for the same v as ‖(x + a·x̄)/(1 + a) − v‖², so the blend is clustered."""
        if not self.spatial:
            return image
        share = self.spatial / (1 + self.spatial)
        return cv2.addWeighted(image, 1 - share, cv2.medianBlur(image, self.window), share, 0)


@dataclass(frozen=True, kw_only=True)
class ARTSegmenter(RegionSegmenter, Rules):
    """Labels are numbered as the categories arise. Pixels deeper than 8 bits are stretched over their own range."""

    shuffle: bool = ART["shuffle"]
    seed: int = 0
    device: str = ART["device"]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_device(self.device)

    def divide(self, images: Sequence[np.ndarray], areas: Sequence[Area]) -> list[Segmentation]:
        sets = [self._points(pixel_rows(image, area)) for image, area in zip(images, areas, strict=True)]
        # No set is padded to over four times its size.
        return _in_batches(self._learn, sets, [(own.dtype, own.shape[1], len(own).bit_length() // 2) for own in sets])

    def _points(self, rows: np.ndarray) -> Tensor:
        low, high = (0, 255) if rows.dtype == np.uint8 else (float(rows.min()), float(rows.max()))
        return rescaled(as_tensor(rows[self._order(len(rows))], self.device), low, high if high > low else math.inf)

    def _order(self, size: int) -> np.ndarray | slice:
        return np.random.default_rng(self.seed).permutation(size) if self.shuffle else slice(None)

    def _learn(self, sets: list[Tensor]) -> list[Segmentation]:
        present = [own.new_ones(len(own), dtype=torch.bool) for own in sets]
        found = fuzzy_art(pad_sequence(sets, batch_first=True), pad_sequence(present, batch_first=True), self)
        results = []
        for own, in_order, weights in zip(sets, found.labels.cpu().numpy(), found.weights, strict=True):
            labels = np.empty(len(own), np.int32)
            labels[self._order(len(own))] = in_order[: len(own)]
            results.append(Segmentation(labels, {"clusters": len(weights)}))
        return results


def _in_batches[Points](
    divide: Callable[[list[Points]], list[Segmentation]], sets: list[Points], kinds: Sequence[Hashable]
) -> list[Segmentation]:
    """Sets of one kind are divided together."""
    batches = defaultdict(list)
    for own, kind in zip(sets, kinds, strict=True):
        batches[kind].append(own)
    results = {kind: iter(divide(batch)) for kind, batch in batches.items()}
    return [next(results[kind]) for kind in kinds]
