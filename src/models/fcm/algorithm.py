"""Fuzzy c-means (Bezdek 1981), started at random or by the swarms of Lyu, Jiang and Ning."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import CytolabError
from ..checks import as_tensor, require, require_count
from ..clusterer import Clusterer
from ..unique_rows import Distinct, distinct_rows
from .steps import drawn_centres, iterate, memberships, nearest_centres, standardise, validity
from .swarm import Swarm

STARTS = ("k-means++", "random", "pso", "ga", "pso_ga")
_DOUBLE_UP_TO = 4096  # points; up to here the calls cost more than the arithmetic, so precision is free


@dataclass(frozen=True)
class Clustering:
    centres: Tensor
    """B×c×d float64, from dark to bright: by the sum of their features."""
    iterations: Tensor
    converged: Tensor
    generations: Tensor


def check_settings(clusters: int, m: float, init: Any, tol: float, max_iter: int) -> None:
    require_count("the number of clusters", clusters)
    require_count("max_iter", max_iter, 0)
    require(1 < m < torch.inf, "m", m, "a number above 1")
    require(tol >= 0, "tol", tol, "a number of 0 or more")
    require(not isinstance(init, str) or init in STARTS, "init", init, f"one of {', '.join(STARTS)}")


def fuzzy_c_means(
    points: Tensor,
    weights: Tensor | None = None,
    clusters: int = 4,
    m: float = 2.0,
    init: str | Tensor = "k-means++",
    seed: int = 0,
    tol: float = 1e-5,
    max_iter: int = 300,
    swarm: Swarm | None = None,
) -> Clustering:
    """Clusters each of B×n×d finite point sets as if it were alone. Pad a shorter set at its end with weight 0.

    `init` may be c×d or B×c×d centres. It stops when no centre moves by over `tol` of the set's standard deviation.
    A set with fewer distinct points than clusters gets repeated centres.
    """
    check_settings(clusters, m, init, tol, max_iter)
    weights = points.new_ones(points.shape[:2], dtype=torch.float32) if weights is None else weights
    # Single precision cannot reach a finer tolerance, and u^m underflows in it for large m.
    double = points.shape[1] <= _DOUBLE_UP_TO or 0 < tol < 1e-6 or m > 8
    random = torch.Generator().manual_seed(int(seed))
    generations = torch.zeros(len(points), dtype=torch.long, device=points.device)
    with torch.inference_mode():
        cloud, origin, spread = standardise(points, weights, torch.float64 if double else torch.float32)
        if not isinstance(init, str):
            start = (init.to(origin) - origin) / spread
        elif init in ("k-means++", "random"):
            uniform = torch.rand(clusters, generator=random, dtype=torch.float64).to(points.device)
            start = drawn_centres(cloud, uniform, far_apart=init == "k-means++")
        else:
            start, generations = (swarm or Swarm()).search(cloud, clusters, m, random, "pso" in init, "ga" in init)
        centres, iterations, converged = iterate(cloud, start.to(cloud.lifted), m, tol, max_iter)
    centres = centres * spread + origin
    order = centres.sum(2, keepdim=True).argsort(dim=1, stable=True)
    return Clustering(centres.take_along_dim(order, 1), iterations.clone(), converged.clone(), generations.clone())


def count_distinct(points: Tensor, most: int) -> int:
    """How many different rows there are, counting no further than `most`."""
    probe = points[:: max(1, len(points) // (4 * most))]  # nearly always enough
    if len(set(map(tuple, probe.tolist()))) >= most:
        return most
    return min(most, len(points.unique(dim=0)))


class FuzzyCMeans(Clusterer):
    """Fuzzy c-means on an n×d array or tensor. Clusters are numbered from dark to bright.

    `init` is one of STARTS or the c×d centres; `swarm` holds the settings of the last three starts. Fitting sets
    `cluster_centers_`, `labels_`, `n_iter_`, `n_generations_` and `converged_`, and raises CytolabError if there are
    fewer distinct samples than clusters.
    """

    def __init__(
        self,
        n_clusters: int = 4,
        m: float = 2.0,
        init: Any = "k-means++",
        seed: int = 0,
        tol: float = 1e-5,
        max_iter: int = 300,
        swarm: Swarm | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.init = init
        self.seed = seed
        self.tol = tol
        self.max_iter = max_iter
        self.swarm = swarm
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        check_settings(self.n_clusters, self.m, self.init, self.tol, self.max_iter)
        rows = self._rows(X)
        distinct = distinct_rows(rows, _checked_weights(sample_weight, rows))
        points, weights = distinct.values, distinct.weights
        if sample_weight is not None:
            points, weights = points[weights > 0], weights[weights > 0]
        if (found := count_distinct(points, self.n_clusters)) < self.n_clusters:
            raise CytolabError(
                f"{self.n_clusters} clusters need as many distinct samples, and the data has {found}; ask for fewer"
            )
        init = self.init if isinstance(self.init, str) else self._given_centres(rows.shape[1])
        fit = fuzzy_c_means(
            points[None], weights[None], self.n_clusters, self.m, init, self.seed, self.tol, self.max_iter, self.swarm
        )
        self.cluster_centers_ = self._like(X, fit.centres[0])
        self.labels_ = self._labels(X, distinct)
        self.n_iter_, self.n_generations_ = int(fit.iterations), int(fit.generations)
        self.converged_, self.n_features_in_ = bool(fit.converged), rows.shape[1]
        return self

    def predict(self, X: Any) -> Any:
        return self._labels(X, distinct_rows(self._rows(X, as_fitted=True)))

    def predict_proba(self, X: Any) -> Any:
        """n×c memberships; each row sums to 1."""
        distinct = distinct_rows(self._rows(X, as_fitted=True))
        return self._like(X, distinct.spread(memberships(distinct.values, self._centres(distinct.values), self.m).T))

    def validity(self, X: Any, sample_weight: Any = None) -> dict[str, float]:
        """`J`, `Vpc`, `Vpe` and `xie_beni` of the fitted centres on X."""
        rows = self._rows(X, as_fitted=True)
        distinct = distinct_rows(rows, _checked_weights(sample_weight, rows))
        figures = validity(distinct.values, distinct.weights, self._centres(rows), self.m)
        return {name: float(value) for name, value in figures.items()}

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """−J, so that higher is better."""
        return -self.validity(X, sample_weight)["J"]

    def state_dict(self) -> dict[str, Any]:
        return {"centres": as_tensor(self.cluster_centers_)} if hasattr(self, "cluster_centers_") else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self.cluster_centers_, self.n_features_in_ = state["centres"].numpy(), state["centres"].shape[1]

    def _labels(self, X: Any, distinct: Distinct) -> Any:
        """Tensors get int64, which indexes; arrays get int32, as from scikit-learn's k-means."""
        labels = nearest_centres(distinct.values, self._centres(distinct.values))
        return self._like(X, distinct.spread(labels if isinstance(X, Tensor) else labels.int()))

    def _centres(self, beside: Tensor) -> Tensor:
        return as_tensor(self.cluster_centers_, beside.device)

    def _given_centres(self, features: int) -> Tensor:
        centres = self._rows(self.init)
        wanted = (self.n_clusters, features)
        require(centres.shape == wanted, "the shape of init", tuple(centres.shape), str(wanted))
        return centres


def _checked_weights(sample_weight: Any, rows: Tensor) -> Tensor | None:
    if sample_weight is None:
        return None
    weights = as_tensor(sample_weight, rows.device).double()
    if weights.shape != rows.shape[:1] or not (weights.min() >= 0 and 0 < weights.sum() < torch.inf):
        raise CytolabError(f"sample_weight is unusable; give {len(rows)} finite weights, none negative and not all 0")
    return weights
