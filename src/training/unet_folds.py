"""Training and testing the U-Net on one fold or on all, and the files that this leaves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ..data.reading.masks import NUCLEUS, read_cell_mask
from ..data.reading.tables import read_table, write_table
from ..data.samples import Samples
from ..errors import CytolabError, some_of
from ..models import saving
from ..models.unet.module import UNetLearner
from ..segmentation.base import Segmenter
from ..segmentation.job import Item, Job
from .fitting import Fitter
from .folds import Folds

SCORES = ["dice_nucleus", "dice_cell"]


@dataclass(frozen=True, kw_only=True)
class OutlineExperiment(Folds):
    learner: UNetLearner
    trainer: dict[str, Any]
    seed: int = 0

    def __post_init__(self) -> None:
        check_masks(next(iter(self.splits.values())))

    def run_fold(self, folder: Path, fold: int) -> dict[str, Any]:
        train, validation, test = self.parts(fold)
        fitter = Fitter(folder, arguments=self.trainer)
        outliner = self.learner(train, validation, self.seed, fitter)
        saving.save(outliner, folder / "model.pt")
        write_table(pd.DataFrame(fitter.history).assign(fold=fold), folder / "history.csv")
        held_out = score_outlines(outliner, validation)[SCORES].mean()
        tested = _record(folder, score_outlines(outliner, test)) if self.test else {}
        return tested | {"validation_score": float(held_out.mean()), "validation": held_out.to_dict()}

    def pool(self, folder: Path, folders: dict[int, Path], samples: Samples) -> dict[str, Any]:
        return _record(
            folder, pd.concat(read_table(at / "metrics.csv", ["image", "problem"]) for at in folders.values())
        )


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
