"""What the learners of measurements share: one way in from a run's Task, and one from plain arrays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...errors import CytolabError, some_of
from ..task import Fit, Task
from .learning_rule import Course, Rows
from .scaling import ScaledNetwork, Scaler, checked_rows, row_chunks

SCORE_TO_LOGIT = 5.0
"""A least-squares score of 1 against 0 is taken for odds of about 150 to 1."""


@dataclass(frozen=True)
class Problem:
    """Checked raw rows. Targets are class numbers from 0, or N×K values when `classes` names a regression's outputs."""

    train: Rows
    validation: Rows | None
    input_names: list[str]
    classes: list[Any]
    seed: int
    fit: Fit | None = None

    def scaled(self, **options: bool) -> tuple[Scaler, Rows, Rows | None]:
        """A scaler fitted on the training part alone, and both parts through it."""
        scaler = Scaler(len(self.input_names))
        train = scaler.fit_transform(self.train[0], **options), self.train[1]
        if not scaler.gain.any():
            raise CytolabError("every measurement is the same in all training rows; give columns that vary")
        if self.validation is None:
            return scaler, train, None
        rows, targets = self.validation
        return scaler, train, (torch.cat([scaler(rows[chunk]) for chunk in row_chunks(*rows.shape)]), targets)

    def run(self, course: Course, epochs: int) -> None:
        if self.fit is None or not epochs:
            course.run(epochs)
            return
        from .module import CourseModule

        self.fit(CourseModule(course), [0], max_epochs=epochs, accelerator="cpu", precision="32-true")
        course.cpu()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the making of a model, and leaves the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class RowLearner[Trained: ScaledNetwork]:
    def solve(self, problem: Problem) -> Trained:
        raise NotImplementedError

    def __call__(self, task: Task) -> Trained:
        names = list(task.input_names)
        train, validation = (
            (checked_rows(part.inputs, names), torch.tensor(part.labels).long())
            for part in (task.train, task.validation)
        )
        held = validation if len(validation[1]) else None
        return self.solve(Problem(train, held, names, list(task.classes.names), task.seed, task.fit)).eval()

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
        return self.solve(problem_of((X, _class_numbers(y, classes)), held, input_names, classes, seed)).eval()


def problem_of(
    train: tuple[Any, Tensor],
    validation: tuple[Any, Tensor] | None,
    input_names: Sequence[str] | None,
    classes: list[Any],
    seed: int,
) -> Problem:
    names = [str(name) for name in (getattr(train[0], "columns", []) if input_names is None else input_names)]
    rows = checked_rows(train[0], names)
    names = names or [f"x{column}" for column in range(rows.shape[1])]
    held = validation and (checked_rows(validation[0], names).cpu(), validation[1])
    for inputs, targets in filter(None, [(rows, train[1]), held]):
        if len(inputs) != len(targets) or not len(inputs):
            raise CytolabError(f"there are {len(inputs)} rows and {len(targets)} targets; give one target for each row")
    return Problem((rows.cpu(), train[1]), held, names, classes, seed)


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
