"""Other losses for graded or unbalanced classes, to compare the a·n² loss with."""

import torch
from torch import Tensor, nn

from ..defaults import defaults

_DISTANCE, _COST, _FOCAL = (defaults(f"model/loss/{name}") for name in ("class_distance", "expected_cost", "focal"))


class ClassDistanceWeightedLoss(nn.Module):
    """−Σ_k n_ik^power · log(1 − t_k) (Polat et al., 2022). Two classes of one severity count as one step apart."""

    weights: Tensor

    def __init__(self, distances: Tensor, power: float = _DISTANCE["power"]) -> None:
        super().__init__()
        self.register_buffer("weights", _mistake_costs(distances, power))

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        # 1 − t_k as the share of the other classes, which stays finite when t_k rounds to 1.
        itself = torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)
        log_rest = logits[:, None].masked_fill(itself, -torch.inf).logsumexp(2) - logits.logsumexp(1, keepdim=True)
        return -(self.weights[target] * log_rest).sum(1).mean()


class ExpectedCostLoss(nn.Module):
    """Cross-entropy plus strength·Σ_k n_ik^power · t_k. The cost alone has no gradient at a confident mistake."""

    costs: Tensor

    def __init__(self, distances: Tensor, power: float = _COST["power"], strength: float = _COST["strength"]) -> None:
        super().__init__()
        self.register_buffer("costs", strength * _mistake_costs(distances, power))

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits, target) + (self.costs[target] * logits.softmax(1)).sum(1).mean()


class FocalLoss(nn.Module):
    """−(1 − t_i)^gamma · log t_i (Lin et al., 2017)."""

    def __init__(self, gamma: float = _FOCAL["gamma"]) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        surprise = nn.functional.cross_entropy(logits, target, reduction="none")
        return ((-torch.expm1(-surprise)).clamp(min=1e-12) ** self.gamma * surprise).mean()


def _mistake_costs(distances: Tensor, power: float) -> Tensor:
    return (torch.where(distances == 0, 1.0, distances) ** power).fill_diagonal_(0)
