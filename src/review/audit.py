"""Auditing labelled cells with no trained run: wrong labels, copies, blurred and empty images, and outliers."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import median_abs_deviation

from ..data.data_sets import DataSet
from ..data.loading import load_samples
from ..data.reading.images import read_rgb
from ..data.reading.tables import write_table
from ..data.samples import Samples
from ..data.splits import assign_folds
from ..errors import CytolabError, some_of
from ..features.embeddings import Embeddings
from ..features.measuring import Measurer
from ..hardware import best_device
from ..outputs import new_folder
from ..segmentation.cells.outliner import CellOutliner
from . import doubts
from .looks import measure_looks, shortcuts
from .page import LEAVE_OUT, write_review

# Each problem's words, and the most cards that the page gives it.
_PROBLEMS = {
    "label": ("doubtful labels", 250),
    "copy": ("copies or overlaps", 100),
    "blurred": ("blurred", 50),
    "empty": ("empty", 50),
    "outlier": ("outliers", 50),
}
_LEAST_CONTRAST = 0.25  # as a share of the usual
_BLURRED_DEVIATIONS, _OUTLIER_DEVIATIONS = 2.5, 3.5


def audit(settings: Mapping[str, Any], samples: Samples | None = None) -> pd.DataFrame:
    """Writes `audit.csv` and `review.html`, and gives the first. `samples` stand in for those of `data.root`."""
    with new_folder(settings["output"]) as folder:
        samples = _load(settings, samples)
        grouped = "group" in samples.table
        samples = assign_folds(samples, settings["split"]["seed"])
        labels = _labels_file(samples.table, settings["data"], grouped)
        samples, found = _examine(samples, settings)
        counts = found["problem"].value_counts()
        summary = f"{len(samples):,} images: " + ", ".join(
            f"{counts.get(problem, 0):,} {words}" for problem, (words, _) in _PROBLEMS.items()
        )
        table = found[["image", "problem", "score", "suggestion", "label"]].reset_index(drop=True)
        write_table(table, folder / "audit.csv")
        _write_page(folder / "review.html", summary, found, labels, samples)
    print("".join(f"Note: {note}\n" for note in samples.notes) + f"{summary}.\nReview them in {folder / 'review.html'}")
    return table


def _load(settings: Mapping[str, Any], samples: Samples | None) -> Samples:
    """With `written`: the label before any merge, which the corrected labels file must not lose."""
    data = settings["data"]
    if isinstance(data["root"], list):
        raise CytolabError("an audit corrects one labels file; set data.root to one of the roots at a time")
    as_written = data | {"classes": None, "merge": None, "binary": False}
    samples = load_samples({"data": as_written, "fields": None}, samples=samples)
    if samples.values is not None or "slide" in samples.table:
        raise CytolabError(f"{data['root']} holds no cell images to audit; set data.root to crops or to marked fields")
    written = samples.table["label"]
    return samples.having(written=written, label=written.map(DataSet.of(data).vocabulary.translate(written.unique())))


def _labels_file(table: pd.DataFrame, data: Mapping[str, Any], grouped: bool) -> pd.DataFrame:
    """With the split, so that a run on corrected labels tests the same cells as one on the old."""
    labels = table[["field", "x", "y"]].rename(columns={"field": "image"}) if "field" in table else table[["image"]]
    labels = labels.assign(label=table["written"]).join(table[["group"] * grouped])
    if table["mask"].notna().any():
        root = DataSet.of(data).locate()
        labels["mask"] = [Path(os.path.relpath(mask, root)).as_posix() if mask else "" for mask in table["mask"]]
    return labels.join(table["part" if "part" in table else "fold"])


def _examine(samples: Samples, settings: Mapping[str, Any]) -> tuple[Samples, pd.DataFrame]:
    """The findings are rows of the samples' table, with `problem`, `score`, `suggestion` and `reason`."""
    embeddings = Embeddings.for_training(samples, settings).encode(samples, best_device(settings["accelerator"])).values
    table = samples.table.join(measure_looks(samples.table["path"].tolist()))
    contrast = table["contrast"] / max(table["contrast"].median(), 1)
    empty = contrast < _LEAST_CONTRAST
    blur = _deviations(-table["sharpness"])
    classes, copies = (pd.factorize(table[column])[0] for column in ("label", "copy_of"))
    remote = _deviations(doubts.remoteness(embeddings, classes, copies))
    found = [
        _copies(table),
        table.assign(problem="empty", score=1 - contrast, suggestion=LEAVE_OUT)[empty],
        table.assign(problem="blurred", score=blur, suggestion=LEAVE_OUT)[(blur > _BLURRED_DEVIATIONS) & ~empty],
        table.assign(problem="outlier", score=remote, suggestion="")[(remote > _OUTLIER_DEVIATIONS) & ~empty],
    ]
    cells = table[~empty]
    if (alone := cells.groupby("label")["unit"].transform("nunique") == 1).any():
        names = some_of(cells["label"][alone].unique())
        samples = samples.noting(f"The labels {names} cannot be checked, as each comes from a single group.")
    if (cells := cells[~alone])["label"].nunique() > 1:
        for note in shortcuts(cells):
            samples = samples.noting(note)
        if "diagnosed" in table:
            samples = samples.noting("The labels are patients' diagnoses, so they are not checked cell by cell.")
        else:
            vectors = doubts.describe(
                embeddings, _measurements(table, settings["data"]) if settings["measure"] else None
            )
            found.append(_wrong_labels(cells, vectors[cells.index]))
    ranked = pd.concat(found).sort_values("score", ascending=False, kind="stable").round({"score": 6})
    return samples, ranked.sort_values("problem", key=lambda names: names.map([*_PROBLEMS].index), kind="stable")


