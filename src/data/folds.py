"""A data set as one fold divides it, and each part as a network's inputs and class numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..errors import CytolabError, some_of
from . import splits
from .classes import Classes
from .data_sets import DataSet
from .feeding.inputs import Encoded, Inputs
from .samples import Samples

PARTS = ("train", "validation", "test")
# By name, since the last two need packages that build on this one, and take seconds to import.
_INPUTS = {
    "pixels": "cytolab.data.feeding.inputs.Pixels",
    "measurements": "cytolab.features.measurements.Measurements",
    "embeddings": "cytolab.features.embeddings.Embeddings",
}


@dataclass
class Fold:
    samples: Samples
    """All the cells, each with its `part`."""
    settings: Mapping[str, Any]
    """Those of `cytolab train`, as plain values."""
    device: torch.device
    _inputs: dict[Any, Inputs] = field(default_factory=dict)
    _encoded: dict[Any, Encoded] = field(default_factory=dict)

    @cached_property
    def classes(self) -> Classes:
        return DataSet.of(self.settings["data"]).vocabulary.describe(self.samples.table["label"].unique())

    def part(self, name: str) -> Samples:
        return self.samples.take(self.samples.table["part"] == name)

    def divided_anew(self, parts: Any) -> Fold:
        """With the same classes and inputs."""
        other = Fold(self.samples.having(part=parts), self.settings, self.device, self._inputs)
        other.classes = self.classes
        return other

    def inputs(self, kind: str, size: int | None = None, patch: int = 1) -> Inputs:
        """Suited to the training cells alone."""
        if kind not in _INPUTS:
            raise CytolabError(f"there are no inputs called {kind}; choose one of {', '.join(_INPUTS)}")
        if (key := (kind, size, patch)) not in self._inputs:
            self._inputs[key] = resolve_name(_INPUTS[kind]).for_training(self.part("train"), self.settings, size, patch)
        return self._inputs[key]

    def encoded(self, part: str, inputs: Inputs) -> Encoded:
        if (part, inputs) not in self._encoded:
            self._encoded[part, inputs] = inputs.encode(self.part(part), self.device)
        return self._encoded[part, inputs]

    def examples(self, part: str, inputs: Inputs, classes: Classes | None = None) -> tuple[Any, np.ndarray]:
        """The inputs of the cells that have some, and their places among `classes`, by default the data's own."""
        encoded, labels, classes = self.encoded(part, inputs), self.part(part).table["label"], classes or self.classes
        if unknown := sorted(set(labels) - set(classes)):
            raise CytolabError(f"the model lacks the classes {some_of(unknown)}; give it the data module's classes")
        if labels[encoded.usable].nunique() < (labels.nunique() if part == "train" else 1):
            problem = encoded.problems.max()
            raise CytolabError(f"too few cells can be measured ({problem}); supply masks, or use model=resnet")
        return encoded.values, classes.numbers(labels)[encoded.usable]


def divide(samples: Samples, settings: Mapping[str, Any], device: torch.device) -> dict[int, Fold]:
    """The folds that the settings ask to test."""
    if settings["fold"] == "labs":
        return _by_laboratory(samples, settings, device)
    samples = splits.assign_folds(samples, settings["split"]["seed"], settings["join_copies"])
    return {
        number: Fold(splits.split(samples, number, **settings["split"]), settings, device)
        for number in splits.chosen_folds(samples, settings["fold"])
    }


def _by_laboratory(samples: Samples, settings: Mapping[str, Any], device: torch.device) -> dict[int, Fold]:
    """A class that only one laboratory has is learnt in the other folds, and tested in none."""
    table = samples.table.drop(columns="part", errors="ignore")
    if "lab" not in table or table["lab"].nunique() < 2:
        raise CytolabError("fold=labs needs several laboratories; set 'data.root=[A,B,C]'")
    numbers, labs = pd.factorize(table["lab"], sort=True)
    alone = table.groupby("label")["lab"].transform("nunique") == 1
    if (table["lab"][~alone].nunique() < len(labs)) or table["label"][~alone].nunique() < 2:
        raise CytolabError(f"{some_of(labs)} share too few classes; match their names with data.merge")
    samples = replace(samples, table=table.assign(fold=numbers))
    samples = samples.noting("Folds: " + ", ".join(f"{number} tests {lab}" for number, lab in enumerate(labs)) + ".")
    if alone.any():
        samples = samples.noting(
            f"Not tested, as only one laboratory has them: {some_of(table['label'][alone].unique())}."
        )
    samples = splits.assign_folds(samples, settings["split"]["seed"], settings["join_copies"])
    return {
        number: Fold(
            splits.split(samples.take(~(alone & (numbers == number))), number, **settings["split"]), settings, device
        )
        for number in range(len(labs))
    }
