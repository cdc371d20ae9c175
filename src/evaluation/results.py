"""A run's tables of cells."""

from pathlib import Path
from typing import Any

import pandas as pd

from ..data.classes import Classes
from ..data.reading.tables import read_table, write_table
from ..data.samples import Samples
from ..outputs import is_finished, model_files
from .summary import summarise

SPLIT_COLUMNS = ["image", "group", "fold", "part", "label", "digest"]


def read_split(run: Path) -> pd.DataFrame:
    return read_table(run / "split.csv", text=[name for name in SPLIT_COLUMNS if name != "fold"], expected=["fold"])


def learnt_cells(run: Path, parts: list[str]) -> pd.DataFrame:
    """Those parts of the splits behind a run's models. A file that lies outside a run has none."""
    folders = [file.parent for file in model_files(run)] if run.exists() else []
    splits = [read_split(at) for at in folders if is_finished(at)]
    cells = pd.concat(splits) if splits else pd.DataFrame(columns=SPLIT_COLUMNS)
    return cells[cells["part"].isin(parts)]


def record_results(folder: Path, predictions: pd.DataFrame, samples: Samples, classes: Classes) -> dict[str, Any]:
    """Writes `predictions.csv`, and gives the test figures. `predictions` are in the order of `samples`."""
    write_table(predictions.sort_values("image"), folder / "predictions.csv")
    metrics = summarise(predictions, classes, samples.table["group"])
    return metrics | ({"unfamiliar": float(predictions["unfamiliar"].mean())} if "unfamiliar" in predictions else {})


def record_diagnoses(folder: Path, cells: pd.DataFrame, patients: pd.DataFrame, classes: Classes) -> dict[str, Any]:
    """Writes `predictions.csv` and `groups.csv`, and gives the test figures, which count patients."""
    write_table(cells.sort_values("image"), folder / "predictions.csv")
    write_table(patients.sort_values("group"), folder / "groups.csv")
    unfamiliar = float(cells["unfamiliar"].mean())
    return summarise(patients, classes, patients["group"]) | {
        "unit": "patients",
        "unfamiliar": unfamiliar,
        "images": len(cells),
    }


def read_predictions(run: Path, classes: Classes, name: str = "predictions.csv") -> pd.DataFrame:
    text = ["image", "label", "predicted", "problem", "rules", "group", "field"]
    return read_table(run / name, text, classes.probability_columns).reset_index(drop=True)
