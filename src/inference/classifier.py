"""The model that a run saves: its networks, classes, calibration and threshold."""

import inspect
import math
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.classes import Classes
from ..data.data_sets import samples_of_table, table_in
from ..data.feeding.inputs import Columns, Encoded, Inputs
from ..data.reading.arrays import samples_of_images
from ..data.reading.checking import check_images
from ..data.reading.images import FORMAT_1
from ..data.reading.labels import read_described
from ..data.reading.sources import open_images, open_root
from ..data.samples import Samples
from ..errors import CytolabError
from ..hardware import best_device
from ..models import saving
from ..models.tabular.scaling import checked_rows
from ..outputs import model_files, read_settings
from .members import Calling, Member, on_usable
from .scale import at_training_scale, with_resampling

if TYPE_CHECKING:
    from ..features.measuring import Measurer

UNSCORED = "not scored"
_DOUBT = 3.0
"""How many standard deviations from a change of its call a cell must be, for the other views to be spared."""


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
        familiar: float | None = None,
        noise: dict[str, float] | None = None,
        counting: dict[str, Any] | None = None,
        screening: dict[str, Any] | None = None,
        diagnosis: dict[str, Any] | None = None,
    ) -> None:
        self.classes, self.members = Classes(**classes), members
        self.scale, self.bias, self.threshold = scale, bias or [0.0] * len(self.classes.names), threshold
        self.crops = crops
        """What the training crops were like, for cutting new ones from a field."""
        self.familiar = familiar
        """The logarithm of the distance at which a cell becomes unfamiliar."""
        self.noise = noise
        """How far a `view`, and `rounding` to fewer digits, moved the votes on validation."""
        self.counting = counting
        """Its `confusion` on validation, and whether it `corrects` counts by that."""
        self.screening = screening
        """For a model that learnt from marked fields: its `finder`, and how the two judge a find together."""
        self.diagnosis = diagnosis
        """For a model that learnt diagnoses: the `scale`, `bias` and `threshold` for a patient."""
        self.device = best_device()
        self.exact = False
        """True gives every cell every view, in float32."""

    @property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        kept = list(inspect.signature(Classifier).parameters)[1:]
        return {"classes": asdict(self.classes), **{name: getattr(self, name) for name in kept}}

    def changed(self, **settings: Any) -> Classifier:
        """A copy that shares its networks."""
        other = Classifier(**self.settings | settings)
        other.device, other.exact = self.device, self.exact
        return other

    @property
    def columns(self) -> list[str] | None:
        """The table's columns, for a model that was trained on a table."""
        inputs = self.members[0].inputs
        return inputs.names if isinstance(inputs, Columns) else None

    @property
    def depth(self) -> int | None:
        """The bits that the training images used, if they were deep and declared none."""
        return (self.crops or {}).get("depth")

    @property
    def inputs(self) -> list[Inputs]:
        """Each once, however many members share it."""
        return list(dict.fromkeys(member.inputs for member in self.members))

    @property
    def measurers(self) -> list[Measurer]:
        return [inputs.measurer for inputs in self.inputs if hasattr(inputs, "measurer")]

    def predict(self, source: Any, pixel_size: float | None = None) -> pd.DataFrame:
        """A row for each image, or for each row of a table.

        Images are a file, folder or zip; an array, a tensor or a PIL image; a list or a batch of those; or a data frame
        with an `image` column. A table is a file, a data frame, or an N×F array in the order of `columns`.
        `pixel_size` is the images' µm per pixel, by default what their files state.
        """
        return self.score(with_resampling(self.read(source), self.crops, pixel_size))

    def embed(self, source: Any) -> np.ndarray:
        """N×D, in the order of `predict`: what each network's head sees. NaN for a cell that cannot be measured."""
        samples, parts = self.read(source), []
        for inputs in self.inputs:
            encoded = inputs.encode(samples, self.device)
            networks = [member.network for member in self.members if member.inputs is inputs]
            bodies: list[Any] = [Calling(own, lambda own, x: own.embed(x)) for own in networks if hasattr(own, "embed")]
            for body in bodies or [torch.nn.Identity()]:
                values = on_usable(body, encoded, self.device)
                parts.append(values if bodies else values.expand(-1, len(inputs.names)))
        return torch.cat(parts, 1).numpy()

    def read(self, source: Any, skip_broken: bool = False) -> Samples:
        is_path = isinstance(source, str | os.PathLike)
        if self.columns is None:
            if not isinstance(source, Samples):
                source = Samples.of_files(*open_images(source)) if is_path else samples_of_images(source)
            return check_images(source, skip_broken, "skip_broken", self.depth)
        if is_path:
            table = read_described(table_in(open_root(source), "input"), expected=self.columns)
        else:
            if not isinstance(source, pd.DataFrame):
                source = pd.DataFrame(checked_rows(source, self.columns).numpy(force=True), columns=self.columns)
            table = source.rename(columns=str).astype({"image": str} if "image" in source else {})
            table.attrs["path"] = "the data frame"
        return samples_of_table(table.drop(columns=["label", "fold", "part"], errors="ignore"), self.columns)

    def score(self, samples: Samples, explain: bool = False, evidence: Tensor | float = 0.0) -> pd.DataFrame:
        """`explain` adds the rules that decided each cell, if the model has rules. `evidence` is added to the vote."""
        encoded = self.encode(samples)
        table = self.tabulate(samples, self.answers(encoded, evidence), encoded, evidence)
        network: Any = self.members[0].network
        if explain and len(self.members) == 1 and hasattr(network, "deciding_rules"):
            table["rules"] = ""
            if encoded[0].usable.any():
                table.loc[encoded[0].usable, "rules"] = network.cpu().deciding_rules(torch.tensor(encoded[0].values))
        return table

    def encode(self, samples: Samples) -> list[Encoded]:
        """For each member."""
        if "resampling" in samples.table:
            samples = at_training_scale(samples, self.crops or {})
        made = {inputs: inputs.encode(samples, self.device) for inputs in self.inputs}
        return [made[member.inputs] for member in self.members]

    def answers(self, encoded: list[Encoded], evidence: Tensor | float = 0.0) -> Tensor:
        """members × cells × the columns of `Answering`.

        Each cell is looked at quickly, again and again until its call and its flag are beyond doubt. If they still are
        not after the last view, it is scored in float32.
        """
        shape = len(self.members), len(encoded[0].problems), len(self.classes) + 2
        answers, doubtful = torch.zeros(shape), torch.ones(shape[1], dtype=torch.bool)
        everyone = list(zip(answers, self.members, encoded, strict=True))
        views = max(member.network.views for member in self.members)
        for view in range(views if self.noise and not self.exact else 0):
            for own, member, inputs in everyone:
                if view < member.network.views:
                    new = member.answers(inputs, [view], self.device, doubtful, quick=True)
                    own[doubtful] = own[doubtful].lerp(
                        new, torch.tensor([1 / (view + 1)] * len(self.classes) + [not view] * 2)
                    )
            assert self.noise
            sway = _DOUBT * self.noise["view"] * math.sqrt(1 / (view + 1) - 1 / views) + self.noise["rounding"]
            doubtful &= ~(self.margin(self.mean_vote(answers) + evidence) > sway)  # half precision may overflow
        for own, member, inputs in everyone:
            own[doubtful] = member.answers(inputs, range(member.network.views), self.device, doubtful, quick=False)
        return answers

    def margin(self, vote: Tensor) -> Tensor:
        """How far each vote must move to change the call or the flag."""
        first, second = vote.topk(2).values.T
        if self.threshold is None:
            return first - second
        called_normal = torch.tensor(self.classes.is_normal)[vote.argmax(1)]
        return torch.where(called_normal, self.above_threshold(vote).abs().minimum(first - second), first - second)

    def above_threshold(self, vote: Tensor) -> Tensor:
        """How far the suspicion lies above the threshold, in the units of the vote."""
        assert self.threshold is not None
        normal, logits = torch.tensor(self.classes.is_normal), vote * self.scale + torch.tensor(self.bias)
        odds = logits[:, ~normal].logsumexp(1) - logits[:, normal].logsumexp(1)
        return (odds - math.log(self.threshold / (1 - self.threshold))) / self.scale

    def mean_vote(self, answers: Iterable[Tensor]) -> Tensor:
        """A member that cannot score a cell leaves it to the others."""
        votes = [member.vote(own[:, : len(self.classes)]) for member, own in zip(self.members, answers, strict=True)]
        return torch.stack(votes).nanmean(0)

    def strangeness(self, answers: Tensor) -> Tensor:
        """Above 1, a cell is unfamiliar."""
        assert self.familiar is not None
        return (answers[:, :, -2].nanmean(0) - self.familiar).exp()

    def probabilities(self, vote: Tensor) -> Tensor:
        return (vote * self.scale + torch.tensor(self.bias)).softmax(1)

    def flags(self, vote: Tensor) -> Tensor:
        """A cell is cleared only if it is below the threshold and also called normal. NaN is never cleared."""
        assert self.threshold is not None
        normal = torch.tensor(self.classes.is_normal).to(vote.dtype)
        suspicion = (self.probabilities(vote) * (1 - normal)).sum(1)
        return ~((suspicion < self.threshold) & (normal[vote.argmax(1)] > 0))

    def tabulate(
        self, samples: Samples, answers: Tensor, encoded: list[Encoded], evidence: Tensor | float = 0.0
    ) -> pd.DataFrame:
        """The one table of predictions. A cell that cannot be scored stays in it, flagged for a person to see."""
        table = self.calls(samples.table.filter(["image", "label"]), self.mean_vote(answers) + evidence)
        if self.measurers:
            table["problem"] = np.max([part.problems for part in encoded], axis=0)
        if self.familiar is not None:
            table["strangeness"] = self.strangeness(answers).double().numpy().round(6)
            table["unfamiliar"] = ~(table["strangeness"] <= 1)
        if any(hasattr(member.network, "attention") for member in self.members):
            table["attention"] = answers[:, :, -1].nanmean(0).exp().double().numpy().round(5)
        if "group" in samples.table and not samples.table["group"].isin(samples.table.get("digest", ())).all():
            table["group"] = samples.table["group"]
        return table

    def calls(self, named: pd.DataFrame, vote: Tensor) -> pd.DataFrame:
        """Adds `predicted`, each class's probability and, if there is a threshold, `flagged`."""
        predicted = np.where(vote.isnan().any(1), UNSCORED, np.array(self.classes.names)[vote.argmax(1).numpy()])
        probabilities = self.probabilities(vote.double()).numpy().round(8)
        table = named.assign(
            predicted=predicted, **dict(zip(self.classes.probability_columns, probabilities.T, strict=True))
        )
        return table if self.threshold is None else table.assign(flagged=self.flags(vote.double()).numpy())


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
        first.crops |= {"depth": FORMAT_1} | {
            key: features[key] for key in ("stain", "pixel_size") if features.get(key) not in (None, "auto")
        }
    return first if len(models) == 1 else _averaged(models)


def _averaged(models: list[Classifier]) -> Classifier:
    """A laboratory's fold may lack the classes that only that laboratory has, and then takes no part."""
    models = [model for model in models if model.classes == max((own.classes for own in models), key=len)]
    shared: dict[str, Inputs] = {}  # the folds' outlines and frozen backbones are alike, and are the slow part
    members = [member for model in models for member in model.members]
    for member in members:
        member.inputs = shared.setdefault(saving.digest(member.inputs), member.inputs)

    def mean(key: str, values: list[Any]) -> Any:
        if isinstance(values[0], dict) and key not in ("crops", "counting", "fields"):
            return {name: mean(name, [own[name] for own in values]) for name in values[0]}
        if key == "threshold" and values[0]:  # votes are averaged as logarithms, so thresholds are too
            return float(np.exp(np.log(values).mean()))
        is_number = isinstance(values[0], float) or key in ("bias", "weights", "shift")
        return np.mean(values, axis=0).tolist() if is_number else values[0]

    settings = [model.settings | {"classes": None} for model in models]
    return Classifier(**mean("", settings) | {"classes": asdict(models[0].classes), "members": members})
