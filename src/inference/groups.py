"""Predictions summed up by slide, patient or field."""

from pathlib import Path

import pandas as pd

from ..data.classes import Classes
from ..data.reading.labels import join_labels, read_described
from ..data.reading.tables import require_columns
from ..data.samples import Samples
from ..errors import CytolabError, some_of
from .classifier import UNSCORED


def groups_of(samples: Samples, source: str) -> pd.Series:
    """Each image's group: its first folder, the input table's own `group` column, or its row in a file."""
    names = samples.table["image"]
    if source == "folder":
        return pd.Series([name.partition("/")[0] if "/" in name else "." for name in names], names)
    if source == "column":
        if "group" not in samples.table:
            raise CytolabError("groups=column needs an input table with a group column; give a file or groups=folder")
        return samples.table.set_index("image")["group"]
    table = read_described(Path(source))
    require_columns(table, ["image", "group"])
    everything = Samples(pd.DataFrame({"image": [*names, *samples.skipped]}))
    groups = join_labels(everything, table[["image", "group"]], {}).table.set_index("image")["group"]
    if missing := sorted(set(names) - set(groups.index)):
        raise CytolabError(f"{source} has no row for {some_of(missing)}; give every image a group")
    return groups


class GroupSummary:
    """A row for every group, also for one in which no cell was found."""

    def __init__(self, classes: Classes, groups: pd.Series, title: str) -> None:
        self.classes, self.groups, self.title = classes, groups, title
        self._parts: list[pd.DataFrame] = []

    def add(self, predictions: pd.DataFrame) -> None:
        cells = pd.DataFrame({"cells": 1}, predictions.index)
        for name in (*self.classes.names, UNSCORED):
            cells[f"n_{name}"] = (predictions["predicted"] == name).astype(int)
        if self.classes.screens:
            cells["flagged"] = predictions["flagged"].astype(int)
            cells["highest_suspicion"] = self.classes.suspicion(
                predictions[self.classes.probability_columns].to_numpy(float)
            )
        self._parts.append(_totals(cells.set_axis(predictions["image"].map(self.groups).tolist())))

    def table(self) -> pd.DataFrame:
        totals = _totals(pd.concat(self._parts)).reindex(sorted(set(self.groups)), fill_value=0)
        if self.classes.screens:
            totals["flagged_share"] = totals["flagged"] / totals["cells"]
        return totals.rename_axis(self.title).reset_index()


def _totals(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.groupby(level=0).agg({name: "max" if name == "highest_suspicion" else "sum" for name in rows})
