"""A small head on a frozen backbone's embeddings, with any of the losses: `model=probe`."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ...data.batches import EpochPlan
from ...losses.recipes import LossRecipe, plain
from ..tabular.scaling import ScaledNetwork, checked_rows
from ..task import Task

_BATCH_SIZE = 64


class Probe(ScaledNetwork):
    def __init__(self, input_names: list[str], classes: list[Any], hidden: int, dropout: float) -> None:
        super().__init__(input_names, classes, hidden=hidden, dropout=dropout)
        self.layers = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(len(input_names), hidden), nn.ReLU(), nn.Linear(hidden, len(classes))
        )

    def of_scaled(self, scaled: Tensor) -> Tensor:
        return self.layers(scaled)


@dataclass
class ProbeLearner:
    """It trains in about a second, so it needs neither Lightning nor checkpoints."""

    loss: LossRecipe = field(default_factory=plain)
    balance: float | None = None
    hidden: int = 128
    dropout: float = 0.3
    lr: float = 2e-3
    epochs: int = 10

    shifts_priors = True

    def __call__(self, task: Task) -> Probe:
        probe, loss = Probe(task.input_names, task.classes.names, self.hidden, self.dropout), self.loss(task.classes)
        rows, labels = probe.scaler.fit_transform(checked_rows(task.train.inputs)), torch.tensor(task.train.labels)
        plan = EpochPlan(task.train.labels, _BATCH_SIZE, self.balance, task.seed)
        optimiser = torch.optim.AdamW(probe.parameters(), self.lr, weight_decay=0.05, fused=True)
        for epoch in range(self.epochs):
            plan.set_epoch(epoch)
            optimiser.param_groups[0]["lr"] = self.lr * (1 + math.cos(math.pi * epoch / self.epochs)) / 2
            for batch, _ in plan:
                optimiser.zero_grad()
                loss(probe.of_scaled(rows[batch]), labels[batch]).backward()
                optimiser.step()
        return probe.eval()
