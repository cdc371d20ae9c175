"""The model that a run saves: its networks, classes, calibration and threshold."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.classes import Classes
from ..data.data_sets import samples_of_table, table_in
from ..data.inputs import Columns, Encoded, Inputs
from ..data.reading.arrays import samples_of_images
from ..data.reading.checking import check_images
from ..data.reading.labels import read_described
from ..data.reading.sources import open_images, open_root
from ..data.samples import Samples
from ..errors import CytolabError
from ..hardware import best_device
from ..models import saving
from ..models.batching import run_in_batches
from ..models.network import Network
from ..models.tabular.scaling import checked_rows
from ..outputs import model_files, read_settings

if TYPE_CHECKING:
    from ..features.measuring import Measurer

UNSCORED = "not scored"


class Member(saving.Saveable):
    """A network and its input. `weight` is its say in the vote, and `shift` is added for the call."""

    def __init__(self, inputs: Inputs, network: Network, weight: float = 1.0, shift: list[float] | None = None) -> None:
        self.settings = {"inputs": inputs, "network": network, "weight": weight, "shift": shift}
        self.inputs, self.network, self.weight, self.shift = inputs, network, weight, shift

    def vote(self, logits: Tensor) -> Tensor:
        return (logits * self.weight + torch.tensor(self.shift or 0.0)).log_softmax(1)

    def logits(self, encoded: Encoded, n_classes: int, device: torch.device) -> Tensor:
        """NaN for the cells that it cannot score."""
        logits = np.full((len(encoded.problems), n_classes), np.nan, np.float32)
        if encoded.usable.any():
            logits[encoded.usable] = run_in_batches(self.network, encoded.values, device)
        return torch.from_numpy(logits)


class _Body(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.embed(images)


class Classifier(saving.Saveable):
    """The call is the members' top class. Probabilities are softmax(scale · mean vote + bias)."""

    def __init__(
        self,
        classes: dict[str, Any],
        members: list[Member],
        scale: float = 1.0,
        bias: list[float] | None = None,
        threshold: float | None = None,
        crops: dict[str, Any] | None = None,
    ) -> None:
        self.classes, self.members = Classes(**classes), members
        self.scale, self.bias, self.threshold = scale, bias or [0.0] * len(self.classes.names), threshold
        self.crops = crops
        """What the training crops were like, for cutting new ones from a field."""
        self.device = best_device()

    @property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        kept = ("members", "scale", "bias", "threshold", "crops")
        return {"classes": asdict(self.classes), **{name: getattr(self, name) for name in kept}}

    @property
    def columns(self) -> list[str] | None:
        """The table's columns, for a model that was trained on a table."""
        inputs = self.members[0].inputs
        return inputs.names if isinstance(inputs, Columns) else None

    @property
    def inputs(self) -> list[Inputs]:
        """Each once, however many members share it."""
        return list(dict.fromkeys(member.inputs for member in self.members))

    @property
    def measurers(self) -> list[Measurer]:
        return [inputs.measurer for inputs in self.inputs if hasattr(inputs, "measurer")]

    def predict(self, source: Any) -> pd.DataFrame:
        """A row for each image, or for each row of a table.

        Images are a file, folder or zip; an array, a tensor or a PIL image; a list or a batch of those; or a data frame
        with an `image` column. A table is a file, a data frame, or an N×F array in the order of `columns`.
        """
        return self.score(self.read(source))

    def embed(self, source: Any) -> np.ndarray:
        """N×D, in the order of `predict`: what each network's head sees. NaN for a cell that cannot be measured."""
        samples, parts = self.read(source), []
        for inputs in self.inputs:
            encoded = inputs.encode(samples, self.device)
            networks = [member.network for member in self.members if member.inputs is inputs]
            bodies = [_Body(network) for network in networks if hasattr(network, "embed")]
            for values in [run_in_batches(body, encoded.values, self.device) for body in bodies] or [encoded.values]:
                parts.append(np.full((len(samples), values.shape[1]), np.nan, np.float32))
                parts[-1][encoded.usable] = values
        return np.hstack(parts)

    def read(self, source: Any, skip_broken: bool = False) -> Samples:
        is_path = isinstance(source, str | os.PathLike)
        if self.columns is None:
            samples = Samples.of_files(*open_images(source)) if is_path else samples_of_images(source)
            return check_images(samples, skip_broken, "skip_broken")
        if is_path:
            table = read_described(table_in(open_root(source), "input"), expected=self.columns)
        else:
            if not isinstance(source, pd.DataFrame):
                source = pd.DataFrame(checked_rows(source, self.columns).numpy(force=True), columns=self.columns)
            table = source.rename(columns=str).astype({"image": str} if "image" in source else {})
            table.attrs["path"] = "the data frame"
        return samples_of_table(table.drop(columns=["label", "fold", "part"], errors="ignore"), self.columns)

    def score(self, samples: Samples, explain: bool = False) -> pd.DataFrame:
        """`explain` adds the rules that decided each cell, if the model has rules."""
        made = {inputs: inputs.encode(samples, self.device) for inputs in self.inputs}
        encoded = [made[member.inputs] for member in self.members]
        n_classes = len(self.classes.names)
        logits = [
            member.logits(part, n_classes, self.device) for member, part in zip(self.members, encoded, strict=True)
        ]
        table = self.tabulate(samples, self.mean_vote(logits), encoded)
        network: Any = self.members[0].network
        if explain and len(self.members) == 1 and hasattr(network, "deciding_rules"):
            table["rules"] = ""
            if encoded[0].usable.any():
                table.loc[encoded[0].usable, "rules"] = network.cpu().deciding_rules(torch.tensor(encoded[0].values))
        return table

    def mean_vote(self, logits: list[Tensor]) -> Tensor:
        """A member that cannot score a cell leaves it to the others."""
        return torch.stack([member.vote(own) for member, own in zip(self.members, logits, strict=True)]).nanmean(0)

    def probabilities(self, vote: Tensor) -> Tensor:
        return (vote * self.scale + torch.tensor(self.bias)).softmax(1)

    def flags(self, vote: Tensor) -> Tensor:
        """A cell is cleared only if it is below the threshold and also called normal. NaN is never cleared."""
        assert self.threshold is not None
        normal = torch.tensor(self.classes.is_normal).to(vote.dtype)
        suspicion = (self.probabilities(vote) * (1 - normal)).sum(1)
        return ~((suspicion < self.threshold) & (normal[vote.argmax(1)] > 0))

    def tabulate(self, samples: Samples, vote: Tensor, encoded: list[Encoded]) -> pd.DataFrame:
        """The one table of predictions. A cell that cannot be scored stays in it, flagged for a person to see."""
        unscored = vote.isnan().any(1).numpy()
        columns: dict[str, Any] = {name: samples.table[name] for name in ("image", "label") if name in samples.table}
        columns["predicted"] = np.where(unscored, UNSCORED, np.array(self.classes.names)[vote.argmax(1).numpy()])
        probabilities = self.probabilities(vote.double()).numpy().round(8)
        table = pd.DataFrame(columns | dict(zip(self.classes.probability_columns, probabilities.T, strict=True)))
        if self.threshold is not None:
            table["flagged"] = self.flags(vote.double()).numpy()
        if self.measurers:
            table["problem"] = np.max([part.problems for part in encoded], axis=0)
        return table


