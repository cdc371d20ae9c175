"""Training from a diagnosis for each patient or slide, and scoring by patient."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...data.folds import Fold
from ...data.samples import Samples
from ...errors import CytolabError, some_of
from ...evaluation.calibration import fit_calibration, sensitivity_range
from ...evaluation.results import read_predictions, record_diagnoses
from ...hardware import best_device
from ...inference.classifier import Classifier
from ...inference.groups import GroupSummary, diagnoses
from ...inference.members import Member
from ...models.checks import require_count
from ..calibrating import familiar_limit, learn_familiarity, set_threshold, training_crops
from .classification import Classification


class Diagnosing(Classification):
    """Patients are too few to spare some for validation alone. So the others are dealt into inner folds, each of which
    validates one model, and these models vote."""

    spreads_over_devices = False

    def take(self, samples: Samples) -> None:
        most = self.settings["patients"]["cells"]
        require_count("patients.cells", most)
        self.finder = None
        if "reach" not in samples.table and (self.settings["fields"] or "slide" in samples.table):
            from ...inference.fields.sampling import found_cells

            samples, self.finder = found_cells(
                samples, self.settings, best_device(self.settings["trainer"]["accelerator"])
            )
        # Samples are in the order of their digests, which is as good as random.
        if not (used := samples.table.groupby("group").cumcount() < most).all():
            note = f"Of each patient {most:,} cells are used, as patients.cells says; `predict` reads them all."
            samples = samples.take(used).noting(note)
        super().take(samples)

    def counts(self) -> pd.Series:
        return self.samples.table.drop_duplicates("group")["label"].value_counts()

    def fit(self, fold: Fold, folder: Path) -> tuple[Classifier, pd.DataFrame, dict[str, Any]]:
        classes, history, notes = fold.classes, [], []
        members, tables, distances = [], [], []
        for number, inner in enumerate(self._inner_folds(fold)):
            fitted = {name: self._fitted(name, inner, folder, f"-{number}") for name in self.members}
            own = Classifier(asdict(classes), [Member(fit["inputs"], fit["network"]) for fit in fitted.values()])
            own.device, held_out = fold.device, inner.part("validation")
            for member in own.members:
                learn_familiarity(member, inner)
            encoded = [inner.encoded("validation", member.inputs) for member in own.members]
            distances.append(own.answers(encoded))
            tables.append(own.tabulate(held_out, distances[-1], encoded).assign(group=held_out.table["group"]))
            members += own.members
            history += [{"model": f"{name}-{number}", **row} for name, fit in fitted.items() for row in fit["history"]]
            notes += [note for fit in fitted.values() for note in fit["notes"]]
        cells = pd.concat(tables, ignore_index=True)
        limit, rule = familiar_limit(torch.cat(distances, 1)), {"scale": 1.0, "bias": None, "threshold": None}
        classifier = Classifier(asdict(classes), members, crops=training_crops(fold), familiar=limit, diagnosis=rule)
        classifier.device, classifier.screening = fold.device, {"finder": self.finder} if self.finder else None
        summary = GroupSummary(classifier, cells.set_index("image")["group"], "group")
        summary.add(cells)
        patients = diagnoses(classifier, cells)
        scale, bias = fit_calibration(summary.votes().numpy()[None], classes.numbers(patients["label"]), with_bias=True)
        rule |= {"scale": scale.item(), "bias": bias.tolist()}
        probabilities = diagnoses(classifier, cells)[classes.probability_columns].to_numpy()
        rule["threshold"], _ = set_threshold(classes, probabilities, patients, self.settings["sensitivity"])
        patients = diagnoses(classifier, cells)
        if classes.screens:
            flagged = patients["flagged"][~patients["label"].isin(classes.normal)]
            low, high = sensitivity_range(int(flagged.sum()), len(flagged))
            notes.append(
                f"The threshold rests on {len(flagged)} abnormal patients, out of fold. On new patients its "
                f"sensitivity may lie anywhere from {low:.0%} to {high:.0%}."
            )
        return classifier, patients, {"history": history, "notes": notes, "threshold": rule["threshold"]}

    def tested(self, classifier: Classifier, fold: Fold, folder: Path) -> dict[str, Any]:
        test = fold.part("test")
        cells = classifier.score(test).assign(group=test.table["group"])
        return record_diagnoses(folder, cells, diagnoses(classifier, cells), fold.classes)

    def pool(self, samples: Samples) -> dict[str, Any]:
        patients = pd.concat([read_predictions(at, self.classes, "groups.csv") for at in self.folders.values()])
        return record_diagnoses(self.folder, self.pooled_predictions(samples), patients, self.classes)

    def _inner_folds(self, fold: Fold) -> list[Fold]:
        table, fine_tuned = fold.samples.table, any(own["inputs"] == "pixels" for own in self.members.values())
        wanted = self.settings["patients"]["folds"] or (3 if fine_tuned else 5)
        require_count("patients.folds", wanted, 2)
        learnt = table["part"].isin(["train", "validation"])
        units = table[learnt].groupby("unit")["label"].first()
        if len(rare := units.value_counts()[lambda counts: counts < 2]):
            raise CytolabError(
                f"outside the test fold, {some_of(rare.index)} has only one patient; add more, or drop that diagnosis"
            )
        order = units.sample(frac=1, random_state=self.settings["split"]["seed"]).sort_values(kind="stable")
        piles = table["unit"].map(pd.Series(np.arange(len(order)) % wanted, order.index))
        parts = (np.where(piles == pile, "validation", "train") for pile in range(min(wanted, len(order))))
        return [fold.divided_anew(table["part"].mask(learnt, own)) for own in parts]
