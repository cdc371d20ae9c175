"""`cytolab evaluate`: a finished run's model on other labelled data."""

from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from ..config import plain
from ..data.data_sets import DataSet, TableDataSet
from ..data.samples import Samples
from ..errors import CytolabError, some_of
from ..evaluation.report import write_report
from ..evaluation.results import learnt_cells, record_results
from ..evaluation.summary import in_words
from ..hardware import best_device
from ..inference.classifier import Classifier, load
from ..outputs import read_settings
from ..training import run_folder
from ..training.workflow import record_split


def run(cfg: DictConfig) -> None:
    source, folder = Path(cfg.run).expanduser(), Path(cfg.output).expanduser()
    classifier = load(source)
    classifier.device = best_device(cfg.accelerator)
    run_folder.check_available(folder, plain(cfg))
    samples = _data_set(cfg, source.parent if source.is_file() else source, classifier).load()
    if unknown := sorted(set(samples.table["label"]) - set(classifier.classes.names)):
        raise CytolabError(
            f"the model knows {some_of(classifier.classes.names, 21)}, and not {some_of(unknown)}; merge such a class "
            f"with 'data.merge={{{unknown[0]}:{classifier.classes.names[-1]}}}' "
            f"or drop it with 'data.drop=[{unknown[0]}]'"
        )
    if "group" not in samples.table:
        note = "The data has no groups, so the intervals treat its cells as independent and may be too narrow."
        samples = samples.having(group=samples.table["digest"]).noting(note)
    samples = _unseen(samples, source, classifier, cfg.include_seen).having(fold=0, part="test")
    with run_folder.claim(folder, plain(cfg), {}):
        record_split(folder, samples)
        metrics = record_results(folder, classifier.score(samples, explain=True), samples, classifier.classes)
        metrics |= {"threshold": classifier.threshold, "notes": samples.notes, "skipped": samples.skipped}
        write_report(folder, metrics, samples, lambda fold: classifier, [])
        run_folder.finish(folder, metrics)
    print("".join(f"Note: {note}\n" for note in samples.notes) + in_words(metrics, folder))


def _data_set(cfg: DictConfig, source: Path, classifier: Classifier) -> DataSet:
    """The new files, read with the run's own names for classes."""
    trained = read_settings(source).get("data", {})
    if not trained:
        raise CytolabError(f"{source} lacks the config.yaml of a run, which names its classes; set run to a whole run")
    given = plain(cfg.data)
    trained["merge"] = dict(trained["merge"] or {}) | dict(given.pop("merge") or {})
    trained |= {key: value for key, value in given.items() if value is not None or key == "labels"}
    if "cells" in trained:  # generated cells are a folder like any other
        trained |= {"_target_": "cytolab.data.data_sets.DataSet"}
        del trained["cells"]
    data = replace(DataSet.of(trained), use_groups=True, use_folds=False)
    if isinstance(data, TableDataSet):
        data = replace(data, columns=classifier.columns)
    if data.vocabulary.classes is None and not data.vocabulary.binary:
        data = replace(data, vocabulary=replace(data.vocabulary, classes=classifier.classes.names))
    return data


def _unseen(samples: Samples, source: Path, classifier: Classifier, include_seen: bool) -> Samples:
    """Cells that shaped the model, and others of their groups, would flatter it."""
    learnt = learnt_cells(source, ["train", "validation"])
    seen = samples.table["digest"].isin(learnt["digest"]) | samples.table["group"].isin(learnt["group"])
    for measurer in classifier.measurers:
        seen |= samples.table["digest"].isin(getattr(measurer.segmenter, "trained_on", []))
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
        f"({some_of(samples.table['image'][seen], 3)}); include_seen=true scores them too."
    )
