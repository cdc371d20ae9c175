"""`report.html`: one page that needs nothing beside it."""

import platform
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
import torch

from ..data.classes import NO_CELL, Classes
from ..data.feeding.inputs import Pixels
from ..data.reading.images import read_rgb
from ..data.reading.tables import read_table
from ..data.samples import Samples
from ..inference.classifier import Classifier
from ..storage import write_text
from . import charts
from .detection import froc, read_finds
from .metrics import Scorer
from .results import read_predictions
from .summary import FIELD_TITLES, TITLES, by_laboratory, classes_of, figure, listed_figures, unit_of, verdict

_MISSES_SHOWN, _PATIENTS_SHOWN, _CELLS_OF_A_PATIENT = 12, 300, 6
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
    by_patient = unit_of(metrics) == "patients"
    scored = read_predictions(folder, classes, "groups.csv") if by_patient else predictions
    scorer, first_fold = Scorer(scored, classes), int(predictions["fold"].min())
    histories = [read_table(at / "history.csv", ["model"]) for at in folds if (at / "history.csv").exists()]
    with matplotlib.rc_context(charts.STYLE):  # type: ignore[arg-type]
        drawn = {
            "roc": charts.roc(scorer, metrics["sensitivity"], metrics["specificity"]),
            "calibration": charts.calibration(scorer),
            "confusion": charts.confusion(np.array(metrics["confusion"]), classes.names),
        }
        if histories:
            drawn["learning"] = charts.learning_curves(pd.concat(histories))
        if metrics.get("normal_fields") and metrics["abnormal"]:
            curve = froc(predictions, read_finds(folder), classes, metrics["normal_fields"])
            drawn["froc"] = charts.froc(*curve, (metrics["false_alarms"], metrics["sensitivity"]))
        network: Any = None if by_patient else model_of(first_fold).members[0].network
        if rules := hasattr(network, "rules_text") and network.cpu().rules_text():
            drawn["memberships"] = network.membership_figure()
    pictures = {name: charts.svg(own) for name, own in drawn.items()}
    for name, text in pictures.items():
        write_text(folder / "figures" / f"{name}.svg", text)
    template = (files(__package__) / "report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        name=folder.resolve().name,
        metrics=metrics,
        classes=classes,
        verdict=verdict(metrics),
        figures=listed_figures(metrics, [*TITLES, *FIELD_TITLES]),
        home=listed_figures(metrics["home"], TITLES) if "home" in metrics else {},
        labs=by_laboratory(metrics),
        unit=unit_of(metrics),
        figure=figure,
        parts=_parts(samples.table, classes),
        pictures={name: charts.svg_url(text) for name, text in pictures.items()},
        misses=[] if by_patient else [_shown_miss(cell, model_of) for cell in _worst_misses(predictions, scorer)],
        patients=_weightiest(scored, predictions, classes) if by_patient else [],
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
    if "diagnosed" in table:
        table = table.drop_duplicates("group")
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
    cells = predictions.assign(missed=missed, gravity=severity * missed, own=own)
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
    model = model_of(cell["fold"])
    for member in model.members:
        if isinstance(member.inputs, Pixels) and cell["predicted"] in {*model.classes} - {NO_CELL}:
            network: Any = member.network
            rgb = member.inputs.frame(rgb)
            heat = (
                network.cpu()
                .eval()
                .evidence(torch.tensor(rgb[None]), torch.tensor(model.classes.numbers([cell["predicted"]])))
            )
            if heat is not None:
                cell = cell | {"heat": charts.picture_url(charts.with_heat(rgb, heat[0].numpy()))}
            break
    return cell | {"picture": charts.picture_url(rgb)}


def _weightiest(patients: pd.DataFrame, cells: pd.DataFrame, classes: Classes) -> list[dict[Any, Any]]:
    """Each patient, the wrongly called first, with the cells that spoke most for the call."""
    wrong, shown = patients["label"] != patients["predicted"], []
    by_patient = cells.groupby("group")
    for patient in pd.concat([patients[wrong], patients[~wrong]]).head(_PATIENTS_SHOWN).to_dict("records"):
        own, column = by_patient.get_group(patient["group"]), f"p_{patient['predicted']}"
        votes = np.log(own[classes.probability_columns].astype(float).clip(lower=1e-8))
        said = (votes.get(column, 0) - votes.mean(axis=1)) * own.get("attention", 1)
        top = own.loc[said.nlargest(_CELLS_OF_A_PATIENT).index]
        pictures = [charts.picture_url(read_rgb(path), 112) for path in top.get("path", ())]
        shown.append(
            patient | {"sureness": patient.get(column, np.nan), "shown": list(zip_longest(top["image"], pictures))}
        )
    return shown
