"""Finds against marks. A marked cell that was never found is a miss like any other."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from ..data.classes import NO_CELL, Classes
from ..data.reading.tables import read_table, write_table
from ..data.samples import Samples
from .intervals import Bootstrap
from .metrics import Share
from .results import record_results


def match(marks: pd.DataFrame, finds: pd.DataFrame) -> np.ndarray:
    """The place among `finds` of each mark's find, or −1. The closest pairs go first.

    A find serves one box. Points that are left over may share one, as two nuclei of one cell do.
    """
    matched, by_field = np.full(len(marks), -1), finds.groupby("field").indices
    for field, rows in marks.groupby("field").indices.items():
        places, own = by_field.get(field, np.empty(0, int)), marks.iloc[rows]
        trees = KDTree(own[["x", "y"]].to_numpy(float)), KDTree(finds[["x", "y"]].to_numpy(float)[places])
        reach, point, taken = own["reach"].to_numpy(), own["side"].to_numpy() == 0, set()
        pairs = trees[0].sparse_distance_matrix(trees[1], reach.max(), output_type="ndarray")
        for shares, (mark, find, distance) in product((False, True), np.sort(pairs, order=["v", "i", "j"]).tolist()):
            if distance <= reach[mark] and matched[rows[mark]] < 0 and (find not in taken or (shares and point[mark])):
                matched[rows[mark]] = places[find]
                taken.add(find)
    return matched


def of_marks(marks: pd.DataFrame, finds: pd.DataFrame, classes: Classes) -> pd.DataFrame:
    """The table of predictions, with a row for each mark."""
    matched = match(marks, finds)
    columns = [name for name in finds if name not in ("field", "area", "x", "y", "outline", "is_cell", "is_abnormal")]
    answers = finds[columns].reset_index(drop=True).reindex(matched).reset_index(drop=True)
    lost = matched < 0
    answers[f"p_{NO_CELL}"] = answers.get(f"p_{NO_CELL}", 0.0)
    answers.loc[lost, classes.probability_columns] = (np.array(classes.names) == NO_CELL).astype(float)
    answers["predicted"] = answers["predicted"].astype(object).mask(lost, NO_CELL)
    for flag in {"flagged", "unfamiliar"} & {*answers}:
        answers[flag] = answers[flag].astype(object).mask(lost, False).astype(bool)
    named = marks[["image", "label"]].reset_index(drop=True)
    return pd.concat([named, answers, marks[["group", "field", "x", "y"]].reset_index(drop=True)], axis=1)


def described_finds(marks: pd.DataFrame, finds: pd.DataFrame, classes: Classes) -> pd.DataFrame:
    """For `finds.csv`: whether each has a mark, and whether its field has no abnormal one."""
    marked = np.isin(np.arange(len(finds)), match(marks, finds))
    clean = ~finds["area"].isin(marks["area_digest"][~marks["label"].isin(classes.normal)])
    table = finds.drop(columns=["outline", "area"]).rename(columns={"field": "image"})
    table.insert(0, "image", table.pop("image"))
    return table.assign(marked=marked, **{"in_normal_field": clean} if classes.screens else {})


def read_finds(run: Path) -> pd.DataFrame:
    return read_table(run / "finds.csv", ["image", "predicted", "problem", "rules"], ["x", "y"])


def record_screening(
    folder: Path, predictions: pd.DataFrame, finds: pd.DataFrame, marks: Samples, classes: Classes
) -> dict[str, Any]:
    """Writes `predictions.csv` and `finds.csv`, and gives the test figures."""
    write_table(finds, folder / "finds.csv")
    metrics, table = record_results(folder, predictions, marks, classes), marks.table
    found = Share((predictions["predicted"] != NO_CELL).to_numpy(), np.ones(len(table), bool))
    bootstrap = Bootstrap(table["group"])
    figures = {
        "fields": table["area_digest"].nunique(),
        "finds": len(finds),
        "found": float(found.hits.mean()),
        "precision": float(finds["marked"].mean()) if len(finds) else None,
    }
    interval = bootstrap.share_interval(bootstrap.means(found.hits), found)
    intervals = {"found": None if np.isnan(interval[0]) else list(interval), "precision": None}
    if classes.screens:
        abnormal = table["area_digest"][~table["label"].isin(classes.normal)]
        figures["normal_fields"] = normal = figures["fields"] - abnormal.nunique()
        alarms = (finds["flagged"].astype(bool) & finds["in_normal_field"].astype(bool)).sum()
        figures["false_alarms"], intervals["false_alarms"] = float(alarms / normal) if normal else None, None
    return metrics | figures | {"intervals": metrics["intervals"] | intervals}


def froc(
    predictions: pd.DataFrame, finds: pd.DataFrame, classes: Classes, fields: int
) -> tuple[np.ndarray, np.ndarray]:
    """False alarms for each of the `fields` with no abnormal mark, and the sensitivity, as the threshold falls."""
    hits, alarms = (
        np.sort(classes.suspicion(table[[*classes.probability_columns]].to_numpy(float)))
        for table in (
            predictions[~predictions["label"].isin(classes.normal)],
            finds[finds["in_normal_field"].astype(bool)].reindex(columns=classes.probability_columns, fill_value=0),
        )
    )
    levels = np.unique(np.concatenate([hits[hits > 0], alarms[alarms > 0]]))[::-1]
    return (len(alarms) - np.searchsorted(alarms, levels)) / fields, 1 - np.searchsorted(hits, levels) / len(hits)
