"""A small head on a frozen backbone's embeddings, with any of the losses: `model=probe`."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ...data.classes import Classes
from ...data.feeding.batches import BalancedSampler
from ...losses.recipes import Loss, build_loss
from ..tabular.learner import Learner, TrainingRows
from ..tabular.scaling import ScaledNetwork

_BATCH_SIZE = 64


class Probe(ScaledNetwork):
    def __init__(self, input_names: list[str], classes: list[Any], hidden: int, dropout: float) -> None:
        super().__init__(input_names, classes, hidden=hidden, dropout=dropout)
        self.layers = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(len(input_names), hidden), nn.ReLU(), nn.Linear(hidden, len(classes))
        )

    def of_scaled(self, scaled: Tensor) -> Tensor:
        return self.layers(scaled)


@dataclass(frozen=True)
class ProbeLearner(Learner[Probe]):
    """It trains in about a second, which importing Lightning would treble."""

    loss: Loss
    balance: float | None
    hidden: int
    dropout: float
    lr: float
    epochs: int

    shifts_priors = True

    def solve(self, data: TrainingRows) -> Probe:
        probe = Probe(data.input_names, data.classes, self.hidden, self.dropout)
        loss = build_loss(self.loss, Classes.of(data.classes))
        rows, labels = probe.scaler.fit_transform(data.train[0]), data.train[1]
        sampler = BalancedSampler(labels.numpy(), _BATCH_SIZE, self.balance, data.seed)
        optimiser = torch.optim.AdamW(probe.parameters(), self.lr, weight_decay=0.05, fused=True)
        for epoch in range(self.epochs):
            sampler.set_epoch(epoch)
            optimiser.param_groups[0]["lr"] = self.lr * (1 + math.cos(math.pi * epoch / self.epochs)) / 2
            for batch, _ in sampler:
                optimiser.zero_grad()
                loss(probe.of_scaled(rows[batch]), labels[batch]).backward()
                optimiser.step()
        return probe.eval()
