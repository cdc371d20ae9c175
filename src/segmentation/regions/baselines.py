"""Otsu, k-means and watershed, from scikit-image and scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...defaults import defaults
from ...models.checks import as_tensor, require, require_count
from ...models.fcm.algorithm import count_distinct
from ...models.unique_rows import unique_rows
from ..base import Segmentation
from ..pictures import grey
from .base import Area, RegionSegmenter, pixel_rows


class _Baseline(RegionSegmenter):
    def label(self, image: np.ndarray, area: Area) -> np.ndarray:
        raise NotImplementedError

    def divide(self, images: Sequence[np.ndarray], areas: Sequence[Area]) -> list[Segmentation]:
        found = (self.label(image, area).ravel() for image, area in zip(images, areas, strict=True))
        return [Segmentation(labels, {"clusters": int(labels.max()) + 1}) for labels in found]


@dataclass(frozen=True, kw_only=True)
class OtsuSegmenter(_Baseline):
    """Thresholds on brightness: one at full depth, or several on 256 bins."""

    clusters: int = defaults("model/otsu")["clusters"]

    def __post_init__(self) -> None:
        require(self.clusters in (2, 3, 4, 5), "clusters", self.clusters, "2, 3, 4 or 5; more take Otsu's search hours")

    def label(self, image: np.ndarray, area: Area) -> np.ndarray:
        from skimage.filters import threshold_multiotsu, threshold_otsu

        unique = unique_rows(as_tensor(pixel_rows(grey(image), area)))
        values = unique.values[:, 0].double().numpy()
        values = values - values.min()
        if image.dtype.kind == "f" or (self.clusters > 2 and values.max() > 255):
            values *= (255 if self.clusters > 2 else 65535) / (values.max() or 1)
        bins = np.rint(values).astype(int)
        counts = np.bincount(bins, unique.weights.numpy())
        if np.count_nonzero(counts) <= self.clusters:
            thresholds = np.flatnonzero(counts)
        elif self.clusters == 2:
            thresholds = np.array([threshold_otsu(hist=counts)])
        else:
            thresholds = threshold_multiotsu(classes=self.clusters, hist=counts / counts.sum())
        labels = np.digitize(bins, thresholds, right=True)
        return unique.per_row(as_tensor(labels.astype(np.uint8))).numpy()


@dataclass(frozen=True, kw_only=True)
class KMeansSegmenter(_Baseline):
    """Labels run from dark to bright."""

    clusters: int = defaults("model/kmeans")["clusters"]
    seed: int = 0

    def __post_init__(self) -> None:
        require_count("clusters", self.clusters)

    def label(self, image: np.ndarray, area: Area) -> np.ndarray:
        from sklearn.cluster import KMeans

        unique = unique_rows(as_tensor(pixel_rows(image, area)))
        model = KMeans(count_distinct(unique.values, self.clusters), random_state=self.seed)
        model.fit(unique.values.double().numpy(), sample_weight=unique.weights.numpy())
        ranks = model.cluster_centers_.sum(1).argsort().argsort().astype(np.int32)
        return unique.per_row(as_tensor(ranks[model.labels_])).numpy()


@dataclass(frozen=True, kw_only=True)
class WatershedSegmenter(_Baseline):
    """Floods the gradient of the blurred brightness, from each basin that is `depth` of the steepest slope deep."""

    sigma: float = defaults("model/watershed")["sigma"]
    depth: float = defaults("model/watershed")["depth"]

    def __post_init__(self) -> None:
        require(0 <= self.sigma <= 100, "sigma", self.sigma, "0 to 100 pixels")
        require(0 < self.depth <= 1, "depth", self.depth, "a share above 0 and at most 1")

    def label(self, image: np.ndarray, area: Area) -> np.ndarray:
        from skimage import filters, measure, morphology, segmentation

        slope = filters.sobel(filters.gaussian(grey(image).astype(np.float32), self.sigma))
        if area is not None:
            slope[~area] = slope[area].max()
        if not np.ptp(slope):
            return pixel_rows(np.zeros(slope.shape, np.uint8), area)
        basins = measure.label(morphology.h_minima(slope, self.depth * np.ptp(slope)))
        return np.unique(pixel_rows(segmentation.watershed(slope, basins, mask=area), area), return_inverse=True)[1]
