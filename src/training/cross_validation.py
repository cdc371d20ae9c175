"""Training and testing a classifier on one fold or on all, and the files that this leaves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.classes import Classes
from ..data.images import read_rgb
from ..data.samples import Samples
from ..data.tables import table_text, write_table
from ..errors import CytolabError
from ..evaluation.results import SPLIT_COLUMNS, is_finished, read_metrics, read_predictions
from ..evaluation.summary import point_figures, summarise
from ..inference.classifier import load
from ..models import saving
from ..storage import write_text
from . import run_folder
from .learning import Recipe, fit_member, learn

_CROPS_DESCRIBED = 32  # samples are in the order of their digests, which is as good as random


@dataclass(frozen=True)
class Experiment:
    recipe: Recipe
    classes: Classes
    splits: dict[int, Samples]
    """For each fold to test, all the cells with their `part`."""
    settings: dict[str, Any]
    test: bool = True
    """False in a search, which must see validation alone."""
    report: bool = True

    def run(self, folder: Path) -> dict[str, Any]:
        folders = fold_folders(folder, list(self.splits))
        for fold, samples in self.splits.items():
            record_split(folders[fold], samples)
        for fold, samples in self.splits.items():
            if not is_finished(folders[fold]):
                parts = samples.table["part"].value_counts()
                print(
                    f"Fold {fold}: " + ", ".join(f"{parts[p]:,} {p}" for p in ("train", "validation", "test")),
                    flush=True,
                )
                self._run_fold(fold, folders[fold], alone=len(folders) == 1)
        if len(folders) > 1:
            self._pool(folder, folders)
        return read_metrics(folder)

    def follow(self, folder: Path) -> None:
        """What the other processes of a distributed run do: take their share of each fit."""
        pending = {fold: at for fold, at in fold_folders(folder, list(self.splits)).items() if not is_finished(at)}
        for fold, at in pending.items():
            for member in self.recipe.members:
                fit_member(self.recipe, member, *self._parts(fold, "train", "validation"), self.classes, at)

    def _parts(self, fold: int, first: str, second: str) -> tuple[Samples, Samples]:
        samples = self.splits[fold]
        return samples.take(samples.table["part"] == first), samples.take(samples.table["part"] == second)

    def _run_fold(self, fold: int, folder: Path, alone: bool) -> None:
        train, validation = self._parts(fold, "train", "validation")
        learnt = learn(self.recipe, train, validation, self.classes, folder)
        learnt.classifier.crops = _describe_crops(train)
        saving.save(learnt.classifier, folder / "model.pt")
        write_table(learnt.validation, folder / "validation.csv")
        if learnt.history:
            write_table(pd.DataFrame(learnt.history).assign(fold=fold), folder / "history.csv")
        if not alone:
            run_folder.write_settings(folder, self.settings | {"fold": fold})
        figures = point_figures(learnt.validation, self.classes)
        metrics = {
            "threshold": learnt.classifier.threshold,
            "validation_score": figures["balanced_accuracy"],
            "validation": figures,
            "notes": [*train.notes, *learnt.notes],
            "skipped": train.skipped,
        }
        if self.test:
            test = self._parts(fold, "train", "test")[1]
            metrics = record_results(folder, learnt.classifier.score(test, explain=True), test, self.classes) | metrics
            if self.report and alone:
                self._write_report(folder, metrics, self.splits[fold], [folder])
        run_folder.finish(folder, metrics)

    def _pool(self, folder: Path, folders: dict[int, Path]) -> None:
        """Every cell was tested once, by the model that had not seen it."""
        folds = {fold: read_metrics(at) for fold, at in folders.items()}
        samples = next(iter(self.splits.values())).having(part="test")
        record_split(folder, samples)
        kept = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "threshold", "validation_score")
        metrics = {
            "validation_score": float(np.mean([fold["validation_score"] for fold in folds.values()])),
            "folds": {fold: {name: own.get(name) for name in kept} for fold, own in folds.items()},
            "notes": list(dict.fromkeys(note for fold in folds.values() for note in fold["notes"])),
            "skipped": samples.skipped,
        }
        if self.test:
            predictions = pd.concat([read_predictions(at, self.classes) for at in folders.values()])
            predictions = predictions.set_index("image").loc[samples.table["image"]].reset_index()
            metrics = record_results(folder, predictions, samples, self.classes) | metrics
            if self.report:
                self._write_report(folder, metrics, samples, list(folders.values()))
        run_folder.finish(folder, metrics)

    def _write_report(self, folder: Path, metrics: dict[str, Any], samples: Samples, folds: list[Path]) -> None:
        from ..evaluation.report import write_report

        by_fold = dict(zip(self.splits, folds, strict=True))
        write_report(folder, metrics, samples, lambda fold: load(by_fold[fold] / "model.pt"), folds)


def fold_folders(folder: Path, folds: list[int]) -> dict[int, Path]:
    return {fold: folder if len(folds) == 1 else folder / f"fold{fold}" for fold in folds}


def record_split(folder: Path, samples: Samples) -> None:
    """Writes `split.csv`, or checks that a stopped run had the same cells."""
    path, text = folder / "split.csv", table_text(samples.table[SPLIT_COLUMNS].sort_values("image"))
    if not path.exists():
        write_text(path, text)
    elif path.read_bytes() != text.encode():
        raise CytolabError(f"the data has changed since the run in {folder} began; set output to a new folder")


def record_results(folder: Path, predictions: pd.DataFrame, samples: Samples, classes: Classes) -> dict[str, Any]:
    """Writes `predictions.csv`, and gives the test figures. `predictions` are in the order of `samples`."""
    write_table(predictions.sort_values("image"), folder / "predictions.csv")
    return summarise(predictions, classes, samples.table["group"])


def _describe_crops(train: Samples) -> dict[str, float] | None:
    if train.values is not None:
        return None
    from ..segmentation.fields import describe_crops

    return describe_crops([read_rgb(path) for path in train.table["path"].iloc[:_CROPS_DESCRIBED]])
