"""95% confidence intervals from resampling whole groups."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.special import betaincinv, expit, logit, ndtri, stdtrit

from .metrics import Key, Scorer, Share

_TAIL = 0.025
Interval = tuple[float, float]
UNDEFINED = (np.nan, np.nan)
_WEIGHTS_AT_ONCE = 2**21


class Bootstrap:
    """The same resamples for every model that is scored on the same cells, which makes differences paired."""

    def __init__(self, groups: Iterable[str]) -> None:
        self.group, names = pd.factorize(pd.Index(groups), sort=True)
        self.groups = len(names)
        self.resamples = int(np.clip(5e6 / len(self.group), 200, 1000))

    def figures(self, scorer: Scorer) -> dict[Key, np.ndarray]:
        """Each figure on the cells as they are, followed by its value in each resample."""
        parts = [scorer.figures(weights) for weights in self._weightings()]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def means(self, values: np.ndarray) -> np.ndarray:
        """Likewise, of a number for each cell."""
        return np.concatenate([weights @ values / weights.sum(1) for weights in self._weightings()])

    def _weightings(self) -> Iterator[np.ndarray]:
        random = np.random.default_rng(0)
        yield np.ones((1, len(self.group)))
        step = max(1, _WEIGHTS_AT_ONCE // len(self.group))
        for start in range(0, self.resamples, step):
            draws = random.integers(self.groups, size=(min(step, self.resamples - start), self.groups))
            counts = np.array([np.bincount(draw, minlength=self.groups) for draw in draws], float)
            yield counts[:, self.group]

    def interval(self, values: np.ndarray, signed: bool = True) -> Interval:
        """The wider, at each end, of the percentiles and of Student's interval: few groups make percentiles narrow.

        For a figure between 0 and 1, Student's is taken on the logit scale, as such figures are skewed near the ends.
        """
        value, resampled = values[0], values[1:][np.isfinite(values[1:])]
        if self.groups < 2 or np.isnan(value) or not len(resampled):
            return UNDEFINED
        if not signed and np.ptp(resampled) < 1e-12:  # a perfect score on these cells is no certainty
            return UNDEFINED
        ends = np.array([-1, 1]) * _t_quantile(self.groups) * resampled.std() * np.sqrt(self.groups / (self.groups - 1))
        ends = expit(logit(value) + ends / (value * (1 - value))) if not signed and 0 < value < 1 else value + ends
        low, high = np.quantile(resampled, [_TAIL, 1 - _TAIL])
        return float(max(-1 if signed else 0, min(low, ends[0]))), float(min(1, max(high, ends[1])))

    def share_interval(self, values: np.ndarray, share: Share) -> Interval:
        """Clopper and Pearson's interval, for as many independent cells as would give the resamples' spread.

        Percentiles would claim certainty where no cell was missed, which is where it matters most.
        """
        groups = len(np.unique(self.group[share.among]))
        if groups < 2:
            return UNDEFINED
        p, variance = values[0], np.nanvar(values[1:]) * groups / (groups - 1)
        cells = groups
        if variance > 1e-15:
            cells = min(p * (1 - p) / variance, share.among.sum()) * (ndtri(1 - _TAIL) / _t_quantile(groups)) ** 2
        hits, others = p * cells, (1 - p) * cells
        low = betaincinv(hits, others + 1, _TAIL) if p > 0 else 0
        return float(low), float(betaincinv(hits + 1, others, 1 - _TAIL) if p < 1 else 1)

    def intervals(self, scorer: Scorer, figures: dict[Key, np.ndarray]) -> dict[Key, Interval]:
        return {
            key: self.share_interval(values, scorer.shares[key])
            if key in scorer.shares
            else self.interval(values, signed=key == "quadratic_kappa")
            for key, values in figures.items()
        }


def _t_quantile(groups: int) -> float:
    return float(stdtrit(groups - 1, 1 - _TAIL))
