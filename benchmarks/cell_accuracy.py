"""The figures of docs/cells.md: python -m benchmarks.cell_accuracy [sheet outlines fields mosaics marrow unet]"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cytolab.data.fields.scenes import Scene
from cytolab.data.reading.images import InMemory
from cytolab.data.reading.sources import open_images, open_root
from cytolab.data.samples import Samples
from cytolab.features.measuring import Measurer
from cytolab.inference.fields.locating import Locator
from cytolab.segmentation.cells.outliner import CellOutliner
from cytolab.training.workflows.outlining import SCORES, score_outlines

from .harness import data_folder, run_cytolab

HERLEV = "herlev/smear2005.zip"
# The constants of `cell` were set on every second image by name, from the first.
PARTS = {"all": slice(None), "not tuned on": slice(1, None, 2)}


def sheet() -> pd.DataFrame:
    images, masks = open_images(data_folder() / HERLEV)
    measurer = Measurer(masks="given")
    values = measurer.measure(list(images.values()), [masks[name] for name in images])[0]
    published = pd.read_excel(next(open_root(data_folder() / HERLEV).glob("*.xls")), index_col="ID")
    theirs = published.loc[[path.name for path in images.values()]].to_numpy()
    return pd.DataFrame(
        {"feature": name, "r": np.corrcoef(own, their)[0, 1], "ours / theirs": own.mean() / their.mean()}
        for name, own, their in zip(measurer.names, values.T, theirs.T, strict=False)
    )


def outlines() -> pd.DataFrame:
    rows = []
    for data in ("wbc", HERLEV):
        scores = score_outlines(CellOutliner(), Samples.of_files(*open_images(data_folder() / data)))
        for part, places in PARTS.items():
            own = scores[places]
            rows.append({"data": data, "images": part, **own[SCORES].mean(), "failed": (own["problem"] != "").sum()})
    return pd.DataFrame(rows)


def blood_cells_in(path: Path | InMemory) -> np.ndarray:
    locator, scene = Locator({"width": 250, "height": 250, "fitted": 0}), Scene(path)
    finds = [locator.cells(scene, tile, 1)[0] for tile in locator.tiles(scene.box())]
    return locator.joined(finds, 1)[["x", "y"]].to_numpy(float)


def fields() -> pd.DataFrame:
    """A find is right if its centre lies in a published box that no other find has taken."""
    boxes, counts = pd.read_csv(data_folder() / "bccd/white_cells.csv", index_col="image"), []
    for path in sorted((data_folder() / "bccd/images").iterdir()):
        centres = blood_cells_in(path)[:, None]
        own = boxes[boxes.index == path.name].to_numpy()
        inside = ((own[:, :2] <= centres) & (centres <= own[:, 2:])).all(axis=2)
        counts.append((inside[linear_sum_assignment(inside, maximize=True)].sum(), len(centres), len(own)))
    table = pd.DataFrame([np.sum(counts, axis=0)], columns=["right", "found", "cells"])
    return table.assign(recall=table["right"] / table["cells"], precision=table["right"] / table["found"])


def marrow() -> pd.DataFrame:
    """The features were chosen on folds 1 to 4. A cell that cannot be measured counts as wrong."""
    cells = pd.read_csv(data_folder() / "marrow/labels.csv")
    values, problems = Measurer("marrow23").measure([data_folder() / "marrow" / name for name in cells["image"]])
    usable, labels = np.array(problems) == "", pd.factorize(cells["label"])[0]
    network = MLPClassifier((46,), alpha=1, learning_rate_init=0.003, max_iter=500, random_state=0)
    folds, called = PredefinedSplit(cells["fold"][usable]), np.full(len(cells), -1)
    called[usable] = cross_val_predict(
        make_pipeline(StandardScaler(), network), values[usable], labels[usable], cv=folds
    )
    right = called == labels
    return pd.DataFrame([{"all": right.mean(), "fold 0": right[cells["fold"] == 0].mean(), "failed": (~usable).sum()}])


def unet() -> pd.DataFrame:
    """Fold 0, with the default settings."""
    root, rows = data_folder(), []
    for data in (
        ["data=folder", f"data.root={root}/wbc"],
        ["data=herlev", f"data.root={root / HERLEV}", f"data.labels={root}/herlev/folds.csv"],
    ):
        with tempfile.TemporaryDirectory() as run:
            run_cytolab("train", "model=unet", *data, f"output={run}")
            metrics = json.loads(Path(run, "metrics.json").read_text())
        rows.append({"data": Path(data[1]).name} | {name: metrics[name] for name in ("cells", *SCORES)})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    for figures in (sheet, outlines, fields, marrow, unet):
        if figures.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(figures().to_markdown(index=False, floatfmt=".3f"), end="\n\n", flush=True)
