"""Running one fold or all of them, each in its folder, and passing over those that are finished."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..data.reading.tables import table_text
from ..data.samples import Samples
from ..errors import CytolabError
from ..evaluation.results import SPLIT_COLUMNS, is_finished, read_metrics
from ..storage import write_text
from . import run_folder

PARTS = ("train", "validation", "test")


@dataclass(frozen=True, kw_only=True)
class Folds(ABC):
    splits: dict[int, Samples]
    """For each fold to test, all the cells with their `part`."""
    settings: dict[str, Any]
    test: bool = True
    """False in a search, which must see validation alone."""

    @abstractmethod
    def run_fold(self, folder: Path, fold: int) -> dict[str, Any]:
        """Trains, writes the fold's files, and gives its metrics."""

    @abstractmethod
    def pool(self, folder: Path, folders: dict[int, Path], samples: Samples) -> dict[str, Any]:
        """The test metrics of all folds together: every cell was tested once, by the model that had not seen it."""

    def complete(self, folder: Path, metrics: dict[str, Any], samples: Samples) -> None:
        """The last work on a tested run, before it counts as finished."""
        return

    def run(self, folder: Path) -> dict[str, Any]:
        for fold, at in self.folders(folder).items():
            record_split(at, self.splits[fold])
        for fold, at in self.unfinished(folder).items():
            counts = (f"{len(cells):,} {part}" for part, cells in zip(PARTS, self.parts(fold), strict=True))
            print(f"Fold {fold}: {', '.join(counts)}", flush=True)
            if at != folder:
                run_folder.write_settings(at, self.settings | {"fold": fold})
            metrics = self.run_fold(at, fold)
            self._finish(at, metrics, self.splits[fold], whole=at == folder)
        if len(self.splits) > 1:
            samples = next(iter(self.splits.values())).having(part="test")
            record_split(folder, samples)
            each = {fold: read_metrics(at) for fold, at in self.folders(folder).items()}
            metrics = (self.pool(folder, self.folders(folder), samples) if self.test else {}) | {
                "validation_score": float(np.mean([own["validation_score"] for own in each.values()])),
                "folds": {fold: {k: v for k, v in own.items() if isinstance(v, float)} for fold, own in each.items()},
                "notes": [note for own in each.values() for note in own["notes"]],
            }
            self._finish(folder, metrics, samples, whole=True)
        return read_metrics(folder)

    def folders(self, folder: Path) -> dict[int, Path]:
        return {fold: folder if len(self.splits) == 1 else folder / f"fold{fold}" for fold in self.splits}

    def unfinished(self, folder: Path) -> dict[int, Path]:
        return {fold: at for fold, at in self.folders(folder).items() if not is_finished(at)}

    def parts(self, fold: int) -> list[Samples]:
        """Train, validation and test."""
        samples = self.splits[fold]
        return [samples.take(samples.table["part"] == part) for part in PARTS]

    def _finish(self, folder: Path, metrics: dict[str, Any], samples: Samples, whole: bool) -> None:
        notes = list(dict.fromkeys([*samples.notes, *metrics.get("notes", ())]))
        metrics = metrics | {"notes": notes, "skipped": samples.skipped}
        if whole and self.test:
            self.complete(folder, metrics, samples)
        run_folder.finish(folder, metrics)


def record_split(folder: Path, samples: Samples) -> None:
    """Writes `split.csv`, or checks that a stopped run had the same cells."""
    path, text = folder / "split.csv", table_text(samples.table[SPLIT_COLUMNS].sort_values("image"))
    if not path.exists():
        write_text(path, text)
    elif path.read_bytes() != text.encode():
        raise CytolabError(f"the data has changed since the run in {folder} began; set output to a new folder")
