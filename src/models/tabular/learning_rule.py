"""A training run that advances an epoch at a time, in a plain loop or under Lightning."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from ...errors import CytolabError
from .scaling import row_chunks

Rows = tuple[Tensor, Tensor]
"""Scaled inputs, and their targets."""
Loss = Callable[[Tensor, Tensor], Tensor]


class Course(nn.Module):
    """Trains `model`, and keeps in `best` the epoch of least validation loss (training loss, with no validation).

    All that changes is in `state_dict`, and all chance comes from the seed and the epoch, so a course that is loaded
    goes on exactly as an unbroken one. `width` is how many numbers the model holds for a row while it works.
    """

    best: Tensor

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        train: Rows,
        validation: Rows | None,
        seed: int,
        patience: int | None,
        width: int,
    ) -> None:
        super().__init__()
        self.model, self.weights = model, list(model.parameters())
        self.register_buffer("best", parameters_to_vector(self.weights).detach())
        self.loss, self.rows, self.validation = loss, train, validation
        self.seed, self.patience, self.width = seed, patience, width
        self.optimiser: torch.optim.Optimizer | None = None
        self.train_losses: list[float] = []
        self.best_loss, self.best_epoch = float("inf"), 0

    def learn(self) -> float:
        """One epoch; gives its training loss."""
        raise NotImplementedError

    @property
    def candidate(self) -> nn.Module:
        """The weights that are validated and kept."""
        return self.model

    @property
    def epoch(self) -> int:
        return len(self.train_losses)

    @property
    def finished(self) -> bool:
        return self.patience is not None and self.epoch - self.best_epoch >= max(self.patience, 1)

    @property
    def device(self) -> torch.device:
        return self.best.device

    def advance(self) -> dict[str, float]:
        losses = {"train_loss": self.learn()}
        self.train_losses.append(losses["train_loss"])
        if self.validation is not None:
            losses["val_loss"] = self.mean_loss(self.candidate, self.validation)
        if not all(map(math.isfinite, losses.values())):
            raise CytolabError(f"training diverged in epoch {self.epoch}; lower the model's step or learning rate")
        self.judge(losses.get("val_loss", losses["train_loss"]))
        return losses

    def judge(self, loss: float) -> None:
        if loss < self.best_loss:
            self.best_loss, self.best_epoch = loss, self.epoch
            torch.cat([weights.detach().view(-1) for weights in self.candidate.parameters()], out=self.best)

    @torch.no_grad()
    def keep_best(self) -> Any:
        """Ends the course, and gives the model with its best weights."""
        for weights, kept in zip(self.weights, self.best.split([each.numel() for each in self.weights]), strict=True):
            weights.copy_(kept.view_as(weights))
        return self.model

    def run(self, epochs: int) -> None:
        while self.epoch < epochs and not self.finished:
            self.advance()

    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.epoch])

    def batches(self, size: int, shuffle: bool = True) -> Iterator[Rows]:
        inputs, targets = self.rows
        order = self.random().permutation(len(inputs)) if shuffle else np.arange(len(inputs))
        device = self.device
        for start in range(0, len(order), size):
            chosen = torch.from_numpy(order[start : start + size])
            yield inputs[chosen].to(device), targets[chosen].to(device)

    def chunks(self, rows: Rows) -> Iterator[Rows]:
        device = self.device
        for chunk in row_chunks(len(rows[0]), self.width):
            yield rows[0][chunk].to(device), rows[1][chunk].to(device)

    @torch.no_grad()
    def mean_loss(self, model: nn.Module, rows: Rows) -> float:
        return sum(float(self.loss(model(x), y)) * len(x) for x, y in self.chunks(rows)) / len(rows[0])

    def descend(self, batches: Iterator[Rows]) -> float:
        """A step of the optimiser for each batch; gives their mean loss."""
        assert self.optimiser is not None
        total = torch.zeros((), device=self.device)
        for x, y in batches:
            loss = self.loss(self.model(x), y)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            total += loss.detach() * len(x)
        return float(total) / len(self.rows[0])

    def get_extra_state(self) -> dict[str, Any]:
        optimiser = self.optimiser and self.optimiser.state_dict()
        return {"losses": list(self.train_losses), "best": [self.best_loss, self.best_epoch], "optimiser": optimiser}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.train_losses = list(state["losses"])
        self.best_loss, self.best_epoch = state["best"]
        if self.optimiser:
            self.optimiser.load_state_dict(state["optimiser"])


def usual_batch_size(rows: int) -> int:
    """Some twenty steps an epoch, so that a count of epochs suits small and large tables alike."""
    return min(max(-(-rows // 20), 4), 1024)
