"""What every trained classifier is, and how one is seeded."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from ..storage import Saveable


class Network(nn.Module, Saveable):
    """In eval mode, `forward` takes a batch of raw inputs and gives a logit for each class."""


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the making of a model, and leaves the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
