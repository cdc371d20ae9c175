"""The folder of one run: claimed by one job, continued after a stop, and never overwritten once finished."""

import json
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from ..errors import CytolabError, some_of
from ..evaluation.results import is_finished, read_metrics
from ..storage import write_text

# A stopped run may go on elsewhere, or with another display.
_FREE_SETTINGS = {"output", "model.workers", "trainer.enable_progress_bar", "search.trials"}


class AlreadyFinished(CytolabError):
    """The folder holds this very run, finished."""

    def __init__(self, message: str, score: float | None) -> None:
        super().__init__(message)
        self.score = score


def new_name(*words: str) -> Path:
    """The random ending keeps apart jobs that start in the same second."""
    return Path("runs") / "-".join([*words, time.strftime("%Y%m%d-%H%M%S"), uuid.uuid4().hex[:4]])


def finish(folder: Path, metrics: dict[str, Any]) -> None:
    """`metrics.json` is written last, and marks the run as finished. Sweeps rank by its `validation_score`."""
    write_text(folder / "metrics.json", json.dumps(metrics, indent=1, ensure_ascii=False) + "\n")
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)


def write_settings(folder: Path, settings: dict[str, Any]) -> None:
    write_text(folder / "config.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))


def is_occupied(folder: Path) -> bool:
    return folder.is_file() or (folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()))


def check_available(folder: Path, settings: dict[str, Any]) -> None:
    """Passes for a new or empty folder, and for an unfinished run with these settings."""
    if not (folder / "config.yaml").exists():
        if is_occupied(folder):
            raise CytolabError(f"{folder} exists and is not a run; set output to a new or empty folder")
        return
    before = flatten(yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8")) or {})
    now = flatten(settings)
    changed = [key for key in {**before, **now} if before.get(key) != now.get(key) and key not in _FREE_SETTINGS]
    if is_finished(folder):
        message = f"{folder} holds a finished run, which is never overwritten; set output to a new folder"
        raise (
            CytolabError(message) if changed else AlreadyFinished(message, read_metrics(folder).get("validation_score"))
        )
    if changed:
        theirs = some_of(f"{key}={before.get(key)}" for key in changed)
        raise CytolabError(
            f"{folder} holds an unfinished run with other settings ({theirs}); "
            "repeat those to continue it, or set output to a new folder"
        )


@contextmanager
def claim(folder: Path, settings: dict[str, Any]) -> Iterator[Path]:
    """Holds the folder for this job and writes `config.yaml`."""
    check_available(folder, settings)
    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", blocking=False):
            check_available(folder, settings)
            for draft in list(folder.rglob(".partial-*")):  # left by a kill
                draft.unlink()
            fresh = not (folder / "config.yaml").exists()
            write_settings(folder, settings)
            try:
                yield folder
            except CytolabError:
                # Bad input must not leave a run that refuses the corrected command.
                if fresh and not any(folder.rglob("metrics.json")):
                    shutil.rmtree(folder)
                    if existed:
                        folder.mkdir()
                raise
    except Timeout:
        raise CytolabError(f"another job is using {folder}; wait for it, or set output to a new folder") from None


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