def load(run: Path | str) -> Classifier:
    """A run's classifier: `cytolab.load("runs/first").predict("new_cells")`.

    For a `fold=all` run, the average of its folds' models.
    """
    files = model_files(Path(run).expanduser())
    models = [saving.load(file) for file in files]
    first = models[0]
    if not isinstance(first, Classifier):
        raise CytolabError(f"{run} holds no classifier; use a segmenter's run with `cytolab segment run=...`")
    if first.crops and "stain" not in first.crops:  # format 1 kept these in the run's settings alone
        features = read_settings(files[0].parent).get("features", {})
        first.crops |= {
            key: features[key] for key in ("stain", "pixel_size") if features.get(key) not in (None, "auto")
        }
    if len(models) == 1:
        return first
    shared: dict[str, Inputs] = {}  # the folds' outlines and frozen backbones are alike, and are the slow part
    members = [
        Member(**member.settings | {"inputs": shared.setdefault(saving.digest(member.inputs), member.inputs)})
        for model in models
        for member in model.members
    ]
    return Classifier(
        asdict(first.classes),
        members,
        float(np.mean([model.scale for model in models])),
        np.mean([model.bias for model in models], axis=0).tolist(),
        # Votes are averaged as logarithms, so thresholds are too.
        first.threshold and float(np.exp(np.log([model.threshold for model in models]).mean())),
        first.crops,
    )
