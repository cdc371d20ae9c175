"""Training and testing the U-Net on one fold or on all, and the files that this leaves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.masks import NUCLEUS, read_cell_mask
from ..data.samples import Samples
from ..data.tables import write_table
from ..errors import CytolabError, some_of
from ..models import saving
from ..segmentation.base import Segmenter
from ..segmentation.job import Item, Job
from . import run_folder
from .cross_validation import fold_folders, record_split
from .fitting import Fitter
from .unet import UNetLearner

SCORES = ["dice_nucleus", "dice_cell"]


@dataclass(frozen=True)
class OutlineExperiment:
    learner: UNetLearner
    splits: dict[int, Samples]
    settings: dict[str, Any]
    trainer: dict[str, Any]
    seed: int = 0
    test: bool = True

    def run(self, folder: Path) -> dict[str, Any]:
        samples = next(iter(self.splits.values()))
        check_masks(samples)
        folders = fold_folders(folder, list(self.splits))
        for fold, at in folders.items():
            record_split(at, self.splits[fold])
            if not run_folder.is_finished(at):
                if at != folder:
                    run_folder.write_settings(at, self.settings | {"fold": fold})
                self._run_fold(fold, at)
        if len(folders) > 1:
            record_split(folder, samples.having(part="test"))
            self._pool(folder, folders)
        return run_folder.read_metrics(folder)

    def _run_fold(self, fold: int, folder: Path) -> None:
        samples = self.splits[fold]
        train, validation, test = (samples.take(samples.table["part"] == p) for p in ("train", "validation", "test"))
        print(f"Fold {fold}: {len(train):,} train, {len(validation):,} validation, {len(test):,} test", flush=True)
        fitter = Fitter(folder, arguments=self.trainer)
        outliner = self.learner(train, validation, self.seed, fitter)
        saving.save(outliner, folder / "model.pt")
        write_table(pd.DataFrame(fitter.history).assign(fold=fold), folder / "history.csv")
        held_out = score_outlines(outliner, validation)[SCORES].mean()
        metrics = _record(folder, score_outlines(outliner, test)) if self.test else {}
        metrics |= {"validation_score": float(held_out.mean()), "validation": held_out.to_dict()}
        run_folder.finish(folder, metrics | {"notes": samples.notes, "skipped": samples.skipped})

    def _pool(self, folder: Path, folders: dict[int, Path]) -> None:
        folds = {fold: run_folder.read_metrics(at) for fold, at in folders.items()}
        metrics: dict[str, Any] = {}
        if self.test:
            tables = (
                pd.read_csv(at / "metrics.csv", dtype={"image": str}, keep_default_na=False) for at in folders.values()
            )
            metrics = _record(folder, pd.concat(tables))
        metrics["validation_score"] = float(np.mean([own["validation_score"] for own in folds.values()]))
        metrics["folds"] = {fold: {k: own.get(k) for k in (*SCORES, "validation_score")} for fold, own in folds.items()}
        run_folder.finish(folder, next(iter(folds.values())) | {"validation": None} | metrics)


def check_masks(samples: Samples) -> None:
    """Before any training, so that a bad test mask does not cost a run."""
    if samples.values is not None:
        raise CytolabError("model=unet needs images and masks, and the data is a table; set data.root to images")
    table = samples.table
    if len(bare := table["image"][table["mask"].isna()]):
        raise CytolabError(
            f"model=unet needs a mask for every image, and there is none for {some_of(bare)}; "
            "put each in a folder called masks, or beside its image as NAME_mask.png"
        )
    for mask, height, width in zip(table["mask"], table["height"], table["width"], strict=True):
        if not (read_cell_mask(mask, (height, width)) == NUCLEUS).any():
            raise CytolabError(f"{mask} marks no nucleus; draw it, or remove the mask and its image")


def score_outlines(segmenter: Segmenter, samples: Samples) -> pd.DataFrame:
    """A row for each cell, by name. One that cannot be outlined scores 0."""
    items = [Item(name, path, [mask]) for name, path, mask in samples.table[["image", "path", "mask"]].to_numpy()]
    scores = Job({"unet": segmenter}, None).run(items)
    if (failed := scores.pop("failed")).any():
        raise CytolabError(scores["problem"][failed].iloc[0])
    return scores.drop(columns="model")


def _record(folder: Path, scores: pd.DataFrame) -> dict[str, Any]:
    write_table(scores.sort_values("image"), folder / "metrics.csv")
    counts = {"cells": len(scores), "not_outlined": int((scores["problem"] != "").sum())}
    return scores[SCORES].mean().to_dict() | counts
