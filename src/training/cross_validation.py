"""Training and testing a classifier on one fold or on all, and the files that this leaves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ..data.classes import Classes
from ..data.reading.images import read_rgb
from ..data.reading.tables import write_table
from ..data.samples import Samples
from ..evaluation.results import read_predictions
from ..evaluation.summary import point_figures, summarise
from ..inference.classifier import load
from ..models import saving
from .folds import Folds
from .learning import Recipe, fit_member, learn


@dataclass(frozen=True, kw_only=True)
class Experiment(Folds):
    recipe: Recipe
    classes: Classes
    report: bool = True

    def follow(self, folder: Path) -> None:
        """What the other processes of a distributed run do: take their share of each fit."""
        for fold, at in self.unfinished(folder).items():
            train, validation, _ = self.parts(fold)
            for member in self.recipe.members:
                fit_member(self.recipe, member, train, validation, self.classes, at)

    def run_fold(self, folder: Path, fold: int) -> dict[str, Any]:
        train, validation, test = self.parts(fold)
        learnt = learn(self.recipe, train, validation, self.classes, folder)
        classifier = learnt.classifier
        classifier.crops = _describe_crops(train)
        saving.save(classifier, folder / "model.pt")
        write_table(learnt.validation, folder / "validation.csv")
        if learnt.history:
            write_table(pd.DataFrame(learnt.history).assign(fold=fold), folder / "history.csv")
        figures = point_figures(learnt.validation, self.classes)
        tested = record_results(folder, classifier.score(test, explain=True), test, self.classes) if self.test else {}
        return tested | {
            "threshold": classifier.threshold,
            "validation_score": figures["balanced_accuracy"],
            "validation": figures,
            "notes": learnt.notes,
        }

    def pool(self, folder: Path, folders: dict[int, Path], samples: Samples) -> dict[str, Any]:
        predictions = pd.concat([read_predictions(at, self.classes) for at in folders.values()])
        predictions = predictions.set_index("image").loc[samples.table["image"]].reset_index()
        return record_results(folder, predictions, samples, self.classes)

    def complete(self, folder: Path, metrics: dict[str, Any], samples: Samples) -> None:
        if self.report:
            from ..evaluation.report import write_report

            folders = self.folders(folder)
            write_report(folder, metrics, samples, lambda fold: load(folders[fold] / "model.pt"), [*folders.values()])


def record_results(folder: Path, predictions: pd.DataFrame, samples: Samples, classes: Classes) -> dict[str, Any]:
    """Writes `predictions.csv`, and gives the test figures. `predictions` are in the order of `samples`."""
    write_table(predictions.sort_values("image"), folder / "predictions.csv")
    return summarise(predictions, classes, samples.table["group"])


def _describe_crops(train: Samples) -> dict[str, float] | None:
    if train.values is not None:
        return None
    from ..segmentation.fields.finding import MOST_DESCRIBED, describe_crops

    # Samples are in the order of their digests, which is as good as random.
    return describe_crops([read_rgb(path) for path in train.table["path"].iloc[:MOST_DESCRIBED]])
