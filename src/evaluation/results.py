"""Reading back what a run wrote."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from ..data.classes import Classes
from ..data.reading.tables import read_table

SPLIT_COLUMNS = ["image", "group", "fold", "part", "label", "digest"]


def is_finished(folder: Path) -> bool:
    return (folder / "metrics.json").exists()


def read_metrics(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "metrics.json").read_text(encoding="utf-8"))


def read_split(run: Path) -> pd.DataFrame:
    return read_table(run / "split.csv", text=[name for name in SPLIT_COLUMNS if name != "fold"], expected=["fold"])


def read_predictions(run: Path, classes: Classes, name: str = "predictions.csv") -> pd.DataFrame:
    text = ["image", "label", "predicted", "problem", "rules"]
    return read_table(run / name, text, classes.probability_columns).reset_index(drop=True)
