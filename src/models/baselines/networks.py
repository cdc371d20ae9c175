"""The classical baselines once fitted: tensors, and the few lines of torch that predict from them."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from ..tabular.scaling import ScaledNetwork

_BLOCK_ROWS = 2**14
_MARGIN_TO_LOGIT = 1.5


def _squared_distances(rows: Tensor, stored: Tensor) -> Tensor:
    return (rows.square().sum(1, keepdim=True) - 2 * rows @ stored.T + stored.square().sum(1)).clamp(min=0)


class LinearNetwork(ScaledNetwork):
    weights: Tensor
    constants: Tensor

    def __init__(self, input_names: list[str], classes: list[Any], weights: Tensor, constants: Tensor) -> None:
        super().__init__(input_names, classes, weights=weights, constants=constants)
        self.hold(weights=weights, constants=constants)

    def of_scaled(self, scaled: Tensor) -> Tensor:
        return scaled @ self.weights.T + self.constants


class NeighboursNetwork(ScaledNetwork):
    """The k nearest `stored` rows vote, each by the inverse of its distance. With `cosine`, rows have unit length."""

    stored: Tensor
    labels: Tensor

    def __init__(
        self, input_names: list[str], classes: list[Any], stored: Tensor, labels: Tensor, k: int, cosine: bool
    ) -> None:
        super().__init__(input_names, classes, stored=stored, labels=labels, k=k, cosine=cosine)
        self.hold(stored=stored, labels=labels)
        self.k, self.cosine = k, cosine

    def of_scaled(self, scaled: Tensor) -> Tensor:
        rows = nn.functional.normalize(scaled) if self.cosine else scaled
        distances, places = [], []
        for start in range(0, len(self.stored), _BLOCK_ROWS):
            block = self.stored[start : start + _BLOCK_ROWS]
            near = _squared_distances(rows, block).topk(min(self.k, len(block)), largest=False)
            distances.append(near.values)
            places.append(near.indices + start)
        nearest = torch.cat(places, 1).gather(1, torch.cat(distances, 1).topk(self.k, largest=False).indices)
        # Measured again directly: the expanded square is too coarse near 0, where the weight is greatest.
        weights = 1 / (self.stored[nearest] - rows[:, None]).square().sum(2).sqrt().clamp(min=1e-12)
        ballots = self.labels[nearest][:, :, None] == torch.arange(len(self.classes), device=rows.device)
        shares = (weights[:, :, None] * ballots).sum(1) / weights.sum(1, keepdim=True)
        # Half a vote is shared among all classes, so that none is impossible.
        return (shares + 0.5 / (self.k * len(self.classes))).log()


class SVMNetwork(ScaledNetwork):
    """An RBF machine for each pair of classes (i, j), i < j, whose margin is positive for i.

    A class's logit follows its worst margin against the others, so a class that wins all its duels is the one chosen.
    """

    vectors: Tensor
    weights: Tensor
    constants: Tensor
    duels: Tensor
    sides: Tensor

    def __init__(
        self,
        input_names: list[str],
        classes: list[Any],
        vectors: Tensor,
        weights: Tensor,
        constants: Tensor,
        gamma: float,
    ) -> None:
        super().__init__(input_names, classes, vectors=vectors, weights=weights, constants=constants, gamma=gamma)
        pairs = list(itertools.combinations(range(len(classes)), 2))
        duels = [[at for at, pair in enumerate(pairs) if one in pair] for one in range(len(classes))]
        sides = [[1.0 if pairs[at][0] == one else -1.0 for at in places] for one, places in enumerate(duels)]
        self.hold(vectors=vectors, weights=weights, constants=constants)
        self.hold(duels=torch.tensor(duels), sides=torch.tensor(sides))
        self.gamma = gamma

    def margins(self, scaled: Tensor) -> Tensor:
        return (-self.gamma * _squared_distances(scaled, self.vectors)).exp() @ self.weights + self.constants

    def of_scaled(self, scaled: Tensor) -> Tensor:
        return _MARGIN_TO_LOGIT * (self.margins(scaled)[:, self.duels] * self.sides).amin(2)
