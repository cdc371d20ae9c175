"""A table of predictions as `metrics.json`, and that in words."""

from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.classes import Classes
from .intervals import Bootstrap
from .metrics import Scorer

TITLES = {
    "sensitivity": "Sensitivity (abnormal cells flagged)",
    "specificity": "Specificity (normal cells not flagged)",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "quadratic_kappa": "Quadratic kappa",
    "auroc": "AUROC",
    "top_class_sensitivity": "Sensitivity of the top class",
    "top_class_specificity": "Specificity of the top class",
    "missed_at_90_specificity": "Missed at 90% specificity",
    "paper_false_negative_rate": "Abnormal called normal, of all cells",
    "calibration_error": "Calibration error",
}
HEADLINES = ("sensitivity", "specificity", "accuracy", "balanced_accuracy", "auroc")
NOT_DEFINED = "not defined"
_PLAIN_NUMBERS = {"auroc", "quadratic_kappa", "macro_f1"}


def point_figures(predictions: pd.DataFrame, classes: Classes) -> dict[str, float | None]:
    figures = Scorer(predictions, classes).figures(np.ones((1, len(predictions))))
    return {key: _defined(values[0]) for key, values in figures.items() if isinstance(key, str)}


def summarise(predictions: pd.DataFrame, classes: Classes, groups: Iterable[str]) -> dict[str, Any]:
    """None stands for "not defined"."""
    scorer, bootstrap = Scorer(predictions, classes), Bootstrap(groups)
    figures = bootstrap.figures(scorer)
    confusion = scorer.confusion(np.ones((1, len(predictions))))[0].astype(int)
    overall: dict[str, Any] = dict.fromkeys(TITLES) | {"intervals": {}}
    per_class: dict[str, Any] = {
        name: {"cells": int(row.sum()), "intervals": {}} for name, row in zip(classes.names, confusion, strict=True)
    }
    for key, interval in bootstrap.intervals(scorer, figures).items():
        name, home = (key, overall) if isinstance(key, str) else (key[0], per_class[key[1]])
        home[name] = _defined(figures[key][0])
        home["intervals"][name] = None if np.isnan(interval[0]) else list(interval)
    counts = {"cells": len(predictions), "groups": bootstrap.groups, "unscored": int(confusion[:, -1].sum())}
    if classes.screens:
        missed = scorer.abnormal & ~predictions["flagged"].to_numpy(bool)
        counts |= {"abnormal": int(scorer.abnormal.sum()), "missed": int(missed.sum())}
    described = asdict(classes)
    return {
        **overall,
        **counts,
        "per_class": per_class,
        "confusion": confusion[:, :-1].tolist(),
        "classes": described.pop("names"),
        **described,
    }


def classes_of(metrics: dict[str, Any]) -> Classes:
    return Classes(metrics["classes"], *(metrics[field.name] for field in fields(Classes)[1:]))


def shown(name: str, value: float | None, interval: Any = None, sign: str = "") -> str:
    if value is None or np.isnan(value):
        return NOT_DEFINED
    style = f"{sign}.3f" if name in _PLAIN_NUMBERS else f"{sign}.1%"
    known = interval is not None and not np.isnan(interval[0])
    return f"{value:{style}}" + (f" ({interval[0]:{style}} to {interval[1]:{style}})" if known else "")


def figure(metrics: dict[str, Any], name: str) -> str:
    """One figure with its interval, from `metrics.json` or from a class's part of it."""
    return shown(name, metrics.get(name), metrics["intervals"].get(name))


def listed_figures(metrics: dict[str, Any], names: Iterable[str]) -> dict[str, str]:
    """By title. Screening figures are left out where no class is normal."""
    return {TITLES[name]: figure(metrics, name) for name in names if name in metrics["intervals"]}


def verdict(metrics: dict[str, Any]) -> str:
    if not metrics.get("abnormal"):
        right = int(np.trace(metrics["confusion"]))
        return f"The model names {right:,} of {metrics['cells']:,} test cells rightly: {figure(metrics, 'accuracy')}."
    interval = metrics["intervals"]["sensitivity"]
    missed = shown("", 1 - metrics["sensitivity"], interval and [1 - interval[1], 1 - interval[0]])
    alarms = (
        "" if metrics["specificity"] is None else f", and flags {1 - metrics['specificity']:.1%} of the normal ones"
    )
    return f"The model misses {metrics['missed']:,} of {metrics['abnormal']:,} abnormal test cells, {missed}{alarms}."


def in_words(metrics: dict[str, Any], folder: Path) -> str:
    """What a command prints of a classifier's run."""
    if "accuracy" not in metrics:
        return f"Validation balanced accuracy: {metrics['validation_score']:.1%}. The test cells were not scored."
    lines = ["", f"On {metrics['cells']:,} test cells in {metrics['groups']:,} groups, with 95% intervals:"]
    lines += [f"  {title:40}{shown}" for title, shown in listed_figures(metrics, HEADLINES).items()]
    if unscored := metrics["unscored"]:
        lines.append(f"{unscored} cells could not be scored. They count as wrong; predictions.csv says why.")
    lines.append(verdict(metrics))
    if not metrics["normal"]:
        lines.append("No class is known to be normal, so no cell is flagged; data.normal=[CLASS] names one.")
    report = folder / "report.html"
    return "\n".join([*lines, f"Report: {report}" if report.exists() else f"Results: {folder}"])


def _defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
