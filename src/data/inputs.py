"""The kinds of input that a network can have, and how each is made from samples."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from ..errors import CytolabError
from ..storage import Saveable
from .framing import Frame
from .pixel_store import PixelStore
from .samples import Samples

if TYPE_CHECKING:
    from ..features.measuring import Measurer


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
    def suited_to(cls, train: Samples, size: int | None = None, zoom: float = 1.0, patch: int = 1) -> Pixels:
        if train.values is not None:
            raise CytolabError("this model needs images, and the data is a table; use model=anfis, bp_mlp or svm")
        longer_sides = train.table[["width", "height"]].max(axis=1).to_numpy()
        return cls(asdict(Frame.suited_to(longer_sides, size, zoom, patch)))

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
        assert samples.values is not None
        return Encoded.whole(samples.values[:, [samples.columns.index(name) for name in self.names]])

    def graph_input(self) -> GraphInput:
        return _feature_input(self.names, "the table's own columns")


class Measurements(Inputs):
    """The measurer remembers where its masks came from, so use meets the kind of mask that training did."""

    def __init__(self, measurer: Measurer) -> None:
        self.settings = {"measurer": measurer}
        self.measurer = measurer
        named = zip(measurer.names, measurer.units, strict=True)
        self.names = [f"{name} ({unit})" if unit else name for name, unit in named]

    def encode(self, samples: Samples, device: torch.device) -> Encoded:
        values, problems = self.measurer.measure(samples.table["path"].tolist(), samples.table["mask"].tolist())
        reasons = np.array(problems, object)
        return Encoded(values[reasons == ""], reasons)

    def graph_input(self) -> GraphInput:
        return _feature_input(list(self.measurer.names), "cytolab features run=RUN input=IMAGES output=CSV")


def _feature_input(names: list[str], source: str) -> GraphInput:
    return GraphInput("features", torch.ones(2, len(names)), {"columns": names, "source": source}, nn.Identity())
