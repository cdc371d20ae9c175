"""One network of a classifier, and what it says of a batch of cells."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.feeding.inputs import Encoded, Inputs
from ..hardware import fastest_type
from ..models.batching import run_in_batches
from ..models.familiarity import Appearance, Familiarity, softened_if_foreign
from ..models.network import Network
from ..storage import Saveable


class Member(Saveable):
    """A network and its input. `weight` is its say in the vote, and `shift` is added for the call."""

    def __init__(
        self,
        inputs: Inputs,
        network: Network,
        weight: float = 1.0,
        shift: list[float] | None = None,
        familiarity: Familiarity | None = None,
        appearance: Familiarity | None = None,
        softens: bool = False,
    ) -> None:
        self.inputs, self.network, self.weight, self.shift = inputs, network, weight, shift
        self.familiarity, self.appearance = familiarity, appearance
        """Of the training cells' vectors and, for a network on pixels, of their `Appearance`."""
        self.softens = softens
        """Whether images of a foreign appearance are blurred for the network."""
        self._hastened: dict[torch.device, Network] = {}

    @property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        return {name: getattr(self, name) for name in inspect.signature(Member).parameters}

    def vote(self, logits: Tensor) -> Tensor:
        return (logits * self.weight + torch.tensor(self.shift or 0.0)).log_softmax(1)

    def hastened(self, device: torch.device) -> Network:
        if device not in self._hastened:
            self._hastened[device] = self.network.hastened(fastest_type(device))
        return self._hastened[device]

    def answers(
        self, encoded: Encoded, views: Iterable[int], device: torch.device, among: Tensor | None = None, *, quick: bool
    ) -> Tensor:
        """See `Answering`, for the cells flagged in `among`. NaN for those that it cannot score."""
        return on_usable(Answering(self, views, self.hastened(device) if quick else None), encoded, device, among)

    def vectors(self, encoded: Encoded, device: torch.device, among: Tensor | None = None) -> Tensor:
        return on_usable(Calling(self.hastened(device), lambda own, x: own.look(x)[1]), encoded, device, among)


class Answering(nn.Module):
    """Columns: the logits, averaged over `views`; the logarithms of the strangeness and of the attention, or 0."""

    def __init__(self, member: Member, views: Iterable[int], network: Any = None) -> None:
        super().__init__()
        self.network: Any = network or member.network
        self.views, self.softens = list(views), member.softens
        self.familiarity, self.appearance, self.describe = member.familiarity, member.appearance, Appearance()

    def forward(self, inputs: Tensor) -> Tensor:
        if self.appearance and (self.softens or not self.views[0]):
            odd_look = self.appearance(self.describe(inputs))
            inputs = softened_if_foreign(inputs, odd_look) if self.softens else inputs
        logits, vectors = zip(*(self.network.look(inputs, view) for view in self.views), strict=True)
        nothing = torch.zeros_like(logits[0][:, 0])
        strangeness = self.familiarity(vectors[0]) if self.familiarity and not self.views[0] else nothing
        if self.appearance and not self.views[0]:
            strangeness = (strangeness + odd_look) / 2
        attention = self.network.attention(inputs) if hasattr(self.network, "attention") else nothing
        return torch.cat([torch.stack(logits).mean(0), strangeness[:, None], attention[:, None]], 1)


class Calling(nn.Module):
    """Another method of a network, as a module."""

    def __init__(self, network: Any, method: Any) -> None:
        super().__init__()
        self.network, self.method = network, method

    def forward(self, inputs: Tensor) -> Tensor:
        return self.method(self.network, inputs)


def on_usable(module: nn.Module, encoded: Encoded, device: torch.device, among: Tensor | None = None) -> Tensor:
    """A row for each wanted cell: NaN if it has no inputs, and just one column if none has."""
    wanted = np.ones(len(encoded.problems), bool) if among is None else among.numpy()
    rows = np.flatnonzero(wanted[encoded.usable])
    found = run_in_batches(module, encoded.values, device, rows) if len(rows) else np.empty((0, 1), np.float32)
    values = np.full((wanted.sum(), found.shape[1]), np.nan, np.float32)
    values[encoded.usable[wanted]] = found
    return torch.from_numpy(values)
