"""k nearest neighbours, the RBF support vector machine and least squares, fitted by scikit-learn."""

import itertools
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC
from torch import Tensor, nn

from ...defaults import defaults
from ..checks import require, require_count, require_number
from ..tabular.learner import SCORE_TO_LOGIT, Learner, TrainingRows, clearly_better
from ..tabular.learning_rule import Rows
from .networks import LinearNetwork, NeighboursNetwork, SVMNetwork

_KNN, _SVM, _SQUARES = (defaults(f"model/{name}") for name in ("knn", "svm", "least_squares"))
_SEARCH_ROWS = 3000


def _sample(rows: Rows, most: int, seed: int) -> Rows:
    """At most about `most` rows. Small classes stay whole, as they would otherwise vanish."""
    labels = rows[1].numpy()
    if len(labels) <= most:
        return rows
    random = np.random.default_rng(seed)
    kept = [
        random.permutation(np.flatnonzero(labels == label))[: max(10, count * most // len(labels))]
        for label, count in enumerate(np.bincount(labels))
    ]
    chosen = np.sort(np.concatenate(kept))
    return rows[0][chosen], rows[1][chosen]


def _search_parts(train: Rows, validation: Rows | None, seed: int) -> tuple[Rows, Rows]:
    """Rows to fit, and rows to choose settings by: the validation part, or else every fifth row of each class."""
    if validation is None:
        held = torch.zeros(len(train[1]), dtype=torch.bool)
        for label in train[1].unique():
            held[(train[1] == label).nonzero()[1::5, 0]] = True
        validation = (train[0][held], train[1][held]) if held.any() else train
        train = train[0][~held], train[1][~held]
    return train, _sample(validation, _SEARCH_ROWS, seed)


def _best(hits: dict[tuple, np.ndarray]) -> tuple:
    """The first setting, unless another is clearly better: on a hundred rows, the top score is mostly luck."""
    usual, best = next(iter(hits)), max(hits, key=lambda setting: hits[setting].sum())
    return best if clearly_better(hits[best], hits[usual]) else usual


@dataclass(frozen=True)
class KNNLearner(Learner[NeighboursNetwork]):
    """conf/model/knn.yaml describes the settings."""

    k: int | None = None
    metric: str | None = None
    compress: bool = _KNN["compress"]

    def __post_init__(self) -> None:
        require(self.metric in (None, "euclidean", "cosine"), "metric", self.metric, "euclidean, cosine or null")
        if self.k is not None:
            require_count("k", self.k)

    def solve(self, data: TrainingRows) -> NeighboursNetwork:
        scaler, train, validation = data.scaled(compress=self.compress)
        require((self.k or 1) <= len(train[1]), "k", self.k, f"at most the {len(train[1])} training rows")
        k, metric = self.k, self.metric
        if k is None or metric is None:
            chosen, metric = self._search(*_search_parts(train, validation, data.seed))
            k = k or chosen
        stored = self._placed(train[0], metric)
        network = NeighboursNetwork(data.input_names, data.classes, stored, train[1], k, metric == "cosine")
        network.scaler = scaler
        return network

    def _search(self, train: Rows, held: Rows) -> tuple:
        rows, inputs = train[0].shape
        counts = [self.k] if self.k else [min(15, round(rows**0.5)), 1, 3, 5, 9, 15, 25, 51]
        counts = [min(k, rows) for k in counts]
        # Among the hundreds of columns of an embedding, direction says more than length.
        metrics = [self.metric] if self.metric else ["euclidean", "cosine"][:: -1 if inputs > 100 else 1]
        hits: dict[tuple, np.ndarray] = {}
        for metric in metrics:
            index = NearestNeighbors(n_neighbors=max(counts), algorithm="brute").fit(self._placed(train[0], metric))
            distances, places = index.kneighbors(self._placed(held[0], metric))
            ballots = np.eye(int(train[1].max()) + 1)[train[1].numpy()[places]]
            votes = (ballots / distances.clip(1e-12)[:, :, None]).cumsum(1)
            hits |= {(k, metric): votes[:, k - 1].argmax(1) == held[1].numpy() for k in counts}
        return _best(hits)

    @staticmethod
    def _placed(rows: Tensor, metric: str) -> Tensor:
        return nn.functional.normalize(rows) if metric == "cosine" else rows


@dataclass(frozen=True)
class SVMLearner(Learner[SVMNetwork]):
    """conf/model/svm.yaml describes the settings."""

    C: float | None = None
    gamma: float | None = None
    max_rows: int = _SVM["max_rows"]
    compress: bool = _SVM["compress"]

    def __post_init__(self) -> None:
        require_number("C", self.C, optional=True)
        require_number("gamma", self.gamma, optional=True)
        require_count("max_rows", self.max_rows)

    def solve(self, data: TrainingRows) -> SVMNetwork:
        scaler, train, validation = data.scaled(compress=self.compress)
        rows, labels = _sample(train, self.max_rows, data.seed)
        if len(rows) < len(train[0]):
            warnings.warn(
                f"The SVM learns from {len(rows):,} of the {len(train[0]):,} training rows, as its memory grows with "
                "their square; raise model.max_rows to use more.",
                stacklevel=2,
            )
        C, gamma = self.C, self.gamma
        if C is None or gamma is None:
            fitted, held = _search_parts(train, validation, data.seed)
            C, gamma = self._search(_sample(fitted, _SEARCH_ROWS, data.seed), held, int(scaler.gain.count_nonzero()))
        machine = SVC(C=C, kernel="precomputed").fit(self._kernel(rows, rows, gamma), labels)
        weights, constants = self._by_pair(machine, len(data.classes))
        network = SVMNetwork(data.input_names, data.classes, rows[machine.support_], weights, constants, gamma)
        network.scaler = scaler
        return network

    def _search(self, train: Rows, held: Rows, inputs: int) -> tuple:
        hits = {}
        for gamma in [self.gamma] if self.gamma else [share / inputs for share in (0.25, 0.06, 1, 4)]:
            kernel, held_kernel = self._kernel(train[0], train[0], gamma), self._kernel(held[0], train[0], gamma)
            for C in [self.C] if self.C else [10.0, 1.0, 100.0]:
                machine = SVC(C=C, kernel="precomputed").fit(kernel, train[1])
                hits[C, gamma] = machine.predict(held_kernel) == held[1].numpy()
        return _best(hits)

    @staticmethod
    def _kernel(rows: Tensor, others: Tensor, gamma: float) -> np.ndarray:
        """One matrix product; libsvm's own loop is many times slower on embeddings."""
        return rbf_kernel(rows.double().numpy(), others.double().numpy(), gamma=gamma)

    @staticmethod
    def _by_pair(machine: SVC, classes: int) -> tuple[Tensor, Tensor]:
        """libsvm's packed coefficients as a column for each pair. A class with no rows loses all its duels."""
        present = machine.classes_.tolist()
        sign = -1 if len(present) == 2 else 1  # scikit-learn turns the binary case round
        owner = np.repeat(present, machine.n_support_)
        intercepts = iter(machine.intercept_)
        pairs = list(itertools.combinations(range(classes), 2))
        weights, constants = np.zeros((len(owner), len(pairs))), np.zeros(len(pairs))
        for at, (first, second) in enumerate(pairs):
            if first in present and second in present:
                weights[owner == first, at] = sign * machine.dual_coef_[present.index(second) - 1, owner == first]
                weights[owner == second, at] = sign * machine.dual_coef_[present.index(first), owner == second]
                constants[at] = sign * next(intercepts)
            else:
                constants[at] = 10 if first in present else -10
        return torch.from_numpy(weights).float(), torch.from_numpy(constants).float()


@dataclass(frozen=True)
class LeastSquaresLearner(Learner[LinearNetwork]):
    """conf/model/least_squares.yaml describes the settings."""

    ridge: float | None = None
    compress: bool = _SQUARES["compress"]

    def __post_init__(self) -> None:
        require_number("ridge", self.ridge, zero=True, optional=True)

    def solve(self, data: TrainingRows) -> LinearNetwork:
        scaler, train, validation = data.scaled(compress=self.compress)
        ridge = self._search(*_search_parts(train, validation, data.seed)) if self.ridge is None else self.ridge
        model = self._fitted(train, ridge)
        # scikit-learn's targets are ±1, and with two classes it keeps the second's score alone.
        scores = np.column_stack([np.atleast_2d(model.coef_), model.intercept_]) * SCORE_TO_LOGIT / 2
        table = torch.zeros(len(data.classes), scores.shape[1])
        table[:, -1] = -20  # for a class with no rows
        table[model.classes_] = torch.from_numpy(np.vstack([-scores, scores]) if len(scores) == 1 else scores).float()
        network = LinearNetwork(data.input_names, data.classes, table[:, :-1].clone(), table[:, -1].clone())
        network.scaler = scaler
        return network

    def _search(self, train: Rows, held: Rows) -> float:
        rows, inputs = train[0].shape
        usual = 0.0 if rows >= 20 * inputs else float(inputs)
        sample = _sample(train, max(20_000, 20 * inputs), 0)
        ridges = [usual, *(inputs * share for share in (0.01, 0.1, 1.0, 10.0))]
        return _best(
            {(r,): self._fitted(sample, r).predict(held[0]) == held[1].numpy() for r in dict.fromkeys(ridges)}
        )[0]

    @staticmethod
    def _fitted(train: Rows, ridge: float) -> RidgeClassifier:
        # The floor changes no answer that plain least squares has, and gives one where columns are constant or copies.
        model = RidgeClassifier(max(ridge, 1e-9 * len(train[1])), copy_X=False)
        return model.fit(train[0].double().numpy(), train[1].numpy())
