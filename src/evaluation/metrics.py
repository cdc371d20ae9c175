"""Every figure of a table of predictions, for many weightings of its cells at once.

Weights of one give the figures themselves; a bootstrap's counts give their spread. NaN means "not defined".
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ..data.classes import Classes

CALIBRATION_BINS = 10
EQUAL_SPECIFICITY = 0.9

Key = str | tuple[str, str]
"""A figure's name, or (name, class) for a class's own."""


@dataclass(frozen=True)
class Share:
    """A figure that is a share of some cells: which cells count, and which of them are hits."""

    hits: np.ndarray
    among: np.ndarray


class Scorer:
    def __init__(self, predictions: pd.DataFrame, classes: Classes) -> None:
        self.classes = classes
        self.truth, self.calls = classes.numbers(predictions["label"]), classes.numbers(predictions["predicted"])
        self.probabilities = predictions[classes.probability_columns].to_numpy(float)
        self.scored = self.calls >= 0
        self.abnormal = ~np.array(classes.is_normal)[self.truth]
        self.shares = self._shares(predictions["flagged"].to_numpy(bool) if classes.screens else None)
        self.rankings = [Ranking(np.nan_to_num(p), self.truth == k) for k, p in enumerate(self.probabilities.T)]
        self.screening = Ranking(classes.suspicion(self.probabilities), self.abnormal) if classes.screens else None

    def confusion(self, weights: np.ndarray) -> np.ndarray:
        """weightings × true × called; the last column holds the cells that could not be scored."""
        k = len(self.classes.names)
        return _sum_by(weights, self.truth * (k + 1) + self.calls % (k + 1), k * (k + 1)).reshape(-1, k, k + 1)

    def figures(self, weights: np.ndarray) -> dict[Key, np.ndarray]:
        with np.errstate(invalid="ignore", divide="ignore"):
            hits = weights @ np.column_stack([share.hits & share.among for share in self.shares.values()])
            among = weights @ np.column_stack([share.among for share in self.shares.values()])
            figures: dict[Key, np.ndarray] = dict(zip(self.shares, (hits / among).T, strict=True))
            confusion = self.confusion(weights)
            right, true = np.einsum("bkk->bk", confusion[..., :-1]), confusion.sum(2)
            present = true > 0
            figures["balanced_accuracy"] = _mean_over(right / true, present)
            figures["macro_f1"] = _mean_over(2 * right / (true + confusion[..., :-1].sum(1)), present)
            figures["quadratic_kappa"] = self._kappa(confusion[..., :-1])
            figures["macro_auroc"] = _mean_over(np.column_stack([r.area(weights) for r in self.rankings]), present)
            figures["auroc"] = self.screening.area(weights) if self.screening else figures["macro_auroc"]
            if self.screening:
                figures["missed_at_90_specificity"] = self.screening.missed_at(weights, EQUAL_SPECIFICITY)
            cells, sureness, rightness = self.reliability(weights)
            figures["calibration_error"] = np.abs(sureness - rightness).sum(1) / cells.sum(1)
        return figures

    def reliability(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each bin of the top probability: its cells, their summed probability, and how many were right."""
        probabilities = np.nan_to_num(self.probabilities)
        top, right = probabilities.max(1), probabilities.argmax(1) == self.truth
        bins = np.minimum(top * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        cells, sureness, rightness = (
            _sum_by(weights, bins, CALIBRATION_BINS, v * self.scored) for v in (1.0, top, right)
        )
        return cells, sureness, rightness

    def _shares(self, flagged: np.ndarray | None) -> dict[Key, Share]:
        everyone, right = np.ones(len(self.truth), bool), self.truth == self.calls
        called_normal = np.array(self.classes.is_normal)[self.calls] & self.scored
        shares: dict[Key, Share] = {"accuracy": Share(right, everyone)}
        if flagged is not None:
            shares |= {
                "sensitivity": Share(flagged, self.abnormal),
                "specificity": Share(~flagged, ~self.abnormal),
                "top_class_sensitivity": Share(~called_normal, self.abnormal),
                "top_class_specificity": Share(called_normal, ~self.abnormal),
                "paper_false_negative_rate": Share(called_normal & self.abnormal, everyone),
            }
        for k, name in enumerate(self.classes.names):
            own = self.truth == k
            shares |= {("precision", name): Share(right, self.calls == k), ("recall", name): Share(right, own)}
            if flagged is not None and name not in self.classes.normal:
                shares["miss_rate", name] = Share(~flagged, own)
                shares["paper_false_negative_rate", name] = Share(called_normal & own, everyone & own.any())
        return shares

    def _kappa(self, confusion: np.ndarray) -> np.ndarray:
        """Disagreement is the squared difference of severity, so it needs an order, unless there are two classes."""
        levels = self.classes.severity or ([0, 1] if len(self.classes.names) == 2 else None)
        if levels is None:
            return np.full(len(confusion), np.nan)
        cost = np.subtract.outer(levels, levels) ** 2
        by_chance = np.einsum("bi,bj,ij->b", confusion.sum(2), confusion.sum(1), cost) / confusion.sum((1, 2))
        return 1 - (confusion * cost).sum((1, 2)) / by_chance


class Ranking:
    """Cells in falling order of a score, for the ROC curve."""

    def __init__(self, scores: np.ndarray, positive: np.ndarray) -> None:
        levels, self.level = np.unique(-scores, return_inverse=True)
        self.levels, self.positive = len(levels), positive

    def curve(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates, from (0, 0)."""
        false, true = (
            _sum_by(weights, self.level + 1, self.levels + 1, side).cumsum(1)
            for side in (~self.positive, self.positive)
        )
        return false / false[:, -1:], true / true[:, -1:]

    def area(self, weights: np.ndarray) -> np.ndarray:
        false, true = self.curve(weights)
        return np.trapezoid(true, false, axis=1)

    def missed_at(self, weights: np.ndarray, specificity: float) -> np.ndarray:
        false, true = self.curve(weights)
        return 1 - (true * (false <= 1 - specificity + 1e-12)).max(1) + 0 * false[:, -1]  # NaN with no normal cell


def _sum_by(weights: np.ndarray, bins: np.ndarray, count: int, values: np.ndarray | float = 1.0) -> np.ndarray:
    cells = len(bins)
    return weights @ csr_array((np.ones(cells) * values, bins, np.arange(cells + 1)), shape=(cells, count))


def _mean_over(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """A class that is absent has no figure, and so no place in the mean."""
    return np.where(present, values, 0).sum(1) / present.sum(1)
