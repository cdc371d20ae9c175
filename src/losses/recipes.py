"""Each loss of conf/model/loss/, built for a data set's classes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..data.classes import Classes
from ..errors import CytolabError
from . import ClassDistanceWeightedLoss, ExpectedCostLoss, FocalLoss, WeightedCrossEntropy, weight_matrix

Loss = str | Mapping[str, Any] | nn.Module
"""A name, a name with settings as in {"name": "weighted", "a": 1.2}, or a module of logits and class numbers."""

_RECIPES: dict[str, Callable[..., nn.Module]] = {
    "plain": lambda classes: nn.CrossEntropyLoss(),
    "weighted": lambda classes, **own: WeightedCrossEntropy(
        weight_matrix(classes.severity, distances=classes.require_distances(), **own)
    ),
    "class_distance": lambda classes, **own: ClassDistanceWeightedLoss(_distances(classes), **own),
    "expected_cost": lambda classes, **own: ExpectedCostLoss(_distances(classes), **own),
    "focal": lambda classes, **own: FocalLoss(**own),
}


def build_loss(loss: Loss, classes: Classes) -> nn.Module:
    if isinstance(loss, nn.Module):
        return loss
    settings = {"name": loss} if isinstance(loss, str) else dict(loss)
    if (name := settings.pop("name", None)) not in _RECIPES:
        raise CytolabError(f"there is no loss called {name}; choose one of {', '.join(_RECIPES)}")
    return _RECIPES[name](classes, **settings)


def _distances(classes: Classes) -> torch.Tensor:
    return torch.tensor(classes.require_distances())
