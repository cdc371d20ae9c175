"""Attention over a patient's cells (after Ilse, Tomczak and Welling, 2018): `model=mil`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import CytolabError
from .checks import require_count
from .tabular.learner import Learner, TrainingRows
from .tabular.scaling import ScaledNetwork

_MOST_ATTENTION = 2.0
"""No cell counts over e⁴ times as much as another, so a large patient's one odd cell cannot decide."""
_PATIENTS_A_STEP = 16


class AttentionPool(ScaledNetwork):
    """A linear model gives each cell's logits. A patient's are their mean, weighted by exp(`attention`)."""

    def __init__(self, input_names: list[str], classes: list[Any], hidden: int) -> None:
        super().__init__(input_names, classes, hidden=hidden)
        self.head = nn.Linear(len(input_names), len(classes))
        nn.init.zeros_(self.head.weight)
        layers = [nn.Linear(len(input_names), hidden), nn.Tanh(), nn.Linear(hidden, 1), nn.Tanh()] if hidden else []
        self.judge = nn.Sequential(*layers)

    def of_scaled(self, scaled: Tensor) -> Tensor:
        return self.head(scaled)

    def attention(self, rows: Tensor) -> Tensor:
        return self.attention_of_scaled(self.scaler(rows))

    def attention_of_scaled(self, scaled: Tensor) -> Tensor:
        return _MOST_ATTENTION * self.judge(scaled)[..., 0] if len(self.judge) else torch.zeros_like(scaled[..., 0])


@dataclass(frozen=True)
class MILLearner(Learner[AttentionPool]):
    """conf/model/mil.yaml explains the settings. Every step sees as many cells of each patient, and of each class."""

    hidden: int
    bag: int
    steps: int
    lr: float
    penalty: float

    def solve(self, data: TrainingRows) -> AttentionPool:
        for name, least in (("hidden", 0), ("bag", 1), ("steps", 1)):
            require_count(f"model.{name}", getattr(self, name), least)
        labels, groups, random = data.train[1].numpy(), data.groups, np.random.default_rng(data.seed)
        if groups is None or len({*zip(groups, labels, strict=True)}) > groups.max() + 1:
            raise CytolabError("model=mil learns a diagnosis for each patient; give data.labels a row for each")
        network = AttentionPool(data.input_names, data.classes, self.hidden)
        rows, order, sizes = network.scaler.fit_transform(data.train[0]), np.argsort(groups), np.bincount(groups)
        starts = sizes.cumsum() - sizes
        diagnoses = labels[order[starts]]
        chance = 1 / np.bincount(diagnoses)[diagnoses]
        optimiser = torch.optim.Adam(network.parameters(), self.lr, weight_decay=self.penalty, fused=True)
        for step in range(self.steps):
            optimiser.param_groups[0]["lr"] = self.lr * (1 + math.cos(math.pi * step / self.steps)) / 2
            patients = random.choice(len(sizes), _PATIENTS_A_STEP, p=chance / chance.sum())
            bags = rows[
                order[starts[patients, None] + random.integers(sizes[patients, None], size=(len(patients), self.bag))]
            ]
            logits = (network.attention_of_scaled(bags).softmax(1)[..., None] * network.of_scaled(bags)).sum(1)
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits, torch.tensor(diagnoses[patients])).backward()
            optimiser.step()
        return network.eval()
