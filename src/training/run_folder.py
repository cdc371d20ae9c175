"""The folder of one run: claimed by one job, continued after a stop, and never overwritten once finished."""

import json
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..config import flatten
from ..errors import CytolabError, some_of
from ..outputs import MARKER, is_finished, is_own_folder, locked, read_settings, write_settings
from ..storage import DRAFTS, write_text
from . import fingerprint

_CHECKPOINT_FILES = ["checkpoints/*.progress.ckpt", "checkpoints/*.fitted.pt"]
_WORK = ["metrics.json", "model.pt", *_CHECKPOINT_FILES]
_RECORDS = ["config.yaml", "split.csv", "study.db", fingerprint.FILE, ".fingerprint.lock"]
_RECORDS += ["tensorboard/*/events.out.tfevents.*", "tensorboard/*/hparams.yaml"]
_WITHIN = ["", "fold[0-9]*/", "best/", "trials/[0-9]*/"]
_FINISHED = "{} holds a finished run, which is never overwritten; set output to a new folder"
# A stopped run may go on elsewhere, or with another display.
_FREE_SETTINGS = ("output", "workers", "enable_progress_bar", "trials", "jobs", "shared_search")


class AlreadyFinished(CytolabError):
    """The folder holds this very run, finished."""


class Hopeless(Exception):
    """A search's trial was given up."""


def new_name(*words: str) -> Path:
    """The random ending keeps apart jobs that start in the same second."""
    return Path("runs") / "-".join([*words, time.strftime("%Y%m%d-%H%M%S"), uuid.uuid4().hex[:4]])


def progress_file(folder: Path, model: str) -> Path:
    return folder / "checkpoints" / f"{model}.progress.ckpt"


def fitted_file(folder: Path, model: str) -> Path:
    return folder / "checkpoints" / f"{model}.fitted.pt"


def finish(folder: Path, metrics: dict[str, Any]) -> None:
    """`metrics.json` is written last, and marks the run as finished. Sweeps rank by its `validation_score`."""
    write_text(folder / "metrics.json", json.dumps(metrics, indent=1, ensure_ascii=False) + "\n")
    drop_checkpoints(folder)


def drop_checkpoints(folder: Path) -> None:
    _remove(folder, [file for pattern in _CHECKPOINT_FILES for file in folder.glob(pattern)])


def is_occupied(folder: Path) -> bool:
    return folder.is_file() or (folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()))


def check_available(folder: Path, settings: dict[str, Any]) -> None:
    """Passes for a new or empty folder, for what a refused command left, and for a run with these settings."""
    if not (folder / fingerprint.FILE).exists():
        abandoned = (folder / MARKER).is_file() and (folder / MARKER).read_text() == "run" and not _find(folder, _WORK)
        if is_occupied(folder) and not abandoned:
            what = "holds results that cannot be continued" if is_own_folder(folder) else "exists and is not a run"
            raise CytolabError(f"{folder} {what}; set output to a new or empty folder")
        return
    before, now = flatten(read_settings(folder)), flatten(settings)
    changed = [key for key in {**before, **now} if before.get(key) != now.get(key)]
    if changed := [key for key in changed if key.rpartition(".")[2] not in _FREE_SETTINGS]:
        if is_finished(folder):
            raise CytolabError(_FINISHED.format(folder))
        theirs = some_of(f"{key}={before.get(key)}" for key in changed)
        raise CytolabError(
            f"{folder} holds an unfinished run with other settings ({theirs}); "
            "repeat those to continue it, or set output to a new folder"
        )


@contextmanager
def claim(folder: Path, settings: dict[str, Any], read: dict[str, str], parents: Sequence[Path] = ()) -> Iterator[Path]:
    """Holds the folder for this job. `read` is its fingerprint, which must agree with its own and its parents'."""
    with locked(folder / ".lock", folder):
        check_available(folder, settings)
        recorded = fingerprint.check(folder, read)
        for parent in parents:
            fingerprint.record(parent, read)
        if is_finished(folder):
            raise AlreadyFinished(_FINISHED.format(folder))
        _remove(folder, _find(folder, [DRAFTS, f"checkpoints/{DRAFTS}"]))  # left by a kill
        (folder / MARKER).write_text("run")
        write_settings(folder, settings)
        write_text(folder / fingerprint.FILE, json.dumps(recorded, indent=1))
        try:
            yield folder
        except CytolabError:
            if not _find(folder, _WORK):  # then nothing is lost, and the corrected command must not be refused
                _remove(folder, _find(folder, _RECORDS))
                if not is_occupied(folder):
                    (folder / MARKER).unlink()
            raise


def _find(folder: Path, patterns: list[str]) -> list[Path]:
    return [file for within in _WITHIN for pattern in patterns for file in folder.glob(within + pattern)]


def _remove(folder: Path, files: Iterable[Path]) -> None:
    """And the folders within `folder` that this leaves empty."""
    for file in files:
        file.unlink()
        with suppress(OSError):  # it holds something else
            for parent in file.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()
