"""95% confidence intervals from resampling whole groups."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from .metrics import Key, Scorer, Share

LEVEL = 0.95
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
        random = np.random.default_rng(0)
        parts = [scorer.figures(np.ones((1, len(self.group))))]
        step = max(1, _WEIGHTS_AT_ONCE // len(self.group))
        for start in range(0, self.resamples, step):
            draws = random.integers(self.groups, size=(min(step, self.resamples - start), self.groups))
            counts = np.array([np.bincount(draw, minlength=self.groups) for draw in draws], float)
            parts.append(scorer.figures(counts[:, self.group]))
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def interval(self, values: np.ndarray, lowest: float = -1.0) -> Interval:
        """The wider, at each end, of the percentiles and of Student's interval: few groups make percentiles narrow."""
        resampled = values[1:][np.isfinite(values[1:])]
        if self.groups < 2 or np.isnan(values[0]) or not len(resampled):
            return UNDEFINED
        half = _t_quantile(self.groups) * resampled.std() * np.sqrt(self.groups / (self.groups - 1))
        low, high = np.quantile(resampled, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return float(max(lowest, min(low, values[0] - half))), float(min(1, max(high, values[0] + half)))

    def share_interval(self, values: np.ndarray, share: Share) -> Interval:
        """Wilson's interval, for as many independent cells as would give the resamples' spread.

        Percentiles would claim certainty where no cell was missed, which is where it matters most.
        """
        groups = len(np.unique(self.group[share.among]))
        if groups < 2:
            return UNDEFINED
        p, variance = values[0], np.nanvar(values[1:]) * groups / (groups - 1)
        cells = min(p * (1 - p) / variance, share.among.sum()) if variance > 1e-15 else groups
        pull = _t_quantile(groups) ** 2 / cells
        centre, half = (p + pull / 2) / (1 + pull), np.sqrt(pull * p * (1 - p) + pull**2 / 4) / (1 + pull)
        return float(np.clip(centre - half, 0, p)), float(np.clip(centre + half, p, 1))

    def intervals(self, scorer: Scorer, figures: dict[Key, np.ndarray]) -> dict[Key, Interval]:
        return {
            key: self.share_interval(values, scorer.shares[key])
            if key in scorer.shares
            else self.interval(values, -1 if key == "quadratic_kappa" else 0)
            for key, values in figures.items()
        }


def _t_quantile(groups: int) -> float:
    return float(stdtrit(groups - 1, (1 + LEVEL) / 2))
