"""Training and testing a classifier, and the files that this leaves."""

import copy
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd
import torch

from ...config import build_model, flatten
from ...data.classes import Classes
from ...data.folds import Fold
from ...data.reading.tables import write_table
from ...data.samples import Samples
from ...errors import CytolabError, some_of
from ...evaluation.calibration import check_sensitivity
from ...evaluation.results import learnt_cells, read_predictions, record_results
from ...evaluation.summary import in_words, point_figures
from ...inference.classifier import Classifier, load
from ...inference.members import Member
from ...models import saving
from ...models.tabular.learner import Learner, TrainingRows
from ..calibrating import calibrate
from ..run_folder import fitted_file
from ..workflow import Workflow

_LEARNT = ("train", "validation")


class Classification(Workflow):
    @property
    def members(self) -> dict[str, dict[str, Any]]:
        return members_of(self.settings["model"])

    @property
    def spreads_over_devices(self) -> bool:  # type: ignore[override]
        return [model["inputs"] for model in self.members.values()] == ["pixels"]

    def check_settings(self) -> None:
        super().check_settings()
        check_sensitivity(self.settings["sensitivity"])
        for model in self.members.values():
            allowed = ["pixels"] if "backbone" in model else ["measurements", "embeddings"]
            if model["inputs"] not in allowed:
                raise CytolabError(
                    f"model={model['name']} cannot take {model['inputs']}; set model.inputs to {' or '.join(allowed)}"
                )

    def check_data(self) -> None:
        """Weights or a segmenter from another run do better on the cells that it learnt than they will on new ones."""
        for key, run in flatten(self.settings).items():
            if key.endswith((".weights", ".segmenter")) and run:
                learnt = learnt_cells(Path(run).expanduser(), ["train"])["digest"]
                if key.endswith("segmenter"):  # its file knows them wherever it lies
                    from ...segmentation.cells.trained import load_outliner

                    learnt = pd.Series(load_outliner(run, key).trained_on)
                for number, fold in self.folds.items():
                    if seen := fold.part("test").table["digest"].isin(learnt).sum():
                        raise CytolabError(
                            f"{key}={run} was trained on {seen} test cells of fold {number}, which leaks; "
                            f"train it with the same data and fold={number}, or on other data"
                        )
        for fold in self.folds.values():
            fold.classes = self.classes_of(fold)
        self.classes = max((fold.classes for fold in self.folds.values()), key=len)
        if not self.following:
            counts = self.counts()
            listed = ", ".join(f"{counts[name]:,} {name}" for name in self.classes if name in counts)
            print(f"{self.name} on {self.settings['data']['name']}: {listed}")

    def suited_to(self, samples: Samples) -> Workflow:
        kinds = {"diagnosed": "diagnosing.Diagnosing", "reach": "screening.Screening"}
        if self.settings["fields"] and not kinds.keys() & {*samples.table}:
            raise CytolabError(
                f"{self.settings['data']['root']} has no marks and no diagnoses; set data.labels to a table with x and "
                "y, to a folder of marks, or to a table of patients; or leave fields=true out"
            )
        kind = next((name for column, name in kinds.items() if column in samples.table), None)
        return resolve_name(f"{__package__}.{kind}")(self.request) if kind else self

    def counts(self) -> pd.Series:
        return self.samples.table["label"].value_counts()

    def classes_of(self, fold: Fold) -> Classes:
        return fold.classes

    def masks(self) -> list[Path]:
        given = self.settings["features"]["masks"] == "given" and "mask" in self.samples.table
        return self.samples.table["mask"].dropna().tolist() if given else []

    def follow(self, fold: Fold, folder: Path) -> None:
        for name in self.members:
            self._fitted(name, fold, folder)

    def run_fold(self, fold: Fold, number: int, folder: Path) -> dict[str, Any]:
        fold.classes = self.folds[number].classes
        classifier, validation, record = self.fit(fold, folder)
        saving.save(classifier, folder / "model.pt")
        write_table(validation, folder / "validation.csv")
        if history := record.pop("history"):
            write_table(pd.DataFrame(history).assign(fold=number), folder / "history.csv")
        figures = point_figures(validation, fold.classes)
        tested = self.tested(classifier, fold, folder) if self.test else {}
        return tested | record | {"validation_score": figures["balanced_accuracy"], "validation": figures}

    def fit(self, fold: Fold, folder: Path) -> tuple[Classifier, pd.DataFrame, dict[str, Any]]:
        """Also gives its predictions on validation, and its `history`, `notes` and `threshold`."""
        fitted = {name: self._fitted(name, fold, folder) for name in self.members}
        members = [Member(own["inputs"], own["network"]) for own in fitted.values()]
        classifier, validation, notes = calibrate(members, [own["shifts_priors"] for own in fitted.values()], fold)
        return (
            classifier,
            validation,
            {
                "history": [{"model": name, **row} for name, own in fitted.items() for row in own["history"]],
                "notes": [*(note for own in fitted.values() for note in own["notes"]), *notes],
                "threshold": classifier.threshold,
            },
        )

    def tested(self, classifier: Classifier, fold: Fold, folder: Path) -> dict[str, Any]:
        test = fold.part("test")
        return record_results(folder, classifier.score(test, explain=True), test, fold.classes)

    def pool(self, samples: Samples) -> dict[str, Any]:
        return record_results(self.folder, self.pooled_predictions(samples), samples, self.classes)

    def pooled_predictions(self, samples: Samples) -> pd.DataFrame:
        tables = [read_predictions(at, self.classes) for at in self.folders.values()]
        lacking = [dict.fromkeys({*self.classes.probability_columns} - {*table}, 0.0) for table in tables]
        predictions = pd.concat([table.assign(**own) for table, own in zip(tables, lacking, strict=True)])
        return predictions.set_index("image").loc[samples.table["image"]].reset_index()

    def complete(self, metrics: dict[str, Any], samples: Samples) -> None:
        if self.settings["report"]:
            from ...evaluation.report import write_report

            folders = self.folders
            write_report(self.folder, metrics, samples, lambda n: load(folders[n] / "model.pt"), [*folders.values()])

    def summary(self, metrics: dict[str, Any]) -> str:
        return in_words(metrics, self.folder)

    def _fitted(self, name: str, fold: Fold, folder: Path, ending: str = "") -> dict[str, Any]:
        """A member is kept once fitted, so that a later stop or error does not cost it. Test cells never come here."""
        kept, model, seed = fitted_file(folder, name + ending), self.members[name], self.settings["seed"]
        if kept.exists():
            return saving.unpack(saving.read_checkpoint(kept))
        torch.manual_seed(seed)
        fit = self._fit_learner if issubclass(resolve_name(model["_target_"]), Learner) else self._fit_module
        fitted = fit(name + ending, model, fold, folder)
        left_out = fold.part("train").table["image"][~fold.encoded("train", fitted["inputs"]).usable]
        note = f"{len(left_out)} training cells could not be measured, and were not learnt: {some_of(left_out)}."
        fitted |= {"notes": [note][: len(left_out)], "shifts_priors": "loss" in model}
        if not self.following and (fitted["history"] or len(self.members) > 1):
            saving.write_tensors(saving.pack(fitted), kept)
        return fitted

    def _fit_learner(self, name: str, model: dict[str, Any], fold: Fold, folder: Path) -> dict[str, Any]:
        """In one go, without Lightning."""
        learner, inputs, seed = build_model(model), fold.inputs(model["inputs"]), self.settings["seed"]
        train, validation = ((x, torch.tensor(y)) for x, y in (fold.examples(p, inputs) for p in _LEARNT))
        torch.manual_seed(seed)  # again, as a cache that was filled above may have drawn numbers
        rows = TrainingRows.of(train, validation, inputs.names, fold.classes, seed)
        groups = fold.part("train").table["group"][fold.encoded("train", inputs).usable]
        network = learner.solve(replace(rows, groups=pd.factorize(groups, sort=True)[0]))
        return {"inputs": inputs, "network": network.eval(), "history": []}

    def _fit_module(self, name: str, model: dict[str, Any], fold: Fold, folder: Path) -> dict[str, Any]:
        from ...data.module import CellDataModule
        from ..callbacks import GiveUp
        from ..fitting import fit

        seed, trainer = self.settings["seed"], self.trainer
        # A copy, or a backbone of the user's own would carry one fold's cells into the next.
        module = build_model(copy.deepcopy(model), classes=fold.classes, seed=seed)
        cells = CellDataModule(fold, **module.loading | {"inputs": model["inputs"]})
        defaults = module.trainer_defaults(cells.examples("train")[0], trainer.get("max_epochs"))
        if self.request.hopeless:
            own = trainer.get("callbacks", [])
            trainer["callbacks"] = [*(own if isinstance(own, list) else [own]), GiveUp(self.request.hopeless)]
        history = fit(module, [cells], folder, name, seed, defaults | trainer)
        return {"inputs": module.inputs, "network": module.network, "history": history}


def members_of(model: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: member for name, member in model.get("members", {"model": model}).items() if member}
