"""What Fuzzy ART is: its choice, its vigilance test and its two learning rules, one sample at a time.

Samples and weights are complement-coded columns of float64. Sums run in the order of the features everywhere, because
8-bit pixels often tie exactly, and then rounding picks the winner.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import CytolabError
from ..checks import require, require_count


@dataclass(frozen=True)
class Rules:
    rho: float
    alpha: float
    beta: float
    delta: float
    rule: str
    max_categories: int

    def __post_init__(self) -> None:
        for name in ("rho", "beta", "delta"):
            require(0 <= getattr(self, name) <= 1, name, getattr(self, name), "a number from 0 to 1")
        require(0 < self.alpha < math.inf, "alpha", self.alpha, "a small number above 0")
        require(self.rule in ("classic", "improved"), "rule", self.rule, "classic or improved")
        require_count("max_categories", self.max_categories)


@dataclass(frozen=True)
class Samples:
    """n×d rows in their own type, and the range that stands for 0 to 1."""

    rows: Tensor
    low: float
    high: float

    def scaled(self, values: Tensor) -> Tensor:
        scaled = values.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
        if (self.low, self.high) != (0, 1):
            # CUDA would multiply by the reciprocal of a plain number, which rounds differently.
            scaled.sub_(self.low).div_(scaled.new_tensor(self.high - self.low))
        return scaled


def complemented(samples: Tensor) -> Tensor:
    return torch.cat([samples, 1 - samples])


def overlaps(samples: Tensor, weights: Tensor) -> Tensor:
    """K×n: |I ∧ w| of 2d×n samples with 2d×K×1 weights, or with 2d×K×n that differ for each sample."""
    if len(samples) > 8:
        return torch.minimum(samples[:, None], weights).cumsum_(0)[-1]
    return reduce(Tensor.add_, map(torch.minimum, samples, weights, strict=False))


def sizes(weights: Tensor) -> Tensor:
    return weights.cumsum(0)[-1] if len(weights) > 8 else reduce(Tensor.add, weights)


class Categories:
    """The weights. They live on the host whatever the device, since each change waits for the one before."""

    def __init__(self, rules: Rules, weights: np.ndarray) -> None:
        """`weights` is K×2d, and K may be 0."""
        self.rules, self.count, self.features = rules, len(weights), weights.shape[1] // 2
        self._reserve(weights.T)
        if rules.rule == "improved" and (weights[:, self.features :] != 1 - weights[:, : self.features]).any():
            raise CytolabError("the improved rule cannot carry on from what the classic rule learnt; call fit")

    @cached_property
    def least_overlap(self) -> float:
        """The first overlap for which overlap / d ≥ ρ, rounding included."""
        least = self.rules.rho * self.features * (1 - 1e-15)
        while least / self.features < self.rules.rho:
            least = math.nextafter(least, math.inf)
        return least

    @property
    def weights(self) -> np.ndarray:
        """2d×K, as a view."""
        return self._weights[:, : self.count]

    def replace(self, weights: np.ndarray) -> None:
        self.weights[:] = weights
        self._divisors[: self.count] = self.rules.alpha + weights.cumsum(0)[-1]

    def learn(self, sample: np.ndarray) -> int:
        """Presents one sample, and gives the category that learnt it."""
        overlap = np.add.reduce(np.minimum(self._weights, sample[:, None]))
        # The sign that a failed vigilance test gives puts a category behind all that pass.
        choice = np.copysign(overlap / self._divisors, overlap - self.least_overlap)
        winner = int(choice.argmax())
        if winner >= self.count or overlap[winner] < self.least_overlap:
            winner, weight = self._add(), sample
        else:
            weight = self._moved(self._weights[:, winner], sample)
        self._weights[:, winner] = weight
        self._divisors[winner] = self.rules.alpha + reduce(add, weight.tolist())
        return winner

    def _moved(self, weight: np.ndarray, sample: np.ndarray) -> Any:
        if self.rules.rule == "improved":
            # Complement coding mirrors each difference, so MDI = MDD, and a category stays a point.
            gaps = (sample - weight)[: self.features]
            step = self.rules.delta * np.abs(gaps).min(where=gaps != 0, initial=1)
            point = weight[: self.features] + step * np.sign(gaps)
            return np.concatenate([point, 1 - point])
        beta = self.rules.beta
        if beta == 1:
            return np.minimum(weight, sample)
        return np.where(sample < weight, beta * sample + (1 - beta) * weight, weight)

    def _add(self) -> int:
        if self.count >= self.rules.max_categories:
            raise CytolabError(
                f"Fuzzy ART needs over {self.rules.max_categories:,} categories, the limit; "
                f"lower rho from {self.rules.rho}, or raise max_categories"
            )
        if self.count == len(self._divisors):
            self._reserve(self.weights)
        self.count += 1
        return self.count - 1

    def _reserve(self, weights: np.ndarray) -> None:
        """Spare columns are 0, so they never beat a category."""
        self._weights = np.zeros((len(weights), self.count + 16))
        self._divisors = np.ones(self.count + 16)
        self.replace(weights)
