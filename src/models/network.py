"""What every trained classifier is, and how one is seeded."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..storage import Saveable


class Network(nn.Module, Saveable):
    """In eval mode, `forward` takes a batch of raw inputs and gives a logit for each class."""

    views = 1
    """`forward` is the mean of so many looks."""

    def look(self, inputs: Tensor, view: int = 0) -> tuple[Tensor, Tensor]:
        """One view's logits, and vectors by which to tell whether the inputs are like those of training."""
        return self(inputs), inputs.flatten(1)

    def hastened(self, precision: torch.dtype) -> Network:
        """A copy for prediction alone, where speed is worth some rounding."""
        return self


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the making of a model, and leaves the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
