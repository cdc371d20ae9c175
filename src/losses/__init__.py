"""The a·n² weighted cross-entropy and its relatives. Each takes logits and class numbers, and gives a mean."""

from .relatives import ClassDistanceWeightedLoss, ExpectedCostLoss, FocalLoss
from .weighted import WeightedCrossEntropy, severity_distances, weight_matrix

__all__ = [
    "ClassDistanceWeightedLoss",
    "ExpectedCostLoss",
    "FocalLoss",
    "WeightedCrossEntropy",
    "severity_distances",
    "weight_matrix",
]