def _measurements(table: pd.DataFrame, data: Mapping[str, Any]) -> np.ndarray:
    return Measurer(data["feature_set"], segmenter=CellOutliner(data["stain"])).measure(table["path"].tolist())[0]


def _deviations(values: Any) -> np.ndarray:
    """From the median, in standard deviations that the odd cases cannot widen."""
    return np.asarray(values - np.median(values)) / max(median_abs_deviation(values, scale="normal"), 0.05)


def _wrong_labels(cells: pd.DataFrame, vectors: np.ndarray) -> pd.DataFrame:
    given, names = pd.factorize(cells["label"])
    probabilities = doubts.class_probabilities(vectors, given, cells["unit"].to_numpy())
    own, likeliest = probabilities[np.arange(len(cells)), given], probabilities.argmax(axis=1)
    reasons = [
        f"{names[best]} {row[best]:.0%}, {names[label]} {row[label]:.0%}"
        for row, best, label in zip(probabilities, likeliest, given, strict=True)
    ]
    return cells.assign(problem="label", score=1 - own, suggestion=names[likeliest], reason=reasons)[likeliest != given]


def _copies(table: pd.DataFrame) -> pd.DataFrame:
    """Each names the next of its set."""
    copies = table[table["copy_of"].duplicated(keep=False)].sort_values(["agreement", "image"], ascending=[False, True])
    sets = copies.groupby("copy_of")["image"]
    other = sets.shift(1).fillna(sets.shift(-1))
    return copies.assign(problem="copy", score=copies["agreement"], suggestion=other, reason="in a set with " + other)


def _write_page(path: Path, title: str, found: pd.DataFrame, labels: pd.DataFrame, samples: Samples) -> None:
    most = found["problem"].map({problem: cards for problem, (_, cards) in _PROBLEMS.items()})
    shown = found[(found.groupby("problem").cumcount() < most).to_numpy()].reset_index(names="row")
    together = shown["copy_of"].where(shown["problem"] == "copy", shown.index.astype(str))
    shown = shown.iloc[np.argsort(pd.factorize(together)[0], kind="stable")]
    spelling = samples.table.groupby("label")["written"].agg(lambda names: names.mode()[0]).to_dict()
    labels = labels.sort_values("image", kind="stable")
    cards = shown.assign(
        picture=[read_rgb(own) for own in shown["path"]],
        row=labels.index.get_indexer(shown["row"]),
        category=shown["problem"],
        caption=(shown["image"] + "\n" + shown["reason"].fillna("")).str.strip(),
        suggestion=shown["suggestion"].map(spelling | {LEAVE_OUT: LEAVE_OUT}).mask(shown["problem"] == "copy"),
    )
    advice = "The most suspect come first. Correct what is wrong, download labels.csv, and train with data.labels=FILE."
    advice += f" {len(shown):,} of the {len(found):,} findings in audit.csv are shown." * (len(shown) < len(found))
    write_review(path, title, cards, labels, sorted(labels["label"].unique()), notes=[advice, *samples.notes])
