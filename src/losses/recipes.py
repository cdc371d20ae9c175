"""Each loss's settings, as conf/model/loss/ gives them: called with the classes, they build the loss."""

from collections.abc import Callable

import torch
from torch import nn

from ..data.classes import Classes
from . import ClassDistanceWeightedLoss, ExpectedCostLoss, FocalLoss, WeightedCrossEntropy, weight_matrix

LossRecipe = Callable[[Classes], nn.Module]


def plain() -> LossRecipe:
    return lambda classes: nn.CrossEntropyLoss()


def weighted(a: float, under_call: float) -> LossRecipe:
    return lambda classes: WeightedCrossEntropy(
        weight_matrix(classes.severity, a, under_call, classes.require_distances())
    )


def class_distance(power: float) -> LossRecipe:
    return lambda classes: ClassDistanceWeightedLoss(torch.tensor(classes.require_distances()), power)


def expected_cost(power: float, strength: float) -> LossRecipe:
    return lambda classes: ExpectedCostLoss(torch.tensor(classes.require_distances()), power, strength)


def focal(gamma: float) -> LossRecipe:
    return lambda classes: FocalLoss(gamma)
