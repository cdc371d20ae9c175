"""What a learner is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from torch import nn

from ..storage import Saveable

if TYPE_CHECKING:
    from lightning import LightningModule

    from ..data.classes import Classes


class Network(nn.Module, Saveable):
    """A trained classifier. In eval mode, `forward` takes a batch of raw inputs and gives a logit for each class."""


@dataclass(frozen=True)
class Part:
    """Inputs are rows of float32 for measurements, and are indexed like an N×H×W×3 uint8 array for pixels."""

    inputs: Any
    labels: np.ndarray


class Fit(Protocol):
    """Runs Lightning with the run's devices, log and checkpoints. `defaults` yield to the user's `trainer.*`."""

    def __call__(self, module: LightningModule, train: Any, validation: Any = None, **defaults: Any) -> None: ...


@dataclass(frozen=True)
class Task:
    """One fold's learning problem. It never holds the test part."""

    train: Part
    validation: Part
    classes: Classes
    input_names: list[str]
    seed: int
    fit: Fit


Learner = Callable[[Task], Network]
