"""The one driver of `cytolab train`: it loads the data, claims the run folder, and runs the folds that remain."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from ..config import build, plain
from ..data.folds import PARTS, Fold, divide
from ..data.loading import load_samples
from ..data.reading.tables import write_table
from ..data.samples import Samples
from ..errors import CytolabError
from ..evaluation.results import SPLIT_COLUMNS
from ..hardware import best_device, is_distributed, is_follower
from ..outputs import is_finished, locked, read_metrics, write_settings
from . import run_folder
from .fingerprint import fingerprint
from .jobs import run_jobs

_SHARED_OUTPUT = "CYTOLAB_LEADER_OUTPUT"


@dataclass(frozen=True)
class Request:
    """What to train."""

    cfg: DictConfig
    objects: Mapping[str, Any] = field(default_factory=dict)
    """Python objects that stand in for settings, by key."""
    samples: Samples | None = None
    """Cells in memory, in place of `data.root`."""
    parents: Sequence[Path] = ()
    """The folders of the sweep and the search that it belongs to, whose runs must all read the same data."""
    loaded: Samples | None = None
    """What these settings' data has just been read as."""
    hopeless: Mapping[int, float] = field(default_factory=dict)
    """For a search's trial: by epoch, the accuracy on validation below which it is given up."""


class Workflow(ABC):
    """What a kind of model does with a fold. A model's YAML names its workflow."""

    labelled = True
    spreads_over_devices = False

    def __init__(self, request: Request) -> None:
        self.request, self.settings = request, plain(request.cfg, request.objects)
        self.recorded = plain(request.cfg)
        """With each object described, for `config.yaml`."""
        self.name, self.test = self.settings["model"]["name"], self.settings["test"]
        self.following = is_follower(self.settings["trainer"])
        # The processes that a distributed run starts inherit the name that it made up.
        named = self.settings["output"] or (self.following and os.environ.get(_SHARED_OUTPUT))
        self.folder = Path(named).expanduser() if named else run_folder.new_name(self.name, request.cfg.data.name)
        os.environ[_SHARED_OUTPUT] = str(self.folder)
        self.check_settings()
        if not self.following:
            run_folder.check_available(self.folder, self.recorded)

    @staticmethod
    def of(request: Request) -> Workflow:
        """With its data read and checked."""
        workflow = resolve_name(request.cfg.model.workflow)(request)
        samples = request.loaded or workflow.load()
        workflow = workflow.suited_to(samples)
        workflow.take(samples)
        return workflow

    def suited_to(self, samples: Samples) -> Workflow:
        """Another workflow, if the data is of a kind that needs one."""
        return self

    def take(self, samples: Samples) -> None:
        self.samples = samples
        self.folds = divide(self.samples, self.settings, best_device(self.settings["trainer"]["accelerator"]))
        self.check_data()
        self.fingerprint = fingerprint(self.samples, self.settings, self.labelled, self.masks())

    @property
    def trainer(self) -> dict[str, Any]:
        """What the user set of `trainer.*`, built anew, so that no callback remembers another fit."""
        return {key: value for key, value in build(self.settings["trainer"]).items() if value is not None}

    def check_settings(self) -> None:
        if is_distributed(self.settings["trainer"]) and not self.spreads_over_devices:
            raise CytolabError(
                f"model={self.name} cannot be spread over devices; use trainer=gpu or trainer=cpu, "
                "and run folds side by side with -m fold=0,1,2,3,4 cluster=slurm"
            )

    def load(self) -> Samples:
        return load_samples(self.settings, self.labelled, self.request.samples)

    def check_data(self) -> None:
        """Before any training, so that bad input does not cost a run."""
        return

    def masks(self) -> list[Path]:
        """Those that the run reads."""
        return []

    @abstractmethod
    def run_fold(self, fold: Fold, number: int, folder: Path) -> dict[str, Any]:
        """Trains, writes the fold's files, and gives its metrics."""

    def pool(self, samples: Samples) -> dict[str, Any]:
        """The test metrics of all folds together: every cell was tested once, by the model that had not seen it."""
        raise NotImplementedError

    def complete(self, metrics: dict[str, Any], samples: Samples) -> None:
        """The last work on a tested run, before it counts as finished."""
        return

    def follow(self, fold: Fold, folder: Path) -> None:
        """What the other processes of a distributed run do: take their share of the fit."""
        raise NotImplementedError

    @abstractmethod
    def summary(self, metrics: dict[str, Any]) -> str:
        """The results in words."""

    @property
    def folders(self) -> dict[int, Path]:
        return {number: self.folder / (f"fold{number}" if len(self.folds) > 1 else "") for number in self.folds}

    def claim(self) -> AbstractContextManager[Path]:
        return run_folder.claim(self.folder, self.recorded, self.fingerprint, self.request.parents)

    def run(self) -> Path:
        """Gives the run folder."""
        if self.following:
            for number, at in [pair for pair in self.folders.items() if not is_finished(pair[1])]:
                self.follow(self.folds[number], at)
            return self.folder
        notes = next(iter(self.folds.values())).samples.notes
        with self.claim():
            print("".join(f"Note: {note}\n" for note in notes) + f"Run folder: {self.folder}", flush=True)
            remaining = [number for number, at in self.folders.items() if not is_finished(at)]
            # The user's own objects, such as callbacks, must see every fold.
            list(run_jobs(self._run_fold, remaining, self.settings | ({"jobs": 1} if self.request.objects else {})))
            if len(self.folds) > 1:
                self._pool()
        metrics = read_metrics(self.folder)
        print("".join(f"Note: {note}\n" for note in metrics["notes"] if note not in notes) + self.summary(metrics))
        return self.folder

    def _run_fold(self, number: int) -> None:
        fold, folder = self.folds[number], self.folders[number]
        with locked(folder / ".fold.lock", folder):  # a stopped job's workers may still be saving
            self._train_fold(fold, number, folder)

    def _train_fold(self, fold: Fold, number: int, folder: Path) -> None:
        record_split(folder, fold.samples)
        counts = fold.samples.table["part"].value_counts()
        print(
            f"Fold {number}: " + ", ".join(f"{counts[part]:,} {part}" for part in PARTS if part in counts), flush=True
        )
        if folder != self.folder:
            write_settings(folder, self.recorded | {"fold": number})
        # A copy, so that what a fold has decoded goes when it ends.
        metrics = self.run_fold(Fold(fold.samples, fold.settings, fold.device), number, folder)
        self._finish(folder, metrics, fold.samples)

    def _pool(self) -> None:
        first, tested = next(iter(self.folds.values())), [fold.part("test").table for fold in self.folds.values()]
        samples = replace(first.samples, table=pd.concat(tested).sort_values("digest", ignore_index=True), values=None)
        record_split(self.folder, samples)
        each = {number: read_metrics(at) for number, at in self.folders.items()}
        metrics = (self.pool(samples) if self.test else {}) | {
            "validation_score": float(np.mean([own["validation_score"] for own in each.values()])),
            "folds": {fold: {k: v for k, v in own.items() if isinstance(v, float)} for fold, own in each.items()},
            "notes": [
                note if all(note in other["notes"] for other in each.values()) else f"Fold {fold}: {note}"
                for fold, own in each.items()
                for note in own["notes"]
            ],
        }
        if self.settings["fold"] == "labs":
            metrics["labs"] = {table["lab"].mode()[0]: number for number, table in zip(each, tested, strict=True)}
        self._finish(self.folder, metrics, samples)

    def _finish(self, folder: Path, metrics: dict[str, Any], samples: Samples) -> None:
        notes = list(dict.fromkeys([*samples.notes, *metrics.get("notes", ())]))
        metrics = metrics | {"notes": notes, "skipped": samples.skipped}
        if folder == self.folder and self.test:
            self.complete(metrics, samples)
        run_folder.finish(folder, metrics)


def record_split(folder: Path, samples: Samples) -> None:
    write_table(samples.table[SPLIT_COLUMNS].sort_values("image"), folder / "split.csv")
