"""From fitted networks to a classifier: their votes, its calibration, threshold and familiarity, set on validation."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.classes import Classes
from ..data.feeding.batches import class_weights
from ..data.feeding.inputs import Pixels
from ..data.folds import Fold
from ..data.reading.checking import depth_of
from ..data.reading.images import read_rgb
from ..data.reading.pixel_size import read_pixel_size
from ..data.samples import Samples
from ..evaluation.calibration import fit_calibration, safe_threshold
from ..inference.classifier import Classifier
from ..inference.counts import counting_rule
from ..inference.familiar import UNFAMILIAR_SHARE
from ..inference.members import Member, on_usable
from ..models.familiarity import Appearance, Familiarity

_MOST_REMEMBERED = 1000
_LEAST_ROUNDING = 0.06  # what bf16 costs, where the machine that trained has none to measure it with


def calibrate(members: list[Member], balanced: list[bool], fold: Fold) -> tuple[Classifier, pd.DataFrame, list[str]]:
    """Also gives its predictions on validation, and notes.

    `balanced` says of each member whether it learnt as if the classes were more or less common than they are.
    """
    classes, validation = fold.classes, fold.part("validation")
    labels, count = classes.numbers(validation.table["label"]), len(classes)
    crops = training_crops(fold)
    for member in members:
        learn_familiarity(member, fold)
        member.softens = bool(crops and crops["stain"] == "giemsa")  # in Pap cells, fine chromatin is the evidence
    encoded = [fold.encoded("validation", member.inputs) for member in members]
    views = [
        torch.stack([member.answers(own, [view], fold.device, quick=False) for view in range(member.network.views)])
        for member, own in zip(members, encoded, strict=True)
    ]
    answers = torch.stack([torch.cat([own[:, :, :count].mean(0), own[0, :, count:]], 1) for own in views])
    if len(members) > 1:  # each counts for what it adds, and votes with the classes balanced as a ResNet's are
        weights = fit_calibration(answers[:, :, :count].numpy(), labels, with_bias=True)[0].tolist()
        shift = np.log(class_weights(classes.numbers(fold.part("train").table["label"])))
        for member, own, weight in zip(members, balanced, weights, strict=True):
            member.weight, member.shift = weight, None if own else (weight * shift).tolist()
    classifier = Classifier(asdict(classes), members, crops=crops, familiar=familiar_limit(answers))
    classifier.device = fold.device
    vote = classifier.mean_vote(answers)
    scale, bias = fit_calibration(vote.numpy()[None], labels, with_bias=len(members) > 1 or balanced[0])
    classifier.scale, classifier.bias = scale.item(), bias.tolist()
    probabilities = classifier.probabilities(vote.double()).numpy()
    classifier.threshold, notes = set_threshold(classes, probabilities, validation.table, fold.settings["sensitivity"])
    if any(member.hastened(fold.device) is not member.network for member in members):
        quick = [
            own.answers(inputs, [0], fold.device, quick=True) for own, inputs in zip(members, encoded, strict=True)
        ]
        classifier.noise = _noise(classifier, vote, views, quick)
    table = classifier.tabulate(validation, answers, encoded)
    if not classes.screens:
        classifier.counting = counting_rule(labels, classes.numbers(table["predicted"]), count)
    return classifier, table, notes


def set_threshold(
    classes: Classes, probabilities: np.ndarray, table: pd.DataFrame, sensitivity: float, unit: str = "cells"
) -> tuple[float | None, list[str]]:
    """`table` has the `label` and `group` of what was held out. Also gives notes."""
    if not classes.screens:
        return None, []
    labels = classes.numbers(table["label"])
    abnormal = ~np.array(classes.is_normal)[labels]
    scores, groups = classes.suspicion(probabilities)[abnormal], table["group"].to_numpy()[abnormal]
    threshold, vouched = safe_threshold(scores, labels[abnormal], groups, sensitivity)
    note = (
        f"Validation has only {abnormal.sum()} abnormal {unit}, too few to vouch for {sensitivity:.0%} "
        "sensitivity; the threshold lies below them all."
    )
    return threshold, [] if vouched else [note]


def learn_familiarity(member: Member, fold: Fold) -> None:
    # Samples are in the order of their digests, which is as good as random.
    encoded, labels = fold.encoded("train", member.inputs), fold.classes.numbers(fold.part("train").table["label"])
    some = torch.tensor(encoded.usable & (encoded.usable.cumsum() <= _MOST_REMEMBERED))
    vectors = member.vectors(encoded, fold.device, some)
    member.familiarity = Familiarity.of(vectors, torch.tensor(labels)[some], len(fold.classes))
    if isinstance(member.inputs, Pixels):
        looks = on_usable(Appearance(), encoded, fold.device, some)
        member.appearance = Familiarity.of(looks, torch.zeros(len(looks), dtype=torch.long), 1)


def familiar_limit(answers: Tensor) -> float:
    """The distance that a new cell like these held-out ones exceeds with the chance UNFAMILIAR_SHARE."""
    distances = answers[:, :, -2].nanmean(0).numpy()
    return float(np.nanquantile(distances, 1 - UNFAMILIAR_SHARE, method="weibull")) + 1e-3


def describe_crops(samples: Samples, stain: str, pixel_size: float | None) -> dict[str, Any] | None:
    if samples.values is not None:
        return None
    from ..segmentation.fields import crops

    some = samples.table.head(crops.MOST_DESCRIBED)
    stated = {read_pixel_size(path) if isinstance(path, Path) else None for path in some["path"]}
    stated = set(some["pixel_size"]) if "pixel_size" in some else stated
    pixel_size = pixel_size or (stated.pop() if len(stated) == 1 else None)
    return crops.describe_crops([read_rgb(path) for path in some["path"]], stain, pixel_size) | {
        "depth": depth_of(samples.table.get("source", samples.table["path"]))
    }


def training_crops(fold: Fold) -> dict[str, Any] | None:
    own = fold.settings["features"]
    return describe_crops(fold.part("train"), own["stain"], own["pixel_size"])


def _noise(classifier: Classifier, vote: Tensor, views: list[Tensor], quick: list[Tensor]) -> dict[str, float]:
    """Of the call's lead or of the suspicion, whichever moves more, in the half of the cells closest to a change."""
    margin = classifier.margin(vote)
    close, rivals = margin <= margin.nanmedian(), vote.topk(2).indices

    def leads(answers: list[Tensor]) -> Tensor:
        own = classifier.mean_vote(answers)
        flag = [] if classifier.threshold is None else [classifier.above_threshold(own)]
        return torch.stack([own.gather(1, rivals).diff()[:, 0], *flag])[:, close]

    seen = torch.stack([leads([own[view % len(own)] for own in views]) for view in range(max(map(len, views)))])
    spread = math.sqrt(seen.var(0).mean(1).max()) if len(seen) > 1 else 0.0
    rounding = float((leads(quick) - seen[0]).square().mean(1).max().sqrt().nan_to_num(math.inf))
    return {"view": spread, "rounding": max(_LEAST_ROUNDING, 2 * rounding)}
