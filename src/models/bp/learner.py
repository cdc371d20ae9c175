"""Training the BP network: well, or exactly as its paper does."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ..checks import require, require_count, require_number
from ..tabular.learner import Problem, RowLearner, seeded
from ..tabular.learning_rule import Course, Rows, usual_batch_size
from .network import BPNetwork


@dataclass(frozen=True)
class BPLearner(RowLearner[BPNetwork]):
    """conf/model/bp_mlp.yaml describes the settings."""

    hidden: int = 128
    activation: str = "tanh"
    epochs: int = 150
    patience: int | None = 20
    lr: float = 0.01
    weight_decay: float = 0.1
    noise: float = 0.05
    batch_size: int | None = None
    compress: bool = True
    paper: bool = False
    threshold_lr: float = 0.01
    error_limit: float = 0.01
    bits: int | None = None

    def __post_init__(self) -> None:
        require_count("hidden", self.hidden)
        require_count("epochs", self.epochs)
        for name in ("patience", "batch_size", "bits"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        require_number("lr", self.lr)
        for name in ("weight_decay", "noise", "threshold_lr", "error_limit"):
            require_number(name, getattr(self, name), zero=True)

    def solve(self, problem: Problem) -> BPNetwork:
        scaler, train, validation = problem.scaled(compress=self.compress and not self.paper, unit_range=self.paper)
        with seeded(problem.seed):
            network = self._network(problem)
        network.scaler = scaler
        if network.codes is None:
            course: Course = Modern(network.layers, train, validation, problem.seed, self)
        else:
            held = validation and (validation[0], network.codes[validation[1]])
            course = SteepestDescent(network.layers, (train[0], network.codes[train[1]]), held, problem.seed, self)
        problem.run(course, self.epochs)
        course.keep_best()
        return network

    def _network(self, problem: Problem) -> BPNetwork:
        if not self.paper:
            return BPNetwork(problem.input_names, problem.classes, self.hidden, self.activation)
        needed = (len(problem.classes) - 1).bit_length()
        require(needed <= (self.bits or needed) < 63, "bits", self.bits, f"{needed} or more, to number the classes")
        network = BPNetwork(problem.input_names, problem.classes, self.hidden, "sigmoid", self.bits or needed)
        for weights in network.parameters():
            nn.init.uniform_(weights, -1, 1)
        return network


class Modern(Course):
    """Cross-entropy and AdamW on noisy inputs. A running mean of the weights is kept, which needs no schedule."""

    def __init__(self, layers: nn.Module, train: Rows, validation: Rows | None, seed: int, settings: BPLearner) -> None:
        inputs = train[0].shape[1]
        width = max(settings.hidden, inputs)
        super().__init__(layers, nn.functional.cross_entropy, train, validation, seed, settings.patience, width)
        self.mean, self.settings = copy.deepcopy(layers).requires_grad_(False), settings
        # Adam moves every weight alike, so with many inputs a unit's sum would move too far.
        lr = settings.lr * min(1, 32 / inputs)
        self.optimiser = torch.optim.AdamW(layers.parameters(), lr, weight_decay=settings.weight_decay, fused=True)

    @property
    def candidate(self) -> nn.Module:
        return self.mean

    def learn(self) -> float:
        loss = self.descend(self._noisy_batches())
        for mean, weights in zip(self.mean.parameters(), self.model.parameters(), strict=True):
            mean.lerp_(weights.detach(), max(0.1, 2 / (self.epoch + 2)))
        return loss

    def _noisy_batches(self) -> Iterator[Rows]:
        random = torch.Generator().manual_seed(int(self.random().integers(2**62)))
        for x, y in self.batches(self.settings.batch_size or usual_batch_size(len(self.rows[0]))):
            yield x.add(torch.randn(x.shape, generator=random).to(x), alpha=self.settings.noise), y


def half_squared_error(outputs: Tensor, codes: Tensor) -> Tensor:
    return (outputs - codes).square().sum(1).mean() / 2


class SteepestDescent(Course):
    """The paper's rule: a step after each row, until the mean error is under the limit. The last epoch is kept."""

    def __init__(self, layers: nn.Module, train: Rows, validation: Rows | None, seed: int, settings: BPLearner) -> None:
        super().__init__(layers, half_squared_error, train, validation, seed, None, settings.hidden)
        self.settings = settings

    @property
    def finished(self) -> bool:
        return bool(self.train_losses) and self.train_losses[-1] < self.settings.error_limit

    def judge(self, loss: float) -> None:
        super().judge(-self.epoch)  # so that each epoch beats the one before

    @torch.no_grad()
    def learn(self) -> float:
        # Written out in NumPy: for one row, autograd costs ten times the arithmetic.
        arrays = [weights.detach().cpu().numpy() for weights in self.model.parameters()]
        inner, inner_thresholds, outer, outer_thresholds = arrays
        rate, threshold_rate = self.settings.lr, self.settings.threshold_lr
        inputs, codes = (part.numpy() for part in self.rows)
        with np.errstate(over="ignore"):
            for row in self.random().permutation(len(inputs)):
                x = inputs[row]
                hidden = 1 / (1 + np.exp(-(inner @ x + inner_thresholds)))
                output = 1 / (1 + np.exp(-(outer @ hidden + outer_thresholds)))
                output_error = (codes[row] - output) * output * (1 - output)
                hidden_error = (output_error @ outer) * hidden * (1 - hidden)
                outer += (rate * output_error)[:, None] * hidden
                inner += (rate * hidden_error)[:, None] * x
                outer_thresholds += threshold_rate * output_error
                inner_thresholds += threshold_rate * hidden_error
        for weights, array in zip(self.model.parameters(), arrays, strict=True):
            weights.copy_(torch.from_numpy(array))
        return self.mean_loss(self.model, self.rows)
