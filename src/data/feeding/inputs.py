"""What a network is fed, and how it is made from samples. Measurements and embeddings are in `features`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from ...errors import CytolabError, some_of
from ...storage import Saveable
from ..samples import Samples
from .framing import Frame
from .pixel_store import PixelStore


@dataclass(frozen=True)
class Encoded:
    values: Any
    """A row for each cell that has no problem."""
    problems: np.ndarray
    """For every cell: why it has no row, or ""."""

    @classmethod
    def whole(cls, values: Any) -> Encoded:
        return cls(values, np.full(len(values), "", object))

    @property
    def usable(self) -> np.ndarray:
        return self.problems == ""


@dataclass(frozen=True)
class GraphInput:
    """One input of an exported model: an example, how to make it, and what the graph does to it first."""

    name: str
    example: torch.Tensor
    recipe: dict[str, Any]
    module: nn.Module


class Inputs(Saveable):
    names: list[str]

    def encode(self, samples: Samples, device: torch.device) -> Encoded:
        raise NotImplementedError

    def graph_input(self) -> GraphInput:
        raise NotImplementedError


class Pixels(Inputs):
    def __init__(self, frame: dict[str, Any]) -> None:
        self.settings = {"frame": frame}
        self.frame, self.names = Frame(**frame), []

    @classmethod
    def for_training(cls, train: Samples, settings: Mapping[str, Any], size: int | None, patch: int) -> Pixels:
        if train.values is not None:
            raise CytolabError("this model needs images, and the data is a table; use model=anfis, bp_mlp or svm")
        longer_sides = train.table[["width", "height"]].max(axis=1).to_numpy()
        return cls(asdict(Frame.suited_to(longer_sides, size, settings["data"]["zoom"], patch)))

    def encode(self, samples: Samples, device: torch.device) -> Encoded:
        return Encoded.whole(PixelStore(samples.table["path"].tolist(), self.frame))

    def graph_input(self) -> GraphInput:
        example = torch.zeros(2, self.frame.size, self.frame.size, 3, dtype=torch.uint8)
        return GraphInput("image", example, self.frame.recipe(), nn.Identity())


class Columns(Inputs):
    def __init__(self, names: list[str]) -> None:
        self.settings = {"names": names}
        self.names = names

    def encode(self, samples: Samples, device: torch.device) -> Encoded:
        if samples.values is None or not {*self.names} <= {*samples.columns}:
            raise CytolabError(f"this model needs a table with the columns {some_of(self.names)}; give one")
        return Encoded.whole(samples.values[:, [samples.columns.index(name) for name in self.names]])

    def graph_input(self) -> GraphInput:
        return feature_input(self.names, "the table's own columns")


def feature_input(names: list[str], source: str) -> GraphInput:
    return GraphInput("features", torch.ones(2, len(names)), {"columns": names, "source": source}, nn.Identity())
