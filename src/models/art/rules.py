"""Fuzzy ART (Carpenter, Grossberg and Rosen 1991), with the classic rule or the improved one of Nông and Nguyễn.

For B sets at once, samples are 2d×B×1 and weights 2d×B×K, both complement-coded.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property, reduce

import torch
from torch import Tensor

from ...defaults import defaults
from ..checks import require, require_count

ART = defaults("model/fuzzy_art_improved") | defaults("model/fuzzy_art")
SPARE = math.inf  # every weight of a category that has learnt nothing yet
SPARES = 4  # how many of those each set has at the start of a window, at least


@dataclass(frozen=True, kw_only=True)
class Rules:
    """`beta` is the classic rule's learning rate, and `delta` the improved rule's."""

    rho: float = ART["rho"]
    alpha: float = ART["alpha"]
    beta: float = ART["beta"]
    delta: float = ART["delta"]
    rule: str = ART["rule"]
    max_categories: int = ART["max_categories"]

    def __post_init__(self) -> None:
        for name in ("rho", "beta", "delta"):
            require(0 <= getattr(self, name) <= 1, name, getattr(self, name), "a number from 0 to 1")
        require(0 < self.alpha < math.inf, "alpha", self.alpha, "a small number above 0")
        require(self.rule in ("classic", "improved"), "rule", self.rule, "classic or improved")
        require_count("max_categories", self.max_categories)


class Network:
    """Learns from one sample of each set at a time, never waits for the device, and remembers every step."""

    def __init__(self, rules: Rules, weights: Tensor) -> None:
        self.rules, self.start, self.weights = rules, weights, weights.clone()
        self.failing = _most_failing(rules.rho, len(weights) // 2, weights.dtype)
        # As tensors, since a plain number is converted anew in every call.
        self.alpha = weights.new_full((), visible_alpha(rules.alpha, weights.dtype))
        self.beta, self.kept = weights.new_full((), rules.beta), weights.new_full((), 1 - rules.beta)
        self.divisors = self.alpha + sizes(weights)
        self.slots = torch.arange(weights.shape[2], device=weights.device).expand_as(self.divisors)
        self.winners: list[Tensor] = []
        self.learnt: list[Tensor] = []

    def choices(self, samples: Tensor, weights: Tensor, divisors: Tensor) -> Tensor:
        """|I ∧ w| / (α + |w|), but negative where the vigilance test fails. A spare category's 0 comes between."""
        return torch.threshold_(sizes(torch.minimum(samples, weights)), self.failing, -1).div_(divisors)

    def present(self, sample: Tensor) -> Tensor:
        """Gives the winner's new weights."""
        winner = self.choices(sample, self.weights, self.divisors).max(1, keepdim=True).indices
        index = winner.expand_as(sample)
        weight = self._moved(self.weights.gather(2, index), sample)
        self.weights.scatter_(2, index, weight)
        self.divisors.scatter_(1, winner, sizes(weight) + self.alpha)
        self.winners.append(winner)
        self.learnt.append(weight)
        return weight

    def _moved(self, weight: Tensor, sample: Tensor) -> Tensor:
        if self.rules.rule == "improved":
            point, target = weight.where(weight < SPARE, sample).chunk(2)[0], sample.chunk(2)[0]
            return complemented(point + improved_step(target - point, self.rules.delta))
        if self.rules.beta == 1:
            return torch.minimum(sample, weight)
        # The clamp leaves a weight that is not above the sample as it is, and gives a spare one the sample's value.
        return (self.kept * weight).nan_to_num_(posinf=0).add_(self.beta * sample).clamp_(sample, weight)

    @cached_property
    def history(self) -> tuple[Tensor, Tensor]:
        """Versions of the weights, the K at the start and then one for each step: whose they are, and their values."""
        winners, learnt = torch.stack(self.winners)[..., 0].T, torch.stack(self.learnt)[..., 0].permute(1, 2, 0)
        return torch.cat([self.slots, winners], 1), torch.cat([self.start, learnt], 2)

    def weights_after(self, steps: Tensor) -> Tensor:
        owners, versions = self.history
        places = torch.arange(owners.shape[1], device=owners.device)
        latest = self.slots.scatter_reduce(1, owners, places * (places < self.slots.shape[1] + steps[:, None]), "amax")
        return pick(versions, latest)


def improved_step(gaps: Tensor, delta: float) -> Tensor:
    """From I − w before complement coding, which mirrors each gap: so MDI = MDD, and a category stays a point."""
    return gaps.sign().mul_(torch.threshold_(gaps.abs(), 0, 1).amin(0).mul_(delta))


def visible_alpha(alpha: float, dtype: torch.dtype) -> float:
    """A smaller α would be lost in rounding, and with it the preference for the smallest box."""
    return max(alpha, 2**12 * torch.finfo(dtype).eps)


def complemented(samples: Tensor) -> Tensor:
    return torch.cat([samples, 1 - samples])


def sizes(weights: Tensor) -> Tensor:
    """|w|, summed in the order of the features: 8-bit pixels often tie exactly, and then rounding picks the winner."""
    if weights.numel() < 1024 * weights.shape[0]:  # then the calls cost more than the sums
        return weights.cumsum(0)[-1]
    first, second, *others = weights.unbind()
    return reduce(Tensor.add_, others, first + second)


def scaled(values: Tensor, dtype: torch.dtype) -> Tensor:
    # CUDA would multiply by the reciprocal of a plain number, which rounds differently.
    return values / values.new_full((), 255, dtype=dtype) if values.dtype == torch.uint8 else values.to(dtype)


def pick(values: Tensor, places: Tensor) -> Tensor:
    """Of each feature's B×n values, those at B×k places."""
    return values.gather(2, places.expand(len(values), -1, -1))


def first_places(flags: Tensor, most: int) -> Tensor:
    """Where each of B sets has its first `most` flags; beyond its last, n."""
    counts = flags.cumsum(1)
    wanted = torch.arange(min(most, int(counts[:, -1].max())), device=flags.device)
    return torch.searchsorted(counts, wanted.repeat(len(flags), 1), right=True)


@cache
def _most_failing(rho: float, features: int, dtype: torch.dtype) -> float:
    """The largest overlap for which overlap / d < ρ, rounding included."""
    overlap = torch.tensor(rho * features * (1 + 4 * torch.finfo(dtype).eps) if rho else -0.5, dtype=dtype)
    while overlap / features >= rho:
        overlap = overlap.nextafter(overlap - 1)
    return overlap.item()
