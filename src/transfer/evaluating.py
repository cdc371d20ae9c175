"""A finished run's model on other labelled data: crops, marked fields or patients."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..data.samples import Samples
from ..errors import CytolabError, some_of
from ..evaluation.report import write_report
from ..evaluation.results import learnt_cells, record_diagnoses, record_results
from ..evaluation.summary import FIELD_TITLES, TITLES
from ..hardware import best_device
from ..inference.classifier import Classifier, load
from ..inference.familiar import unfamiliar_warning
from ..inference.groups import diagnoses
from ..outputs import read_metrics
from ..training import run_folder
from ..training.workflow import record_split
from .cells import data_settings, labelled_cells


def evaluate(settings: dict[str, Any]) -> dict[str, Any]:
    """conf/evaluate.yaml explains the settings. Writes the folder, and gives its metrics."""
    source, folder = (Path(settings[key]).expanduser() for key in ("run", "output"))
    classifier = load(source)
    classifier.device = best_device(settings["accelerator"])
    run_folder.check_available(folder, settings)
    data = data_settings(source, settings["data"], classifier)
    samples = _of_known_classes(labelled_cells(data, settings["fields"], classifier), classifier)
    if "group" not in samples.table:
        note = "The data has no groups, so the intervals treat its cells as independent and may be too narrow."
        samples = samples.having(group=samples.table["digest"]).noting(note)
    screener = None
    if classifier.diagnosis and (settings["fields"] or "slide" in samples.table):
        samples = _found(samples, source, data, classifier)
    elif "reach" in samples.table and not classifier.diagnosis:
        from ..inference.fields.screener import Screener

        screener = Screener(classifier, settings["finder"])
        samples = samples.noting(f"Cells are found by {screener.locator.name}.")
    finder_learnt = screener.locator.digests if screener else frozenset()
    samples = _unseen(samples, source, classifier, finder_learnt, settings["include_seen"]).having(fold=0, part="test")
    with run_folder.claim(folder, settings, {}):
        record_split(folder, samples)
        metrics = _scored(classifier, screener, samples, folder)
        warning = unfamiliar_warning(round(metrics.get("unfamiliar", 0) * len(samples)), len(samples))
        metrics |= {"notes": [warning, *samples.notes][not warning :], "skipped": samples.skipped} | _home(
            source, metrics
        )
        write_report(folder, metrics, samples, lambda fold: classifier, [])
        run_folder.finish(folder, metrics)
    return metrics


def _scored(classifier: Classifier, screener: Any, samples: Samples, folder: Path) -> dict[str, Any]:
    if screener:
        from ..training.workflows.screening import score_fields

        return score_fields(screener, samples, folder) | {"threshold": screener.classifier.threshold}
    cells = classifier.score(samples, explain=True)
    if classifier.diagnosis:
        cells = cells.assign(group=samples.table["group"])
        metrics = record_diagnoses(folder, cells, diagnoses(classifier, cells), classifier.classes)
        return metrics | {"threshold": classifier.diagnosis["threshold"]}
    return record_results(folder, cells, samples, classifier.classes) | {"threshold": classifier.threshold}


def _found(scenes: Samples, source: Path, data: dict[str, Any], classifier: Classifier) -> Samples:
    from ..defaults import defaults
    from ..inference.fields.sampling import found_cells

    crops: Mapping[str, Any] = classifier.crops or {}
    finder = {"run": classifier.screening and str(source), "crop": round(crops["width"])}
    own = {"finder": finder, "data": data | {"stain": crops["stain"]}, "patients": defaults("train")["patients"]}
    return found_cells(scenes, own, classifier.device)[0]


def _home(source: Path, metrics: dict[str, Any]) -> dict[str, Any]:
    """The run's own test figures, where they count the same things."""
    home = read_metrics(source) if (source / "metrics.json").is_file() else {}
    if "intervals" not in home or home.get("unit") != metrics.get("unit"):
        return {}
    return {"home": {key: home[key] for key in (*TITLES, *FIELD_TITLES, "intervals", "classes", "unit") if key in home}}


def _of_known_classes(samples: Samples, classifier: Classifier) -> Samples:
    known, names = samples.table["label"].isin(classifier.classes.names), some_of(classifier.classes.names, 21)
    if known.all():
        return samples
    unknown = some_of(sorted(set(samples.table["label"][~known])), 30)
    remedy = "'data.merge={NAME:CLASS}' says which class a name means, and `cytolab adapt` adds a class"
    if not known.any():
        raise CytolabError(f"the model knows {names}, and none of {unknown}; {remedy}")
    return samples.take(known).noting(
        f"Left out {(~known).sum():,} cells of {unknown}, which the model does not know; {remedy}."
    )


def _unseen(
    samples: Samples, source: Path, classifier: Classifier, finder_learnt: frozenset[str], include_seen: bool
) -> Samples:
    """Cells that shaped the model or its finder, and others of their groups, would flatter it."""
    learnt, table = learnt_cells(source, ["train", "validation"]), samples.table
    seen = table["digest"].isin(learnt["digest"]) | table["group"].isin(learnt["group"])
    for measurer in classifier.measurers:
        seen |= table["digest"].isin(getattr(measurer.segmenter, "trained_on", []))
    if "area_digest" in table:
        seen |= table["area_digest"].isin(finder_learnt)
    if "reach" in table or "diagnosed" in table:  # a field or a patient is scored whole
        seen = seen.groupby(table["field" if "reach" in table else "group"]).transform("any")
    if not seen.any():
        return samples
    if include_seen:
        return samples.noting(
            f"{seen.sum():,} of these cells, or their groups, shaped the model: the score is too high."
        )
    if seen.all():
        raise CytolabError(
            f"the model in {source} was trained or calibrated on all of these cells or their groups; "
            "give new data, or add include_seen=true to score them all the same"
        )
    return samples.take(~seen).noting(
        f"Left out {seen.sum():,} cells that the model was trained or calibrated on, or that share a group with those "
        f"({some_of(table['image'][seen], 3)}); include_seen=true scores them too."
    )
