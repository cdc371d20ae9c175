"""Runs side by side on the same test cells, with paired intervals for their differences."""

from collections.abc import Sequence
from dataclasses import dataclass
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

    @classmethod
    def read(cls, name: str, runs: Sequence[Path]) -> Tested:
        """Several runs are the folds of one model."""
        tables = []
        for run in runs:
            if not (is_finished(run) and (run / "predictions.csv").exists()):
                raise CytolabError(f"{run} is not a classifier's finished and tested run; leave it out, or finish it")
            classes = classes_of(read_metrics(run))
            tables.append(read_predictions(run, classes).merge(read_split(run)[["image", "group", "digest"]]))
        return cls(name, classes, pd.concat(tables).sort_values("image", ignore_index=True))


def compare(models: dict[str, list[Tested]]) -> pd.DataFrame:
    """A row for each model and figure, with its difference from the first model. Repeats (seeds) are averaged."""
    first = next(iter(models.values()))[0]
    aligned = {name: [_aligned(repeat, first) for repeat in repeats] for name, repeats in models.items()}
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
    return pd.DataFrame(rows)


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
        f"Test figures, with 95% intervals from resampling whole groups.\n\n"
        f"{table(comparison, ['value', 'low', 'high'], '')}"
        f"\n\nDifferences from {_as_text(first)}, with paired 95% intervals. Those in bold exclude zero.\n\n"
        f"{table(differences, ['difference', 'difference_low', 'difference_high'], '+')}\n"
    )


def _as_text(name: str) -> str:
    return "".join(f"\\{letter}" if letter in "\\`*[]<>|&" else letter for letter in name)


def _aligned(model: Tested, first: Tested) -> pd.DataFrame:
    """Cells match by content. A table of measurements has other content than its images, and matches by file name."""
    if set(model.classes.names) != set(first.classes.names):
        raise CytolabError(f"{model.name} and {first.name} have different classes; compare runs of one task")
    ours, theirs = (t.cells.assign(file=t.cells["image"].str.rpartition("/")[2]) for t in (model, first))
    for key in ("digest", "file") if set(ours["digest"]).isdisjoint(theirs["digest"]) else ("digest",):
        left, right = (cells.sort_values([key, "label"], kind="stable") for cells in (ours, theirs))
        if left[[key, "label"]].to_numpy().tolist() == right[[key, "label"]].to_numpy().tolist():
            return left.set_axis(right.index).sort_index()
    odd = sorted(set(ours["file"]) ^ set(theirs["file"]))
    raise CytolabError(
        f"{model.name} and {first.name} have different test cells ({some_of(odd, 3) or 'in content or labels'}); "
        "train both with the same data, fold and split.seed"
    )
