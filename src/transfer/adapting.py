"""A run for a new laboratory, from a few labelled cells. The networks stay; all that reads them is fitted again."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data import splits
from ..data.classes import NO_CELL, Classes
from ..data.data_sets import DataSet
from ..data.feeding.inputs import Encoded, Pixels
from ..data.reading.tables import write_table
from ..data.samples import Samples
from ..defaults import defaults
from ..errors import CytolabError, some_of
from ..evaluation.calibration import check_sensitivity, fit_calibration
from ..evaluation.report import write_report
from ..evaluation.results import SPLIT_COLUMNS, learnt_cells, record_results
from ..evaluation.summary import in_words, notes_in_words
from ..hardware import best_device
from ..inference.classifier import Classifier, load
from ..inference.counts import counting_rule
from ..inference.members import Calling, Member, on_usable
from ..models import saving
from ..models.baselines.networks import LinearNetwork
from ..models.familiarity import Appearance, Familiarity
from ..outputs import read_settings
from ..training import run_folder
from ..training.calibrating import describe_crops, familiar_limit, set_threshold
from .cells import data_settings, labelled_cells

_FEWEST_CELLS = 2


def adapt(settings: dict[str, Any]) -> Classifier:
    """conf/adapt.yaml explains the settings."""
    source, folder = (Path(settings[key]).expanduser() for key in ("run", "output"))
    home = load(source)
    home.device = best_device(settings["accelerator"])
    if home.diagnosis:
        raise CytolabError(f"{source} learnt diagnoses, and no cell types; train again with 'data.root=[OLD,NEW]'")
    data, trained = data_settings(source, settings["data"], home), read_settings(source)
    sensitivity = settings["sensitivity"] or trained.get("sensitivity") or defaults("train")["sensitivity"]
    check_sensitivity(sensitivity)
    recorded = settings | {"data": data, "sensitivity": sensitivity}
    samples = labelled_cells(data, None, home)
    run_folder.check_available(folder, recorded)
    classes, samples = _classes(home, samples, data, settings["keep_classes"])
    samples = _with_folds(samples)
    with run_folder.claim(folder, recorded, {}):
        encoded = home.encode(samples)
        if (unusable := ~np.all([own.usable for own in encoded], axis=0)).any():
            raise CytolabError(f"{some_of(samples.table['image'][unusable])} cannot be measured; leave those out")
        described = [_described(member, own, home.device) for member, own in zip(home.members, encoded, strict=True)]
        labels, origins = torch.tensor(classes.numbers(samples.table["label"])), home.classes.numbers(classes).tolist()

        def fitted(rows: Tensor) -> list[Member]:
            return [
                _with_head(
                    member, vectors[rows], looks if looks is None else looks[rows], labels[rows], classes, origins
                )
                for member, (vectors, looks) in zip(home.members, described, strict=True)
            ]

        answers = torch.zeros(len(encoded), len(samples), len(classes) + 2)
        for fold in samples.table["fold"].unique():
            held_out = torch.tensor((samples.table["fold"] == fold).to_numpy())
            for own, member, inputs in zip(answers, fitted(~held_out), encoded, strict=True):
                own[held_out] = member.answers(inputs, range(member.network.views), home.device, held_out, quick=False)
        keeps_scale = home.screening or "resampling" in samples.table
        classifier = Classifier(
            asdict(classes),
            fitted(labels >= 0),
            crops=home.crops
            if keeps_scale
            else describe_crops(samples, (home.crops or {}).get("stain", "auto"), data["pixel_size"]),
            familiar=familiar_limit(answers),
            screening=home.screening and {"finder": home.screening["finder"]},
        )
        classifier.device, vote = home.device, classifier.mean_vote(answers)
        classifier.scale = fit_calibration(vote.numpy()[None], labels.numpy(), with_bias=False)[0].item()
        probabilities = classifier.probabilities(vote.double()).numpy()
        classifier.threshold, notes = set_threshold(classes, probabilities, samples.table, sensitivity)
        predictions = classifier.tabulate(samples, answers, encoded)
        classifier.counting = counting_rule(labels.numpy(), classes.numbers(predictions["predicted"]), len(classes))
        saving.save(classifier, folder / "model.pt")
        earlier = learnt_cells(source, ["train", "validation"]).assign(image=lambda own: "earlier/" + own["image"])
        write_table(pd.concat([samples.table.assign(part="train"), earlier])[SPLIT_COLUMNS], folder / "split.csv")
        metrics = record_results(folder, predictions, samples, classes)
        notes.append("Each cell is scored by a head that had not seen it, and calibrated on these same scores.")
        metrics |= {"threshold": classifier.threshold, "notes": samples.notes + notes, "skipped": samples.skipped}
        metrics["validation_score"] = metrics["balanced_accuracy"]
        write_report(folder, metrics, samples.having(part="test"), lambda fold: classifier, [])
        run_folder.finish(folder, metrics)
    print(notes_in_words(metrics["notes"]) + in_words(metrics, folder))
    return classifier


def _classes(home: Classifier, samples: Samples, data: dict[str, Any], keep: bool) -> tuple[Classes, Samples]:
    counts = samples.table["label"].value_counts()
    if len(counts) < 2 or counts.min() < _FEWEST_CELLS:
        listed = some_of(f"{count} {name}" for name, count in counts.items())
        raise CytolabError(f"{data['root']} has {listed}; label two classes or more, about ten cells of each")
    added, absent = sorted({*counts.index} - {*home.classes}), [name for name in home.classes if name not in counts]
    keep = keep and all(member.familiarity for member in home.members)  # earlier models kept no class means
    names = [name for name in (*home.classes, *added) if name in counts or keep]
    normal = {*home.classes.normal, *DataSet.of(data | {"root": None}).vocabulary.normal_among(names)}
    classes = Classes(names, [name for name in names if name in normal])
    if not added:
        places = home.classes.numbers(names)
        classes = replace(classes, severity=home.classes.severity and np.take(home.classes.severity, places).tolist())
    else:
        side = " They count as abnormal unless data.normal names them." * classes.screens
        samples = samples.noting(f"New classes: {some_of(added, 21)}.{side}")
    if absent := [name for name in absent if name != NO_CELL]:
        fate = "are placed by how the others moved, and are not scored" if keep else "are no longer called"
        samples = samples.noting(f"With no new cell, {some_of(absent, 21)} {fate}.")
    return classes, samples


def _with_folds(samples: Samples) -> Samples:
    """By group, if every class has several; otherwise a class would be missing whenever it was tested."""
    table = samples.table
    if "group" in table and (
        table["group"].nunique() < splits.FOLDS or table.groupby("label")["group"].nunique().min() < 2
    ):
        note = "There are too few groups to keep apart, so the score holds for these patients, and may not for others."
        folds = splits.assign_folds(replace(samples, table=table.drop(columns="group")), 0).table["fold"]
        return samples.having(fold=folds).noting(note)
    return splits.assign_folds(samples, 0)


def _described(member: Member, encoded: Encoded, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """The vectors that the new head reads and, of images, their appearance."""
    if not isinstance(member.inputs, Pixels):
        return member.vectors(encoded, device), None
    body = Calling(member.network, lambda own, images: own.embed(images))
    return on_usable(body, encoded, device), on_usable(Appearance(), encoded, device)


def _with_head(
    member: Member, vectors: Tensor, looks: Tensor | None, labels: Tensor, classes: Classes, origins: list[int]
) -> Member:
    network: Any = member.network
    familiarity = _moved(member.familiarity, vectors, labels, origins)
    if looks is not None:
        appearance = _moved(member.appearance, looks, labels * 0, [0])
        head = network.with_head(*familiarity.discriminant())
        return Member(member.inputs, head, familiarity=familiarity, appearance=appearance)
    head = LinearNetwork(member.inputs.names, classes.names, *familiarity.discriminant())
    head.scaler = getattr(network, "scaler", head.scaler)
    return Member(member.inputs, head, familiarity=familiarity)


def _moved(home: Familiarity | None, vectors: Tensor, labels: Tensor, origins: list[int]) -> Familiarity:
    if home is None:  # a model of format 1
        home, origins = Familiarity.of(vectors, labels, len(origins)), list(range(len(origins)))
    return home.cpu().moved(vectors, labels, origins)
