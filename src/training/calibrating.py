"""From fitted networks to a classifier: their votes, its calibration and its threshold, all set on validation."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.batches import class_weights
from ..data.folds import Fold
from ..data.reading.images import read_rgb
from ..data.reading.pixel_size import read_pixel_size
from ..evaluation.calibration import fit_calibration, safe_threshold
from ..inference.classifier import Classifier, Member


def calibrate(members: list[Member], balanced: list[bool], fold: Fold) -> tuple[Classifier, pd.DataFrame, list[str]]:
    """Also gives its predictions on validation, and notes.

    `balanced` says of each member whether it learnt as if the classes were more or less common than they are.
    """
    classes, validation, sensitivity = fold.classes, fold.part("validation"), fold.settings["sensitivity"]
    labels, notes = classes.numbers(validation.table["label"]), []
    encoded = [fold.encoded("validation", member.inputs) for member in members]
    logits = [member.logits(own, len(classes), fold.device) for member, own in zip(members, encoded, strict=True)]
    if len(members) > 1:  # each counts for what it adds, and votes with the classes balanced as a ResNet's are
        weights = fit_calibration(np.stack(logits), labels, with_bias=True)[0].tolist()
        shift = np.log(class_weights(classes.numbers(fold.part("train").table["label"])))
        members = [
            Member(member.inputs, member.network, weight, None if own else (weight * shift).tolist())
            for member, own, weight in zip(members, balanced, weights, strict=True)
        ]
    classifier = Classifier(asdict(classes), members, crops=_describe_crops(fold))
    classifier.device = fold.device
    vote = classifier.mean_vote(logits)
    scale, bias = fit_calibration(vote.numpy()[None], labels, with_bias=len(members) > 1 or balanced[0])
    classifier.scale, classifier.bias = scale.item(), bias.tolist()
    if classes.screens:
        abnormal = ~np.array(classes.is_normal)[labels]
        suspicion = classes.suspicion(classifier.probabilities(vote.double()).numpy())
        groups = validation.table["group"].to_numpy()
        classifier.threshold, vouched = safe_threshold(
            suspicion[abnormal], labels[abnormal], groups[abnormal], sensitivity
        )
        if not vouched:
            notes.append(
                f"Validation has only {abnormal.sum()} abnormal cells, too few to vouch for {sensitivity:.0%} "
                "sensitivity; the threshold lies below them all."
            )
    return classifier, classifier.tabulate(validation, vote, encoded), notes


def _describe_crops(fold: Fold) -> dict[str, Any] | None:
    if fold.samples.values is not None:
        return None
    from ..segmentation.fields.finding import MOST_DESCRIBED, describe_crops

    # Samples are in the order of their digests, which is as good as random.
    paths = fold.part("train").table["path"].iloc[:MOST_DESCRIBED]
    stated = {read_pixel_size(path) if isinstance(path, Path) else None for path in paths}
    own = fold.settings["features"]
    pixel_size = own["pixel_size"] or (stated.pop() if len(stated) == 1 else None)
    return describe_crops([read_rgb(path) for path in paths], own["stain"], pixel_size)
