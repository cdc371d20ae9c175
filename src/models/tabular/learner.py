"""What the learners of measurements share: checked rows in, a trained network out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...errors import CytolabError, some_of
from .learning_rule import LearningRule, Rows
from .scaling import ScaledNetwork, Scaler, checked_rows, row_chunks

SCORE_TO_LOGIT = 5.0
"""A least-squares score of 1 against 0 is taken for odds of about 150 to 1."""


@dataclass(frozen=True)
class TrainingRows:
    """Checked and unscaled. Targets are class numbers from 0, or N×K values when `classes` names a regression's."""

    train: Rows
    validation: Rows | None
    input_names: list[str]
    classes: Any
    """A list of labels, or a run's Classes."""
    seed: int
    groups: np.ndarray | None = None
    """The number of each training row's patient or slide, where that is known."""

    @classmethod
    def of(
        cls,
        train: tuple[Any, Tensor],
        validation: tuple[Any, Tensor] | None,
        input_names: Sequence[str] | None,
        classes: Any,
        seed: int,
    ) -> TrainingRows:
        names = [str(name) for name in (getattr(train[0], "columns", []) if input_names is None else input_names)]
        rows = checked_rows(train[0], names)
        names = names or [f"x{column}" for column in range(rows.shape[1])]
        held = validation and (checked_rows(validation[0], names).cpu(), validation[1])
        for inputs, targets in filter(None, [(rows, train[1]), held]):
            if len(inputs) != len(targets) or not len(inputs):
                raise CytolabError(f"there are {len(inputs)} rows and {len(targets)} targets; give one for each row")
        return cls((rows.cpu(), train[1]), held, names, classes, seed)

    def scaled(self, **options: bool) -> tuple[Scaler, Rows, Rows | None]:
        """A scaler fitted on the training part alone, and both parts through it."""
        scaler = Scaler(len(self.input_names))
        train = scaler.fit_transform(self.train[0], **options), self.train[1]
        if not scaler.gain.any():
            raise CytolabError("every measurement is the same in all training rows; give columns that vary")
        return scaler, train, self.validation and scaled_by(scaler, self.validation)


def scaled_by(scaler: Scaler, rows: Rows) -> Rows:
    return torch.cat([scaler(rows[0][chunk]) for chunk in row_chunks(*rows[0].shape)]), rows[1]


class Learner[Trained: ScaledNetwork]:
    """A model's settings, which can be fitted to rows."""

    def solve(self, data: TrainingRows) -> Trained:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        validation: tuple[Any, Any] | None = None,
        input_names: Sequence[str] | None = None,
        seed: int = 0,
    ) -> Trained:
        """Trains without Lightning, on an array, a tensor or a DataFrame. Labels may be any numbers or names."""
        classes = np.unique(_labels(y)).tolist()
        if len(classes) < 2:
            raise CytolabError(f"a classifier needs two classes or more, and the labels hold only {classes}")
        held = validation and (validation[0], _class_numbers(validation[1], classes))
        return self.solve(TrainingRows.of((X, _class_numbers(y, classes)), held, input_names, classes, seed)).eval()


@dataclass(frozen=True, kw_only=True)
class IterativeLearner[Trained: ScaledNetwork](Learner[Trained]):
    """One that learns in epochs, here or in its Lightning module."""

    epochs: int

    def start(self, data: TrainingRows) -> LearningRule:
        raise NotImplementedError

    def solve(self, data: TrainingRows) -> Trained:
        rule = self.start(data)
        train, scaler = data.train, rule.network.scaler
        rule.run(scaled_by(scaler, train), data.validation and scaled_by(scaler, data.validation), self.epochs)
        return rule.trained()


def _labels(y: Any) -> np.ndarray:
    labels = np.asarray(y.cpu() if isinstance(y, Tensor) else y)
    if labels.ndim != 1:
        raise CytolabError(f"the labels have shape {labels.shape}; give one label for each row")
    if (missing := pd.isna(labels)).any():
        raise CytolabError(f"row {missing.argmax()} (counting from 0) has no label; fill it in or drop the row")
    return labels


def _class_numbers(y: Any, classes: list[Any]) -> Tensor:
    labels = _labels(y)
    if (unknown := ~np.isin(labels, classes)).any():
        raise CytolabError(
            f"the validation labels {some_of(np.unique(labels[unknown]))} are not in training; drop them"
        )
    return torch.from_numpy(np.searchsorted(classes, labels))


def clearly_better(hits: np.ndarray, others: np.ndarray) -> bool:
    """Whether one model gets more of the same rows right than another, by over the standard error of the gain."""
    return bool(hits.sum() - others.sum() > np.sqrt((hits != others).sum()))
