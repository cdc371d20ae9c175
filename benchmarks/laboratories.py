"""`python -m benchmarks.laboratories RUN`: a run on marrow in four other laboratories, before and after `adapt`."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score

import cytolab
from cytolab.data.reading.images import read_rgb
from cytolab.evaluation.results import read_split
from cytolab.inference.counts import class_shares

from .commands import quietly
from .harness import data_folder

LABS = ("barcelona", "bccd", "cellavision", "tecom")


def balanced(table: pd.DataFrame) -> float:
    """All the model's classes may be called."""
    truth = table["image"].str.split("/").str[-2]
    return 100 * recall_score(truth, table["predicted"], labels=truth.unique(), average="macro")


def elsewhere(run: Path) -> pd.DataFrame:
    """`adapt` gets ten cells of each class, or half of a class that has under twenty, and is scored on the rest."""
    model, rows = cytolab.load(run), []
    for lab in LABS:
        root = data_folder() / "labs" / lab
        before = model.predict(root)
        kinds = before.sample(frac=1, random_state=0).groupby(before["image"].str.partition("/")[0])["image"]
        given = kinds.cumcount().sort_index() < (kinds.transform("size").sort_index() // 2).clip(upper=10)
        with tempfile.TemporaryDirectory() as scratch:
            for name in before["image"][given]:
                Path(scratch, "few", name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(root / name, Path(scratch, "few", name))
            quietly("adapt", f"run={run}", f"data.root={scratch}/few", f"output={scratch}/run")
            after = cytolab.load(f"{scratch}/run").predict([root / name for name in before["image"][~given]])
        unfamiliar = {"unfamiliar": 100 * before["unfamiliar"].mean(), "then": 100 * after["unfamiliar"].mean()}
        rows.append({"as trained": balanced(before), "adapted": balanced(after), **unfamiliar})
    table = pd.DataFrame(rows, LABS)
    return pd.concat([table, table.mean().to_frame("mean").T])


def strangers(run: Path) -> pd.Series:
    """Per cent unfamiliar."""
    model, root, random = cytolab.load(run), data_folder(), np.random.default_rng(1)
    photographs = [read_rgb(path) for path in sorted((root / "bsds/images").iterdir())]
    greys = [0, 60, 128, 200, 235, 255, (230, 215, 225), (200, 180, 230)]
    kinds = {
        "photographs, whole and parts": [
            *photographs,
            *(rgb[y : y + 200, -200:] for rgb in photographs for y in (0, 100)),
        ],
        "blank images": [
            random.normal(own, noise, (250, 250, 3)).clip(0, 255).astype(np.uint8) for own in greys for noise in (0, 3)
        ],
        "Pap cells": sorted((root / "cric").glob("*/*.jpg"))[::68],
    }
    return pd.Series({name: 100 * model.predict(images)["unfamiliar"].mean() for name, images in kinds.items()})


def at_home(run: Path) -> pd.Series:
    """On the test cells, and on 200 patients of 200 cells that are drawn from them with random shares."""
    model, random, split = cytolab.load(run), np.random.default_rng(0), read_split(run).query("part == 'test'")
    table = model.predict([data_folder() / "marrow" / name for name in split["image"]])
    familiar = ~table["unfamiliar"].to_numpy()
    labels, calls = (model.classes.numbers(own)[familiar] for own in (split["label"], table["predicted"]))
    count, held, errors = len(model.classes), [], []
    for truth in random.dirichlet(np.ones(count), 200):
        chance = (truth / np.bincount(labels))[labels]
        called = np.bincount(random.choice(calls, 200, p=chance / chance.sum()), minlength=count)
        share, low, high = class_shares(called, np.ones(count, bool), model.counting)
        held.append((low <= truth) & (truth <= high))
        errors.append([np.abs(share - truth).mean(), (high - low).mean()])
    error, width = 100 * np.mean(errors, axis=0)
    counts = {"intervals that hold the share": 100 * np.mean(held), "error, points": error, "width, points": width}
    return pd.Series({"balanced accuracy": balanced(table), "unfamiliar": 100 * (~familiar).mean(), **counts})


if __name__ == "__main__":
    for figures in (at_home, strangers, elsewhere):
        print(figures(Path(sys.argv[1])).to_markdown(floatfmt=".1f"), end="\n\n", flush=True)
