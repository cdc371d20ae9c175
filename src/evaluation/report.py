"""`report.html`: one page that needs nothing beside it."""

import platform
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
import torch

from ..data.classes import Classes
from ..data.inputs import Pixels
from ..data.reading.images import read_rgb
from ..data.reading.tables import read_table
from ..data.samples import Samples
from ..inference.classifier import Classifier
from ..storage import write_text
from . import charts
from .metrics import Scorer
from .results import read_predictions
from .summary import TITLES, classes_of, figure, listed_figures, verdict

_MISSES_SHOWN = 12
_LIBRARIES = (
    "cytolab",
    "torch",
    "lightning",
    "timm",
    "albumentations",
    "hydra-core",
    "scikit-learn",
    "numpy",
    "pillow",
)


def write_report(
    folder: Path, metrics: dict[str, Any], samples: Samples, model_of: Callable[[int], Classifier], folds: list[Path]
) -> None:
    """`model_of` gives the model that tested a fold, and `folds` are the folders that hold learning curves."""
    classes, model_of = classes_of(metrics), cache(model_of)
    predictions = read_predictions(folder, classes)
    predictions = predictions.merge(
        samples.table[[name for name in ("image", "path", "fold") if name in samples.table]]
    )
    scorer = Scorer(predictions, classes)
    histories = [read_table(at / "history.csv", ["model"]) for at in folds if (at / "history.csv").exists()]
    first_fold = int(predictions["fold"].min())
    with matplotlib.rc_context(charts.STYLE):  # type: ignore[arg-type]
        pictures = {
            "roc": charts.roc(scorer, metrics["sensitivity"], metrics["specificity"]),
            "calibration": charts.calibration(scorer),
            "learning": charts.learning_curves(pd.concat(histories)) if histories else None,
        }
        rules = _rules(model_of(first_fold))
    template = (files(__package__) / "report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        name=folder.resolve().name,
        metrics=metrics,
        classes=classes,
        verdict=verdict(metrics),
        figures=listed_figures(metrics, TITLES),
        figure=figure,
        parts=_parts(samples.table, classes),
        pictures=pictures,
        misses=[_shown_miss(cell, model_of) for cell in _worst_misses(predictions, scorer)],
        rules=rules,
        first_fold=first_fold,
        settings=(folder / "config.yaml").read_text(encoding="utf-8"),
        versions={"Python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
        machine=f"{platform.system()} {platform.machine()}, {torch.get_num_threads()} threads"
        + (f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""),
    )
    write_text(folder / "report.html", page)


def _parts(table: pd.DataFrame, classes: Classes) -> dict[str, list[int]]:
    """Groups, cells, and cells of each class: by part, or by fold when every fold was tested."""
    by_fold = table["fold"][table["part"] == "test"].nunique() > 1
    rows = dict(list(table.groupby("fold" if by_fold else "part")))
    order = list(rows) if by_fold else [part for part in ("train", "validation", "test", "unused") if part in rows]
    return {
        f"Fold {key}" if by_fold else str(key).capitalize(): [
            rows[key]["group"].nunique(),
            len(rows[key]),
            *rows[key]["label"].value_counts().reindex(classes.names, fill_value=0),
        ]
        for key in order
    }


def _worst_misses(predictions: pd.DataFrame, scorer: Scorer) -> list[dict[Any, Any]]:
    """Abnormal cells that were not flagged, the gravest first; then wrong calls, the surest first."""
    missed = scorer.abnormal & ~predictions["flagged"] if scorer.classes.screens else False
    severity = np.array(scorer.classes.severity or [0] * len(scorer.classes.names))[scorer.truth]
    own = np.nan_to_num(scorer.probabilities[np.arange(len(predictions)), scorer.truth])
    cells = predictions.assign(missed=missed, gravity=severity * missed, own=own, call=scorer.calls)
    cells = cells[cells["missed"] | (scorer.calls != scorer.truth)]
    return (
        cells.sort_values(["missed", "gravity", "own"], ascending=[False, False, True])
        .head(_MISSES_SHOWN)
        .to_dict("records")
    )


def _shown_miss(cell: dict[str, Any], model_of: Callable[[int], Classifier]) -> dict[str, Any]:
    if "path" not in cell:
        return cell
    rgb = read_rgb(cell["path"])
    for member in model_of(cell["fold"]).members:
        if isinstance(member.inputs, Pixels):
            network: Any = member.network
            rgb = member.inputs.frame(rgb)
            heat = network.cpu().eval().evidence(torch.tensor(rgb[None]), torch.tensor([cell["call"]]))
            if heat is not None:
                cell = cell | {"heat": charts.picture_url(charts.with_heat(rgb, heat[0].numpy()))}
            break
    return cell | {"picture": charts.picture_url(rgb)}


def _rules(classifier: Classifier) -> dict[str, Any] | None:
    network: Any = classifier.members[0].network
    if not hasattr(network, "rules_text"):
        return None
    return {"lines": network.cpu().rules_text(), "memberships": charts.svg_url(network.membership_figure())}
