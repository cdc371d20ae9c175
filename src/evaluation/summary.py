"""A table of predictions as `metrics.json`, and that in words."""

from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.classes import NO_CELL, Classes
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
FIELD_TITLES = {
    "found": "Marked cells found",
    "precision": "Finds that have a mark",
    "false_alarms": "Flags in each field with no abnormal mark",
}
HEADLINES = ("sensitivity", "specificity", "accuracy", "balanced_accuracy", "auroc", *FIELD_TITLES)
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
    style = sign + (".3f" if name in _PLAIN_NUMBERS else ".1f" if name == "false_alarms" else ".1%")
    known = interval is not None and not np.isnan(interval[0])
    return f"{value:{style}}" + (f" ({interval[0]:{style}} to {interval[1]:{style}})" if known else "")


def figure(metrics: dict[str, Any], name: str) -> str:
    """One figure with its interval, from `metrics.json` or from a class's part of it."""
    return shown(name, metrics.get(name), metrics["intervals"].get(name))


def unit_of(metrics: dict[str, Any]) -> str:
    return metrics.get("unit", "cells")


def listed_figures(metrics: dict[str, Any], names: Iterable[str]) -> dict[str, str]:
    """By title. Screening figures are left out where no class is normal."""
    titles = TITLES | FIELD_TITLES
    return {
        titles[name].replace("cells", unit_of(metrics)): figure(metrics, name)
        for name in names
        if name in metrics["intervals"] and not (metrics["classes"][1:] == [NO_CELL] and name not in FIELD_TITLES)
    }


def verdict(metrics: dict[str, Any]) -> str:
    unit, count, on_fields = unit_of(metrics), metrics["cells"], "found" in metrics
    if not metrics.get("abnormal"):
        right = f"{int(np.trace(metrics['confusion'])):,} of {count:,}"
        if on_fields:
            does = "finds" if len(metrics["classes"]) == 2 else "finds and rightly names"
            marked = f"{figure(metrics, 'precision')} of its {metrics['finds']:,} finds have a mark"
            return f"The model {does} {right} marked test cells, {figure(metrics, 'accuracy')}; {marked}."
        return f"The model names {right} test {unit} rightly: {figure(metrics, 'accuracy')}."
    interval = metrics["intervals"]["sensitivity"]
    missed = shown("", 1 - metrics["sensitivity"], interval and [1 - interval[1], 1 - interval[0]])
    start = f"misses {metrics['missed']:,} of {metrics['abnormal']:,} abnormal test {unit}, {missed}"
    if on_fields:
        alarms = metrics["false_alarms"]
        end = "" if alarms is None else f", and raises {alarms:.1f} false alarms in each field that has none"
        return f"From the picture to the answer, the model {start}{end}."
    end = "" if metrics["specificity"] is None else f", and flags {1 - metrics['specificity']:.1%} of the normal ones"
    return f"The model {start}{end}."


def by_laboratory(metrics: dict[str, Any]) -> dict[str, dict[str, str]]:
    """For a `fold=labs` run, the headlines on each."""
    folds = {str(number): own for number, own in metrics.get("folds", {}).items()}
    rows = {lab: folds[str(number)] for lab, number in metrics.get("labs", {}).items()}
    names = [name for name in (*HEADLINES, "unfamiliar") if any(name in own for own in rows.values())]
    if rows:
        rows["mean"] = {name: np.mean([own[name] for own in rows.values() if name in own]) for name in names}
    titles = {name: (TITLES | FIELD_TITLES).get(name, "Unfamiliar").partition(" (")[0] for name in names}
    return {lab: {titles[name]: shown(name, own.get(name)) for name in names} for lab, own in rows.items()}


def notes_in_words(notes: Iterable[str]) -> str:
    return "".join(f"{note}\n" if note.startswith("Warning") else f"Note: {note}\n" for note in notes)


def in_words(metrics: dict[str, Any], folder: Path) -> str:
    """What a command prints of a classifier's run."""
    unit = unit_of(metrics)
    if "accuracy" not in metrics:
        return f"Validation balanced accuracy: {metrics['validation_score']:.1%}. The test cells were not scored."
    groups = f" in {metrics['groups']:,} groups" * (unit == "cells")
    lines = ["", f"On {metrics['cells']:,} test {unit}{groups}, with 95% intervals:"]
    home = listed_figures(metrics["home"], HEADLINES) if "home" in metrics else {}
    for title, value in listed_figures(metrics, HEADLINES).items():
        lines.append(f"  {title:42}{value:28}{f'at home {home[title]}' if title in home else ''}".rstrip())
    if labs := by_laboratory(metrics):
        lines += ["", pd.DataFrame(labs).T.to_string(), ""]
    if unscored := metrics["unscored"]:
        lines.append(f"{unscored} {unit} could not be scored. They count as wrong; predictions.csv says why.")
    lines.append(verdict(metrics))
    if not metrics["normal"] and metrics["classes"][1:] != [NO_CELL]:
        lines.append("No class is known to be normal, so nothing is flagged; data.normal=[CLASS] names one.")
    report = folder / "report.html"
    return "\n".join([*lines, f"Report: {report}" if report.exists() else f"Results: {folder}"])


def _defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
