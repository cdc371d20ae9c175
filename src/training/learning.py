"""From one fold's training and validation cells to a calibrated classifier. Test cells never come here."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..data.batches import class_weights
from ..data.classes import Classes
from ..data.inputs import Encoded, Inputs
from ..data.samples import Samples
from ..errors import CytolabError, some_of
from ..evaluation.calibration import fit_calibration, safe_threshold
from ..inference.classifier import Classifier, Member
from ..models import saving
from ..models.batching import best_device
from ..models.task import Learner, Part, Task
from .fitting import CHECKPOINTS, Fitter


@dataclass(frozen=True)
class MemberRecipe:
    name: str
    learner: Learner
    make_inputs: Callable[[Samples], Inputs]
    """Given the training cells."""

    @property
    def shifts_priors(self) -> bool:
        """Whether it learns as if the classes were more or less common than they are."""
        return getattr(self.learner, "shifts_priors", False)


@dataclass(frozen=True)
class Recipe:
    members: list[MemberRecipe]
    seed: int = 0
    sensitivity: float = 0.95
    trainer: dict[str, Any] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return best_device(self.trainer.get("accelerator", "auto"))


@dataclass
class Learnt:
    classifier: Classifier
    validation: pd.DataFrame
    history: list[dict[str, Any]]
    notes: list[str]


def learn(recipe: Recipe, train: Samples, validation: Samples, classes: Classes, folder: Path) -> Learnt:
    labels = classes.numbers(validation.table["label"])
    members, encoded, logits, history, notes = [], [], [], [], []
    for member_recipe in recipe.members:
        fitted = fit_member(recipe, member_recipe, train, validation, classes, folder)
        member = Member(fitted["inputs"], fitted["network"])
        encoded.append(member.inputs.encode(validation, recipe.device))
        logits.append(member.logits(encoded[-1], len(classes.names), recipe.device))
        members.append(member)
        history += [{"model": member_recipe.name, **row} for row in fitted["history"]]
        notes += fitted["notes"]
    if len(members) > 1:
        members = _weighted(members, recipe, logits, labels, classes.numbers(train.table["label"]))
    classifier = Classifier(asdict(classes), members)
    classifier.device = recipe.device
    vote = classifier.mean_vote(logits)
    shifted = len(members) > 1 or recipe.members[0].shifts_priors
    scale, bias = fit_calibration(vote.numpy()[None], labels, shifted)
    classifier.scale, classifier.bias = scale.item(), bias.tolist()
    if classes.screens:
        abnormal = ~np.array(classes.is_normal)[labels]
        suspicion = classes.suspicion(classifier.probabilities(vote.double()).numpy())
        groups = validation.table["group"].to_numpy()
        classifier.threshold, vouched = safe_threshold(
            suspicion[abnormal], labels[abnormal], groups[abnormal], recipe.sensitivity
        )
        if not vouched:
            notes.append(
                f"Validation has only {abnormal.sum()} abnormal cells, too few to vouch for {recipe.sensitivity:.0%} "
                "sensitivity; the threshold lies below them all."
            )
    return Learnt(classifier, classifier.tabulate(validation, vote, encoded), history, notes)


def fit_member(
    recipe: Recipe, member: MemberRecipe, train: Samples, validation: Samples, classes: Classes, folder: Path
) -> dict[str, Any]:
    """A member of an ensemble is kept once fitted, so that a stop in a later one does not cost it."""
    kept = folder / CHECKPOINTS / f"{member.name}.pt"
    if kept.exists():
        return saving.unpack(torch.load(kept, weights_only=True))
    torch.manual_seed(recipe.seed)
    inputs = member.make_inputs(train)
    encoded = [inputs.encode(samples, recipe.device) for samples in (train, validation)]
    parts = [_part(*pair, classes) for pair in zip((train, validation), encoded, strict=True)]
    if not len(parts[1].labels) or len(set(parts[0].labels)) < len(classes.names):
        problem = max(part.problems.max() for part in encoded)
        raise CytolabError(f"too few cells can be measured to train on ({problem}); supply masks, or use model=resnet")
    fitter = Fitter(folder, member.name, recipe.trainer)
    torch.manual_seed(recipe.seed)  # again, as a cache that was filled above may have drawn numbers
    network = member.learner(Task(parts[0], parts[1], classes, inputs.names, recipe.seed, fitter))
    left_out = train.table["image"][~encoded[0].usable]
    notes = [f"{len(left_out)} training cells could not be measured, and were not learnt: {some_of(left_out)}."]
    fitted = {"inputs": inputs, "network": network, "history": fitter.history, "notes": notes[: len(left_out)]}
    if len(recipe.members) > 1:
        saving.write_tensors(saving.pack(fitted), kept)
    return fitted


def _part(samples: Samples, encoded: Encoded, classes: Classes) -> Part:
    return Part(encoded.values, classes.numbers(samples.table["label"])[encoded.usable])


def _weighted(
    members: list[Member], recipe: Recipe, logits: list[torch.Tensor], labels: np.ndarray, train_labels: np.ndarray
) -> list[Member]:
    """A member counts for what it adds on validation, and votes with the classes balanced as a ResNet's are."""
    weights = fit_calibration(np.stack(logits), labels, with_bias=True)[0].tolist()
    shift = np.log(class_weights(train_labels))
    return [
        Member(member.inputs, member.network, weight, None if own.shifts_priors else (weight * shift).tolist())
        for member, own, weight in zip(members, recipe.members, weights, strict=True)
    ]
