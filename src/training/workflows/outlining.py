"""Training and testing the U-Net, and the files that this leaves."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...config import build_model
from ...data.feeding.augment import for_outlines
from ...data.feeding.batches import BalancedSampler, Batches, PlainSampler, batch_loader
from ...data.folds import Fold
from ...data.reading.images import read_rgb
from ...data.reading.masks import NUCLEUS, read_cell_mask
from ...data.reading.tables import read_table, write_table
from ...data.samples import Samples
from ...errors import CytolabError, some_of
from ...models import saving
from ...parallel import parallel_map
from ...segmentation.base import Segmenter
from ...segmentation.cells.trained import TrainedOutliner
from ...segmentation.cells.view import resize
from ...segmentation.job import Item, Job
from ..fitting import fit
from ..workflow import Workflow

SCORES = ["dice_nucleus", "dice_cell"]


class Outlining(Workflow):
    labelled = False

    def check_data(self) -> None:
        check_masks(self.samples)

    def masks(self) -> list[Path]:
        return self.samples.table["mask"].tolist()

    def run_fold(self, fold: Fold, number: int, folder: Path) -> dict[str, Any]:
        seed, train, validation = self.settings["seed"], fold.part("train"), fold.part("validation")
        examples, held_out = (_examples(part, self.settings["model"]["size"]) for part in (train, validation))
        torch.manual_seed(seed)
        module, no_labels = build_model(self.settings["model"]), np.zeros(len(fold.samples), int)
        sampler = BalancedSampler(no_labels[: len(train)], module.batch_size, balance=0, seed=seed)
        loaders = [
            batch_loader(Batches(examples, no_labels, for_outlines()), sampler),
            batch_loader(Batches(held_out, no_labels, None), PlainSampler(len(held_out), 16)),
        ]
        arguments = {"max_epochs": module.epochs(len(train)), "precision": "fastest"} | self.trainer
        history = fit(module, loaders, folder, "model", seed, arguments)
        outliner = TrainedOutliner([module.network], sorted(set(train.table["digest"]))).to(fold.device)
        saving.save(outliner, folder / "model.pt")
        write_table(pd.DataFrame(history).assign(fold=number), folder / "history.csv")
        scores = score_outlines(outliner, validation)[SCORES].mean()
        tested = _record(folder, score_outlines(outliner, fold.part("test"))) if self.test else {}
        return tested | {"validation_score": float(scores.mean()), "validation": scores.to_dict()}

    def pool(self, samples: Samples) -> dict[str, Any]:
        scores = [read_table(at / "metrics.csv", ["image", "problem"]) for at in self.folders.values()]
        return _record(self.folder, pd.concat(scores))

    def summary(self, metrics: dict[str, Any]) -> str:
        if not self.test:
            return f"Mean Dice on validation: {metrics['validation_score']:.3f}. The test cells were not scored."
        return (
            f"Mean Dice on {metrics['cells']:,} test cells: nucleus {metrics['dice_nucleus']:.3f}, "
            f"whole cell {metrics['dice_cell']:.3f}. Each cell's is in {self.folder / 'metrics.csv'}"
        ) + f"\n{metrics['not_outlined']} cells could not be outlined; they count as 0." * bool(metrics["not_outlined"])


def _examples(samples: Samples, size: int) -> np.ndarray:
    def example(files: tuple[Path, Path]) -> np.ndarray:
        rgb = read_rgb(files[0])
        mask = read_cell_mask(files[1], rgb.shape)
        shares = np.dstack([mask > 0, mask == NUCLEUS]) * np.uint8(255)
        return np.dstack([resize(layers, (size, size)) for layers in (rgb, shares)])

    files = list(zip(samples.table["path"], samples.table["mask"], strict=True))
    return np.stack(list(parallel_map(example, files, chunk=64)))


def check_masks(samples: Samples) -> None:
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
