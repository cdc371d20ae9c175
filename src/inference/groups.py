"""Predictions summed up by slide, patient or field."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ..data.classes import NO_CELL, spelling_key
from ..data.reading.labels import join_labels, read_described
from ..data.reading.tables import require_columns
from ..data.samples import Samples
from ..errors import CytolabError, some_of
from .classifier import UNSCORED, Classifier
from .counts import class_shares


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
    """A row for every group, also for one in which no cell was found. It keeps sums, and no cell."""

    def __init__(self, classifier: Classifier, groups: pd.Series, title: str, leave_out: Sequence[str] = ()) -> None:
        self.classifier, self.classes, self.groups, self.title = classifier, classifier.classes, groups, title
        self.names = [name for name in self.classes if name != NO_CELL]
        known = {spelling_key(name): name for name in self.names}
        if unknown := [str(name) for name in leave_out if spelling_key(name) not in known]:
            raise CytolabError(f"leave_out names {some_of(unknown)}; choose among {some_of(self.names, 21)}")
        self.counted = [name for key, name in known.items() if key not in map(spelling_key, leave_out)]
        self._totals: list[pd.DataFrame] = []

    def add(self, predictions: pd.DataFrame) -> None:
        cells = pd.DataFrame({"cells": 1}, predictions.index)
        probabilities = predictions[self.classes.probability_columns].to_numpy(float)
        unfamiliar = predictions["unfamiliar"].astype(bool) if "unfamiliar" in predictions else None
        for name in (*self.names, UNSCORED):
            cells[f"n_{name}"] = called = (predictions["predicted"] == name).astype(int)
            cells[f"_familiar {name}"] = called if unfamiliar is None else called * ~unfamiliar
        if unfamiliar is not None:
            cells["unfamiliar"] = unfamiliar.astype(int)
        if self.classifier.diagnosis:
            weights = np.isfinite(probabilities[:, 0]) * np.nan_to_num(predictions.get("attention", 1.0))
            votes = np.nan_to_num(np.log(probabilities.clip(min=1e-8))) * weights[:, None]
            cells = cells.assign(_weight=weights, **{f"_vote {k}": vote for k, vote in enumerate(votes.T)})
        elif self.classes.screens:
            cells["flagged"] = predictions["flagged"].astype(int)
            cells["highest_suspicion"] = self.classes.suspicion(probabilities)
        self._totals = [_totals(pd.concat([*self._totals, cells.set_axis(predictions["image"].map(self.groups))]))]

    def votes(self) -> torch.Tensor:
        """For each group, the mean of its cells' log-probabilities, by their attention. Their number plays no part."""
        totals = self._all()
        sums = totals[[f"_vote {k}" for k in range(len(self.classes))]]
        return torch.tensor(sums.div(totals["_weight"].where(totals["_weight"] > 0), axis=0).to_numpy(float))

    def table(self) -> pd.DataFrame:
        totals = self._all()
        table = totals[[name for name in totals if not str(name).startswith("_")]].rename_axis(self.title)
        if self.classifier.diagnosis:
            rule = self.classifier.diagnosis  # applied to the vote, so that the call is the likeliest diagnosis
            vote = self.votes() * rule["scale"] + torch.tensor(rule["bias"] or 0.0)
            return self.classifier.changed(threshold=rule["threshold"]).calls(table.reset_index(), vote)
        if self.classes.screens:
            return table.assign(flagged_share=table["flagged"] / table["cells"]).reset_index()
        return (table.join(self._differential(totals)) if self.title == "group" else table).reset_index()

    def _all(self) -> pd.DataFrame:
        return self._totals[0].reindex(sorted(set(self.groups)), fill_value=0)

    def _differential(self, totals: pd.DataFrame) -> pd.DataFrame:
        called = totals.reindex(columns=[f"_familiar {name}" for name in self.classes], fill_value=0).to_numpy(int)
        counted, rule = np.isin(self.classes.names, self.counted), self.classifier.counting
        shares = [100 * class_shares(own, counted, rule).T.ravel() for own in called]
        columns = [f"percent_{name}{end}" for name in self.counted for end in ("", "_low", "_high")]
        return pd.DataFrame(shares, totals.index, columns).round(2).assign(counted=called[:, counted].sum(axis=1))


def diagnoses(classifier: Classifier, cells: pd.DataFrame) -> pd.DataFrame:
    """A row for each patient, from predictions that have `group` and `label`."""
    summary = GroupSummary(classifier, cells.set_index("image")["group"], "group")
    summary.add(cells)
    patients = summary.table()
    patients.insert(1, "label", patients["group"].map(cells.groupby("group")["label"].first()))
    return patients


def _totals(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.groupby(level=0).agg({name: "max" if name == "highest_suspicion" else "sum" for name in rows})
