"""Training from marked fields: a finder, then a classifier of what it finds, scored from the picture to the answer."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...data.classes import NO_CELL, Classes
from ...data.data_sets import DataSet
from ...data.feeding.batches import BalancedSampler, Batches, batch_loader
from ...data.fields.cutting import nucleus_radius, with_crops
from ...data.fields.patches import Patches
from ...data.fields.scenes import open_scene
from ...data.folds import Fold
from ...data.reading.checking import check_images
from ...data.samples import Samples
from ...errors import CytolabError
from ...evaluation.calibration import HIGHEST_THRESHOLD, fit_calibration
from ...evaluation.detection import described_finds, match, of_marks, read_finds, record_screening
from ...inference.classifier import Classifier
from ...inference.fields.locating import LearntLocator, finder_of
from ...inference.fields.screener import Screener, finder_votes
from ...models import saving
from ...models.batching import side_by_side
from ...models.checks import require_number
from ...models.finder.network import CROP_SEEN_AS, Finder
from ...models.network import seeded
from ..calibrating import set_threshold
from ..run_folder import fitted_file
from .classification import Classification

_BATCH_SIZE, _EPOCHS = 16, 5
_LEAST_HEAT = 0.08
_MOST_FLAGGED = 1 / 3
_FOUND_OVER_WRONG = 12
"""A marked cell that is lost weighs as much as so many finds with no mark, which may well be cells."""


class Screening(Classification):
    spreads_over_devices = False

    def classes_of(self, fold: Fold) -> Classes:
        vocabulary = DataSet.of(self.settings["data"] | {"root": None}).vocabulary
        if NO_CELL in (labels := self.samples.table["label"].unique()):
            raise CytolabError(f"'{NO_CELL}' is what unmarked places are called; remove those marks, or rename them")
        return vocabulary.describe(labels, fewest=1).with_no_cell(is_normal=bool(vocabulary.normal))

    def check_data(self) -> None:
        require_number("finder.duration", self.settings["finder"]["duration"])
        model = self.settings["model"]
        if len(self.classes_of(next(iter(self.folds.values())))) == 2 and "loss" in model:
            model["loss"] = "plain"  # a cell or none: there is no order of severity to ask for
        super().check_data()

    def fit(self, fold: Fold, folder: Path) -> tuple[Classifier, pd.DataFrame, dict[str, Any]]:
        finder = self._finder(fold, folder)
        enlarged = Fold(_with_wrong_finds(fold, finder), fold.settings, fold.device)
        enlarged.classes = fold.classes
        classifier, _, record = super().fit(enlarged, folder)
        marks = fold.part("validation").table
        classifier.screening, notes = _rule(classifier, finder, marks, fold.settings["sensitivity"])
        record["notes"] = [note for note in record["notes"] if not note.startswith("Validation has")] + notes
        validation = of_marks(marks, Screener(classifier).in_marked_areas(marks), fold.classes)
        return classifier, validation, record | {"threshold": classifier.screening["threshold"]}

    def tested(self, classifier: Classifier, fold: Fold, folder: Path) -> dict[str, Any]:
        return score_fields(Screener(classifier), fold.part("test"), folder)

    def pool(self, samples: Samples) -> dict[str, Any]:
        finds = pd.concat([read_finds(at) for at in self.folders.values()])
        return record_screening(self.folder, self.pooled_predictions(samples), finds, samples, self.classes)

    def _finder(self, fold: Fold, folder: Path) -> Finder:
        own, kept_at = self.settings["finder"], fitted_file(folder, "finder")
        if own["run"]:
            finder = finder_of(own["run"])
            if seen := len({*finder.fields["digests"]} & {*fold.part("test").table["area_digest"]}):
                raise CytolabError(
                    f"finder.run={own['run']} learnt {seen} of the test fields, which leaks; leave it out"
                )
            return finder
        if not kept_at.exists():
            saving.write_tensors(saving.pack(fit_finder(fold, folder, self.trainer)), kept_at)
        return saving.unpack(saving.read_checkpoint(kept_at))


def score_fields(screener: Screener, marks: Samples, folder: Path) -> dict[str, Any]:
    classes, finds = screener.classes.with_no_cell(), screener.in_marked_areas(marks.table)
    predictions = of_marks(marks.table, finds, classes)
    return record_screening(folder, predictions, described_finds(marks.table, finds, classes), marks, classes)


def fit_finder(fold: Fold, folder: Path, trainer: dict[str, Any]) -> Finder:
    from ...data.feeding.augment import for_finding
    from ...models.finder.module import FinderModule
    from ..fitting import fit

    own, seed, marks = fold.settings["finder"], fold.settings["seed"], fold.part("train").table
    crop, sides = int(marks["width"].iloc[0]), (marks["side"] * marks["scale"])[marks["side"] > 0]
    shrink, boxed = max(1, round(crop / CROP_SEEN_AS)), 2 * len(sides) > len(marks)
    fields = {
        "digests": sorted({*marks["area_digest"]}),
        "crop": crop,
        "pixel_size": marks["pixel_size"].iloc[0] and float(marks["pixel_size"].iloc[0]),
        "nucleus_radius": nucleus_radius(own.pixels for own in marks["path"].head(200)),
        "cell_radius": float(sides.median() / 2 if boxed else crop / 5),
    }
    with seeded(seed):
        spacing = float(0.4 * sides.quantile(0.1) if boxed else 0.1 * crop) / shrink
        finder = Finder(shrink, spacing, _LEAST_HEAT, fields, own["weights"] or own["pretrained"])
    steps = max(1, round(own["duration"] * np.clip(25 * len(marks) ** 0.5, 400, 3000) / _EPOCHS))
    abnormal = ~marks["label"].isin(fold.classes.normal).to_numpy() & fold.classes.screens
    patches = Patches(marks, abnormal, shrink, 2 * _EPOCHS * steps * _BATCH_SIZE, seed)
    no_labels = np.zeros(len(patches), int)
    sampler = BalancedSampler(no_labels, _BATCH_SIZE, 0, seed)
    arguments = {"precision": "fastest"} | {key: trainer[key] for key in ("accelerator", "precision") if key in trainer}
    arguments |= {"max_epochs": _EPOCHS, "limit_train_batches": steps}
    loader = batch_loader(Batches(patches, no_labels, for_finding(own["stain"])), sampler)
    fit(FinderModule(finder, own["lr"]), [loader], folder, "finder", seed, arguments)
    held_out = fold.part("validation").table
    finds = _peaks(finder, held_out, fold, _LEAST_HEAT)
    heat = 1 / (1 + np.exp(-finds[["is_cell", "is_abnormal"]].max(axis=1).to_numpy()))
    fields["sure"] = max(_LEAST_HEAT, _best_cut(heat, match(held_out, finds)))
    return finder.cpu()


def _peaks(finder: Finder, marks: pd.DataFrame, fold: Fold, least: float) -> pd.DataFrame:
    """The finds in the marked areas, in the files' pixels, each with the columns of its area's first mark."""
    crops = {"width": finder.fields["crop"], "height": finder.fields["crop"], "fitted": 0}
    locator = LearntLocator(crops, finder, fold.device, "")
    locator.least = least

    def in_area(first: dict[Any, Any]) -> pd.DataFrame:
        scene, scale = open_scene(first["source"]), first["scale"]
        finds = pd.concat([locator.cells(scene, tile, scale)[0] for tile in locator.tiles(first["area"])])
        return pd.DataFrame([first] * len(finds), columns=list(first)).assign(
            x=finds["x"].to_numpy() / scale,
            y=finds["y"].to_numpy() / scale,
            **finds.reindex(columns=["is_cell", "is_abnormal"]).to_dict("list"),
        )

    areas = marks.drop_duplicates(["field", "area"]).to_dict("records")
    return pd.concat(side_by_side(in_area, areas), ignore_index=True)


def _with_wrong_finds(fold: Fold, finder: Finder) -> Samples:
    """Adds crops of what the finder finds where there is no mark, but not where it is sure of a cell."""
    tables, random = [fold.samples.table], np.random.default_rng(fold.settings["seed"])
    for part in ("train", "validation"):
        marks = fold.part(part).table
        finds = _peaks(finder, marks, fold, 1e-6)
        apart = np.ones(len(finds), bool)
        for field, rows in finds.groupby("field").indices.items():
            own = marks[marks["field"] == field]
            offsets = finds[["x", "y"]].to_numpy(float)[rows, None] - own[["x", "y"]].to_numpy(float)
            apart[rows] = (1.5 * own["reach"].to_numpy() < np.hypot(*offsets.T).T).all(axis=1)
        is_cell, is_abnormal = (1 / (1 + np.exp(-finds[name].to_numpy(float))) for name in ("is_cell", "is_abnormal"))
        suspect = finds["field"].isin(marks["field"][~marks["label"].isin(fold.classes.normal)]).to_numpy()
        # Where no cell is abnormal, whatever looks so is a false alarm. Elsewhere it may be a cell with no mark.
        wrong = np.where(is_abnormal > 0.15, ~suspect, is_cell < 0.35) & apart
        chance = np.maximum(is_cell, 2 * is_abnormal) ** 2 * wrong
        count = min(int(np.count_nonzero(chance)), max(len(marks) // 3, min(len(marks), 200)))
        if not count and part == "train":
            raise CytolabError("every place in the fields is near a mark; for cells that are cut out, set fields=false")
        chosen = finds.iloc[random.choice(len(finds), count, False, chance / chance.sum()) if count else []]
        names = chosen["field"] + "@" + chosen["x"].astype(str) + "," + chosen["y"].astype(str)
        chosen = chosen.assign(label=NO_CELL, image=names).drop(columns=["is_cell", "is_abnormal"])
        if count:
            crops = with_crops(Samples(chosen.reset_index(drop=True)), int(marks["width"].iloc[0]))
            tables.append(check_images(crops, False).table)
    return replace(fold.samples, table=pd.concat(tables).sort_values("digest", kind="stable", ignore_index=True))


def _rule(
    classifier: Classifier, finder: Finder, marks: pd.DataFrame, sensitivity: float
) -> tuple[dict[str, Any], list[str]]:
    """How much the classifier and each map count, and the thresholds for flagging and for keeping a find."""
    classes = classifier.classes
    nothing = [0.0] * len(classes)
    alone = {
        "finder": finder,
        "weights": [1, 0, 0],
        "bias": nothing,
        "shift": nothing,
        "threshold": classifier.threshold,
    }
    finds = Screener(classifier.changed(screening=alone)).in_marked_areas(marks, rejecting=False)
    if not len(finds):
        raise CytolabError(
            "the finder finds nothing in the validation fields; mark more cells, or raise finder.duration"
        )
    matched, labels = match(marks, finds), np.full(len(finds), len(classes) - 1)
    labels[matched[matched >= 0]] = classes.numbers(marks["label"])[matched >= 0]
    own = np.log(finds[classes.probability_columns].to_numpy(float).clip(min=1e-8))
    votes = np.concatenate([own[None], finder_votes(finds, classes)])
    scales, bias = fit_calibration(votes, labels, with_bias=True)
    weights = scales / len(votes)
    logits = np.tensordot(weights, votes, 1) + bias
    finds[classes.probability_columns] = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    predictions = of_marks(marks, finds, classes)
    threshold, notes = _threshold(predictions, classes, sensitivity)
    keep = _best_cut(1 - finds[f"p_{NO_CELL}"].to_numpy(), matched)
    # As on crops, the call treats the classes of cells as equally common.
    counts = np.bincount(labels, minlength=len(classes))[:-1] + 1
    shift = [*np.log(counts.max() / counts).clip(max=3).tolist(), 0.0]
    rule = {"weights": weights.tolist(), "bias": bias.tolist(), "shift": shift, "threshold": threshold, "keep": keep}
    return {"finder": finder, **rule}, notes


def _threshold(predictions: pd.DataFrame, classes: Classes, sensitivity: float) -> tuple[float | None, list[str]]:
    """Cells that were never found use up the misses that are allowed, and the rest may leave no room for a margin.

    So the margin is given up where it would flag over a third of the normal cells.
    """
    probabilities = predictions[classes.probability_columns].to_numpy(float)
    threshold, notes = set_threshold(classes, probabilities, predictions, sensitivity)
    if threshold is None:
        return None, []
    scores, normal = classes.suspicion(probabilities), predictions["label"].isin(classes.normal).to_numpy()
    lowest = np.sort(scores[~normal])
    bearable = np.quantile(scores[normal], 1 - _MOST_FLAGGED) if normal.any() else min(lowest[lowest > 0], default=0)
    unmargined = lowest[max(0, int((1 - sensitivity) * (len(lowest) + 1)) - 1)] if len(lowest) else threshold
    raised = min(unmargined or bearable, bearable, HIGHEST_THRESHOLD) * (1 - 1e-4)
    if raised <= threshold:
        return threshold, notes
    return float(raised), [
        f"The threshold flags {(lowest >= raised).mean():.1%} of the abnormal validation cells, of which "
        f"{(lowest == 0).mean():.1%} were never found. It has no margin to vouch for {sensitivity:.0%} on new fields, "
        "as one would flag over a third of the normal cells."
    ]


def _best_cut(scores: np.ndarray, matched: np.ndarray) -> float:
    """The chance above which to keep a find: the middle, in logits, of the gap where the errors cost least."""
    order = np.argsort(scores)
    marked = np.isin(order, matched)
    cost = np.cumsum([0, *np.where(marked, _FOUND_OVER_WRONG, -1)])
    ends = np.clip([0.01, *scores[order], 0.99], 0.01, 0.99)[cost.argmin() :][:2]
    return min(0.5, float(1 / (1 + np.sqrt(np.prod(1 / ends - 1)))))
