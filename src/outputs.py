"""Where cytolab may write without losing anything, and how it knows and reads what it wrote."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from .errors import CytolabError, some_of
from .storage import write_text

MARKER = ".cytolab"
"""Lies in each folder that cytolab makes, so that its pictures are never taken for cells."""
_RESULTS = ("metrics.json", "metrics.csv", "split.csv")
_RUN_FILES = {*_RESULTS, "config.yaml", "fingerprint.json", "model.pt", "report.html"}
_RUN_FILES |= {"predictions.csv", "validation.csv", "history.csv", "trials.csv", "finds.csv", "groups.csv"}


class Busy(CytolabError):
    """Another job holds the output."""


def is_own_folder(folder: Path) -> bool:
    """Copies may lack hidden files, so a run is also known by its files."""
    results = (folder / "config.yaml").exists() and any((folder / name).exists() for name in _RESULTS)
    return results or (folder / MARKER).exists()


def is_finished(run: Path) -> bool:
    return (run / "metrics.json").exists()


def read_metrics(run: Path) -> dict[str, Any]:
    try:
        return json.loads((run / "metrics.json").read_text(encoding="utf-8"))
    except ValueError:
        raise CytolabError(f"{run / 'metrics.json'} is damaged; copy the run again, or train it again") from None


def write_settings(folder: Path, settings: dict[str, Any]) -> None:
    write_text(folder / "config.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))


def read_settings(folder: Path) -> dict[str, Any]:
    """Empty if there are none."""
    with suppress(OSError, ValueError, yaml.YAMLError):
        if isinstance(settings := yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8")), dict):
            return settings
    return {}


def model_files(run: Path, key: str = "run") -> list[Path]:
    """A file itself, or a finished run's model; for a `fold=all` run, every fold's. `key` is the setting to blame."""
    if run.is_file():
        return [run]
    if not run.exists():
        raise CytolabError(f"{run} does not exist; set {key} to the folder that `cytolab train` made")
    if not is_finished(run):
        raise CytolabError(f"{run} is not a finished run; set {key} to one, or repeat its command to finish it")
    metrics = read_metrics(run)
    if "winner" in metrics:  # a search
        return model_files(run / "best", key)
    files = [run / f"fold{fold}" / "model.pt" for fold in metrics.get("folds", ())] or [run / "model.pt"]
    if missing := [file for file in files if not file.is_file()]:
        raise CytolabError(f"{run} is not whole: it lacks {some_of(missing)}; copy it again, or train it again")
    return files


def check_file(path: Path | str, overwrite: bool, inputs: Iterable[Path | str | None] = ()) -> Path:
    """`inputs` are the files and folders that the command reads."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise CytolabError(f"{file} is a folder; set output to the name of a file")
    exists, labels_of = file.exists(), file.resolve().parent if file.stem.lower() == "labels" else None
    for source in (Path(name).expanduser() for name in inputs if name) if exists or labels_of else ():
        if exists and source.exists() and file.samefile(source):
            raise CytolabError(f"{file} is an input of this command; set output to a new name")
        if labels_of and source.is_dir() and labels_of.is_relative_to(source.resolve()):
            raise CytolabError(f"{file} is the name of the labels file of {source}; set output to another name")
    if exists and (file.parent / "config.yaml").exists() and file.name in _RUN_FILES:
        raise CytolabError(f"{file} belongs to a run, which is never overwritten; set output to a new name")
    if exists and not overwrite:
        raise CytolabError(f"{file} exists; set output to a new name, or add overwrite=true")
    return file


@contextmanager
def new_file(path: Path | str, overwrite: bool, inputs: Iterable[Path | str | None] = ()) -> Iterator[Path]:
    """Holds the name for this job."""
    file = Path(path).expanduser().absolute()
    with locked(file.parent / f".{file.name}.lock", path):
        yield check_file(path, overwrite, inputs)


@contextmanager
def new_folder(path: Path | str) -> Iterator[Path]:
    """Holds a new or empty folder for this job."""
    folder = Path(path).expanduser()
    taken = CytolabError(f"{folder} is not empty, and is never overwritten; set output to a new folder")
    if folder.is_file():
        raise taken
    with locked(lock := folder / ".lock", folder):
        if any(entry != lock for entry in folder.iterdir()):
            raise taken
        (folder / MARKER).touch()
        try:
            yield folder
        finally:
            if {entry.name for entry in folder.iterdir()} <= {MARKER, lock.name}:
                (folder / MARKER).unlink()


@contextmanager
def locked(lock: Path, output: Path | str) -> Iterator[None]:
    """Afterwards the lock file goes, and so does a folder that was made for it and stayed empty."""
    existed = lock.parent.exists()
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(lock, blocking=False):
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)
    except Timeout:
        raise Busy(f"another job is using {output}; wait for it, or set output to a new name") from None
    finally:
        if not existed:
            with suppress(OSError):  # it holds something
                lock.parent.rmdir()
