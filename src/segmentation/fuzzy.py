"""Fuzzy c-means and Fuzzy ART on the pixels of images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch

from ..models.art.estimator import FuzzyART
from ..models.art.rules import Rules
from ..models.checks import as_tensor, check_device, require
from ..models.fcm.algorithm import check_settings, count_distinct, fuzzy_c_means
from ..models.fcm.steps import nearest_centres, validity
from ..models.fcm.swarm import Swarm
from ..models.unique_rows import Distinct, distinct_rows
from .base import Segmentation
from .regions.base import Area, RegionSegmenter, pixel_rows

_WORTH_PADDING = 4096  # on a CPU, a larger set gains nothing from company


@dataclass(frozen=True, kw_only=True)
class FCMSegmenter(RegionSegmenter):
    """Labels run from dark to bright. An image with fewer values than `clusters` gets a cluster for each."""

    clusters: int = 4
    m: float = 2.0
    init: str = "random"
    seed: int = 0
    tol: float = 1e-5
    max_iter: int = 1000
    spatial: float = 0.0
    """The weight of the median of a pixel's neighbourhood, against 1 for the pixel itself."""
    window: int = 3
    swarm: Swarm = field(default_factory=Swarm)
    device: str = "cpu"

    def __post_init__(self) -> None:
        check_settings(self.clusters, self.m, str(self.init), self.tol, self.max_iter)
        check_device(self.device)
        require(0 <= self.spatial < np.inf, "spatial", self.spatial, "a number of 0 or more")
        require(self.window in (3, 5), "window", self.window, "3 or 5")

    def divide(self, images: Sequence[np.ndarray], areas: Sequence[Area]) -> list[Segmentation]:
        sets = [
            distinct_rows(as_tensor(pixel_rows(self._with_neighbours(image), area), self.device))
            for image, area in zip(images, areas, strict=True)
        ]
        # A set's padding depends on its own size alone, so that even the rounding is the same in any batch.
        batches = defaultdict(list)
        for place, own in enumerate(sets):
            size, features = own.values.shape
            padded = size if own.values.is_cpu and size > _WORTH_PADDING else max(256, 1 << (size - 1).bit_length())
            batches[padded, features, count_distinct(own.values, self.clusters)].append(place)
        results: dict[int, Segmentation] = {}
        for (padded, _, clusters), places in batches.items():
            results |= zip(places, self._cluster([sets[place] for place in places], padded, clusters), strict=True)
        return [results[place] for place in range(len(sets))]

    def _cluster(self, sets: list[Distinct], padded: int, clusters: int) -> list[Segmentation]:
        points = torch.stack([own.values[:1].expand(padded, -1) for own in sets])
        weights = points.new_zeros(points.shape[:2], dtype=torch.float64)
        for place, own in enumerate(sets):
            points[place, : len(own.values)], weights[place, : len(own.values)] = own.values, own.weights
        fit = fuzzy_c_means(
            points, weights, clusters, self.m, self.init, self.seed, self.tol, self.max_iter, self.swarm
        )
        figures = validity(points, weights, fit.centres, self.m)
        figures |= {"iterations": fit.iterations, "generations": fit.generations, "converged": fit.converged.int()}
        results = []
        for place, own in enumerate(sets):
            labels = nearest_centres(own.values, fit.centres[place]).to(torch.uint8 if clusters < 256 else torch.int32)
            own_figures = {"clusters": clusters} | {name: values[place].item() for name, values in figures.items()}
            results.append(Segmentation(own.spread(labels).cpu().numpy(), own_figures))
        return results

    def _with_neighbours(self, image: np.ndarray) -> np.ndarray:
        """‖x − v‖² + a‖x̄ − v‖² is least for the same v as ‖(x + a·x̄)/(1 + a) − v‖², so the blend is clustered."""
        if not self.spatial:
            return image
        share = self.spatial / (1 + self.spatial)
        return cv2.addWeighted(image, 1 - share, cv2.medianBlur(image, self.window), share, 0)


@dataclass(frozen=True, kw_only=True)
class ARTSegmenter(RegionSegmenter):
    """Labels are numbered as the categories arise. Pixels deeper than 8 bits are stretched over their own range."""

    rho: float = 0.75
    alpha: float = 1e-6
    beta: float = 1.0
    delta: float = 1.5e-6
    rule: str = "classic"
    max_categories: int = 4096
    shuffle: bool = False
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        check_device(self.device)
        self._rules()

    def divide(self, images: Sequence[np.ndarray], areas: Sequence[Area]) -> list[Segmentation]:
        return [self._learn(pixel_rows(image, area)) for image, area in zip(images, areas, strict=True)]

    def _rules(self) -> Rules:
        return Rules(self.rho, self.alpha, self.beta, self.delta, self.rule, self.max_categories)

    def _learn(self, rows: np.ndarray) -> Segmentation:
        model = FuzzyART(**vars(self._rules()), device=self.device)
        if rows.dtype != np.uint8:
            low, high = float(rows.min()), float(rows.max())
            model.value_range = (low, high if high > low else low + abs(low) + 1)
        if self.shuffle:
            order, labels = np.random.default_rng(self.seed).permutation(len(rows)), np.empty(len(rows), np.int32)
            labels[order] = model.fit_predict(rows[order])
        else:
            labels = model.fit_predict(rows)
        return Segmentation(labels, {"clusters": model.n_categories_})
