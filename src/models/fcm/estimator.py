"""Fuzzy c-means as a scikit-learn estimator."""

from typing import Any, Self

import torch
from torch import Tensor

from ...errors import CytolabError
from ..checks import as_tensor, require, widest_float
from ..clusterer import Clusterer
from ..unique_rows import UniqueRows, unique_rows
from .algorithm import FCM, check_settings, count_distinct, fuzzy_c_means
from .steps import memberships, nearest_centres, validity
from .swarm import Swarm


class FuzzyCMeans(Clusterer):
    """Fuzzy c-means on an n×d array or tensor. Clusters are numbered from dark to bright.

    `init` is one of STARTS or the c×d centres; `swarm` holds the settings of the last three starts. Fitting sets
    `cluster_centers_`, `labels_`, `n_iter_`, `n_generations_` and `converged_`, and raises CytolabError if there are
    fewer distinct samples than clusters.
    """

    def __init__(
        self,
        n_clusters: int = FCM["clusters"],
        m: float = FCM["m"],
        init: Any = "k-means++",
        seed: int = 0,
        tol: float = FCM["tol"],
        max_iter: int = FCM["max_iter"],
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
        unique = unique_rows(rows, _checked_weights(sample_weight, rows))
        points, weights = unique.values, unique.weights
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
        self.labels_ = self._labels(X, unique)
        self.n_iter_, self.n_generations_ = int(fit.iterations), int(fit.generations)
        self.converged_, self.n_features_in_ = bool(fit.converged), rows.shape[1]
        return self

    def predict(self, X: Any) -> Any:
        return self._labels(X, unique_rows(self._rows(X, as_fitted=True)))

    def predict_proba(self, X: Any) -> Any:
        """n×c memberships; each row sums to 1."""
        unique = unique_rows(self._rows(X, as_fitted=True))
        return self._like(X, unique.per_row(memberships(unique.values, self._centres(unique.values), self.m).T))

    def validity(self, X: Any, sample_weight: Any = None) -> dict[str, float]:
        """`J`, `Vpc`, `Vpe` and `xie_beni` of the fitted centres on X."""
        rows = self._rows(X, as_fitted=True)
        unique = unique_rows(rows, _checked_weights(sample_weight, rows))
        figures = validity(unique.values, unique.weights, self._centres(rows), self.m)
        return {name: float(value) for name, value in figures.items()}

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """−J, so that higher is better."""
        return -self.validity(X, sample_weight)["J"]

    def state_dict(self) -> dict[str, Any]:
        return {"centres": as_tensor(self.cluster_centers_)} if hasattr(self, "cluster_centers_") else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self.cluster_centers_, self.n_features_in_ = state["centres"].numpy(), state["centres"].shape[1]

    def _labels(self, X: Any, unique: UniqueRows) -> Any:
        """Tensors get int64, which indexes; arrays get int32, as from scikit-learn's k-means."""
        labels = nearest_centres(unique.values, self._centres(unique.values))
        return self._like(X, unique.per_row(labels if isinstance(X, Tensor) else labels.int()))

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
    weights = as_tensor(sample_weight, rows.device).to(widest_float(rows.device))
    if weights.shape != rows.shape[:1] or not (weights.min() >= 0 and 0 < weights.sum() < torch.inf):
        raise CytolabError(f"sample_weight is unusable; give {len(rows)} finite weights, none negative and not all 0")
    return weights
