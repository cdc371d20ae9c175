"""Training the BP network: well, or exactly as its paper does."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ..tabular.learning_rule import LearningRule, Rows, usual_batch_size
from .network import BPNetwork

if TYPE_CHECKING:
    from .learner import BPLearner


class AveragedAdam(LearningRule):
    """Cross-entropy and AdamW on noisy inputs. A running mean of the weights is kept, which needs no schedule."""

    has_optimiser = True

    def __init__(self, network: BPNetwork, train: Rows, seed: int, settings: BPLearner) -> None:
        super().__init__(network, train, seed, settings.patience, max(settings.hidden, train[0].shape[1]))
        self.mean, self.settings = copy.deepcopy(self.layers).requires_grad_(False), settings
        self.batch_size = settings.batch_size or usual_batch_size(len(train[0]))

    @property
    def candidate(self) -> nn.Module:
        return self.mean

    def optimiser(self) -> torch.optim.Optimizer:
        # Adam moves every weight alike, so with many inputs a unit's sum would move too far.
        lr = self.settings.lr * min(1, 32 / len(self.network.input_names))
        return torch.optim.AdamW(self.layers.parameters(), lr, weight_decay=self.settings.weight_decay, fused=True)

    def step(self, x: Tensor, y: Tensor) -> Tensor | None:
        random = torch.Generator().manual_seed(hash((self.seed, self.epoch, len(self.seen))))
        return super().step(x.add(torch.randn(x.shape, generator=random).to(x), alpha=self.settings.noise), y)

    def end_epoch(self) -> float:
        for mean, weights in zip(self.mean.parameters(), self.layers.parameters(), strict=True):
            mean.lerp_(weights.detach(), max(0.1, 2 / (self.epoch + 2)))
        return super().end_epoch()


class SteepestDescent(LearningRule):
    """The paper's rule: a step after each row, until the mean error is under the limit. The last epoch is kept."""

    network: Any

    def __init__(self, network: BPNetwork, train: Rows, seed: int, settings: BPLearner) -> None:
        super().__init__(network, train, seed, None, settings.hidden)
        self.settings = settings

    @property
    def finished(self) -> bool:
        return bool(self.train_losses) and self.train_losses[-1] < self.settings.error_limit

    def targets(self, labels: Tensor) -> Tensor:
        return self.network.codes[labels]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().sum(1).mean() / 2

    def judge(self, validation_loss: float | None) -> None:
        super().judge(-self.epoch)  # so that each epoch beats the one before

    @torch.no_grad()
    def step(self, x: Tensor, y: Tensor) -> Tensor | None:
        # Written out in NumPy: for one row, autograd costs ten times the arithmetic.
        arrays = [weights.detach().cpu().numpy() for weights in self.layers.parameters()]
        inner, inner_thresholds, outer, outer_thresholds = arrays
        rate, threshold_rate = self.settings.lr, self.settings.threshold_lr
        with np.errstate(over="ignore"):
            for row, code in zip(x.cpu().numpy(), y.cpu().numpy(), strict=True):
                hidden = 1 / (1 + np.exp(-(inner @ row + inner_thresholds)))
                output = 1 / (1 + np.exp(-(outer @ hidden + outer_thresholds)))
                output_error = (code - output) * output * (1 - output)
                hidden_error = (output_error @ outer) * hidden * (1 - hidden)
                outer += (rate * output_error)[:, None] * hidden
                inner += (rate * hidden_error)[:, None] * row
                outer_thresholds += threshold_rate * output_error
                inner_thresholds += threshold_rate * hidden_error
        for weights, array in zip(self.layers.parameters(), arrays, strict=True):
            weights.copy_(torch.from_numpy(array))
        return super().step(x, y)
