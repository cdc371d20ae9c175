"""Xie and Xia's cross-entropy, in which a mistake weighs a·n² for n steps of severity."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..defaults import defaults
from ..errors import CytolabError

_WEIGHTED = defaults("model/loss/weighted")


def severity_distances(severity: Sequence[float]) -> Tensor:
    levels = torch.tensor(severity, dtype=torch.float32)
    return (levels[:, None] - levels).abs()


def weight_matrix(
    severity: Sequence[float] | None = None,
    a: float = _WEIGHTED["a"],
    under_call: float = _WEIGHTED["under_call"],
    distances: Sequence[Sequence[float]] | None = None,
) -> Tensor:
    """W[true, predicted] = a·n², times `under_call` where the prediction is the milder, and 1 where n is 0.

    `severity` has each class's level. Classes with no single scale give `distances` instead.
    """
    if a <= 0 or under_call <= 0:
        raise CytolabError(f"a ({a}) and under_call ({under_call}) must be above 0; correct them")
    if severity is None and under_call != 1:
        raise CytolabError("an under-call needs an order of severity; set data.severity, or leave under_call at 1")
    if distances is not None:
        steps = torch.tensor(distances, dtype=torch.float32)
    elif severity is not None:
        steps = severity_distances(severity)
    else:
        raise CytolabError("the a·n² matrix needs the classes' severity or their distances; give one")
    weights = a * steps**2
    if severity is not None:
        levels = torch.tensor(severity)
        weights = torch.where(levels[:, None] > levels, weights * under_call, weights)
    return torch.where(steps == 0, 1.0, weights)


class WeightedCrossEntropy(nn.Module):
    """−log(w_ii·t_i / Σ_k w_ik·t_k), for true class i and softmax output t."""

    log_weights: Tensor

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("log_weights", weights.log())

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits + self.log_weights[target], target)
