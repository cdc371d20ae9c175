"""Runs side by side on the same test cells, with paired intervals for their differences."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.classes import Classes
from ..errors import CytolabError, some_of
from ..outputs import is_finished, read_metrics
from .intervals import Bootstrap
from .metrics import Key, Scorer
from .results import read_predictions, read_split
from .summary import TITLES, classes_of, shown


@dataclass(frozen=True)
class Tested:
    """A model's predictions, with each cell's `group` and `digest`, in the order of the cells' names."""

    name: str
    classes: Classes
    cells: pd.DataFrame
    labels: frozenset[tuple[str, str]] = frozenset()
    """The file name and class of every cell of its data, tested or not."""

    @classmethod
    def read(cls, name: str, runs: Sequence[Path]) -> Tested:
        """Several runs are the folds of one model."""
        tables = []
        for run in runs:
            if not (is_finished(run) and (run / "predictions.csv").exists()):
                raise CytolabError(f"{run} is not a classifier's finished and tested run; leave it out, or finish it")
            metrics, split = read_metrics(run), read_split(run)
            classes = classes_of(metrics)
            if metrics.get("unit") == "patients":
                patients = read_predictions(run, classes, "groups.csv")
                tables.append(patients.assign(image=patients["group"], digest=patients["group"]))
            else:
                tables.append(read_predictions(run, classes).merge(split[["image", "group", "digest"]]))
        labels = frozenset(zip(_file_names(split), split["label"], strict=True))
        return cls(name, classes, pd.concat(tables).sort_values("image", ignore_index=True), labels)


def compare(models: dict[str, list[Tested]]) -> pd.DataFrame:
    """A row for each model and figure, with its difference from the first model. Repeats (seeds) are averaged.

    Where only some test cells are shared, `attrs["note"]` says so.
    """
    first = next(iter(models.values()))[0]
    aligned = {name: [_aligned(repeat, first) for repeat in repeats] for name, repeats in models.items()}
    shared = reduce(pd.Index.intersection, (cells.index for repeats in aligned.values() for cells in repeats))
    if shared.empty:
        raise CytolabError(f"{some_of(models)} share no test cell with one label; train all on the same fold")
    aligned = {name: [cells.loc[shared].reset_index(drop=True) for cells in own] for name, own in aligned.items()}
    everyone = [cells for repeats in aligned.values() for cells in repeats]
    bootstrap = Bootstrap(min((cells["group"] for cells in everyone), key=pd.Series.nunique))
    rows = []
    reference: dict[Key, np.ndarray] = {}
    for name, repeats in aligned.items():
        scorers = [Scorer(cells, models[name][0].classes) for cells in repeats]
        each = [bootstrap.figures(scorer) for scorer in scorers]
        figures: dict[Key, np.ndarray] = {
            key: np.mean([own[key] for own in each], axis=0) for key in each[0] if key in TITLES
        }
        intervals = bootstrap.intervals(scorers[0], figures)
        reference = reference or figures
        for key in (key for key in TITLES if key in figures):
            row = {
                "run": name,
                "metric": key,
                "value": figures[key][0],
                "low": intervals[key][0],
                "high": intervals[key][1],
            }
            if figures is not reference and key in reference:
                difference = figures[key] - reference[key]
                low, high = bootstrap.interval(difference)
                row |= {"difference": difference[0], "difference_low": low, "difference_high": high}
            rows.append(row)
    table, sizes = pd.DataFrame(rows), [max(len(own.cells) for own in repeats) for repeats in models.values()]
    if len(shared) < max(sizes):
        table.attrs["note"] = (
            f"The runs' data differ, so they are compared on the {len(shared):,} test cases that they share with the "
            f"same label; they have {some_of(f'{size:,}' for size in sizes)}.\n\n"
        )
    return table


def as_markdown(comparison: pd.DataFrame) -> str:
    def table(rows: pd.DataFrame, columns: list[str], sign: str) -> str:
        cells = [
            shown(metric, value, (low, high), sign)
            for metric, value, low, high in rows[["metric", *columns]].to_numpy()
        ]
        if sign:
            clear = (rows[columns[1]] > 0) | (rows[columns[2]] < 0)
            cells = [f"**{cell}**" if bold else cell for cell, bold in zip(cells, clear, strict=True)]
        wide = rows.assign(cell=cells).pivot(index="metric", columns="run", values="cell")
        wide = wide.loc[rows["metric"].unique(), rows["run"].unique()].fillna("")
        return wide.rename(index=TITLES, columns=_as_text).rename_axis("").to_markdown(disable_numparse=True)

    first = comparison["run"].iloc[0]
    differences = comparison[comparison["run"] != first]
    return (
        f"{comparison.attrs.get('note', '')}Test figures, with 95% intervals from resampling whole groups.\n\n"
        f"{table(comparison, ['value', 'low', 'high'], '')}"
        f"\n\nDifferences from {_as_text(first)}, with paired 95% intervals. Those in bold exclude zero.\n\n"
        f"{table(differences, ['difference', 'difference_low', 'difference_high'], '+')}\n"
    )


def _as_text(name: str) -> str:
    return "".join(f"\\{letter}" if letter in "\\`*[]<>|&" else letter for letter in name)


def _file_names(cells: pd.DataFrame) -> pd.Series:
    return cells["image"].str.rpartition("/")[2]


def _aligned(model: Tested, first: Tested) -> pd.DataFrame:
    """The cells that `first` has too, under its row numbers. Only runs on corrected data may differ in their cells.

    Cells match by content. A table of measurements has other content than its images, and matches by file name.
    """
    if set(model.classes.names) != set(first.classes.names):
        raise CytolabError(f"{model.name} and {first.name} have different classes; compare runs of one task")
    ours, theirs = (t.cells.assign(file=_file_names(t.cells)) for t in (model, first))
    by_name = set(ours["digest"]).isdisjoint(theirs["digest"])
    key = ["file" if by_name else "digest", "label"]
    left, right = (cells.assign(twin=cells.groupby(key).cumcount()) for cells in (ours, theirs))
    shared = right[[*key, "twin"]].reset_index(names="place").merge(left).set_index("place")
    if len(shared) == len(ours) == len(theirs) or (model.labels != first.labels and not by_name):
        return shared
    odd = sorted(set(ours["file"]) ^ set(theirs["file"]))
    raise CytolabError(
        f"{model.name} and {first.name} have different test cells ({some_of(odd, 3) or 'in content or labels'}); "
        "train both with the same data, fold and split.seed"
    )
