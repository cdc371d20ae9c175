"""Where a command may write without losing anything, and how it says so."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import CytolabError


def new_file(path: Path | str, overwrite: bool, inputs: Iterable[str | None] = ()) -> Path:
    file = Path(path).expanduser()
    if file.is_dir():
        raise CytolabError(f"{file} is a folder; set output to the name of a file")
    if file.resolve() in [Path(name).expanduser().resolve() for name in inputs if name]:
        raise CytolabError(f"{file} is an input of this command; set output to a new name")
    if file.exists() and (file.parent / "config.yaml").exists() and file.name in _RUN_FILES:
        raise CytolabError(f"{file} belongs to a run, which is never overwritten; set output to a new name")
    if file.exists() and not overwrite:
        raise CytolabError(f"{file} exists; set output to a new name, or add overwrite=true")
    return file


def new_folder(path: Path | str) -> Path:
    folder = Path(path).expanduser()
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise CytolabError(f"{folder} is not empty, and is never overwritten; set output to a new folder")
    return folder


def announce_run(folder: Path, notes: Iterable[str]) -> None:
    print("".join(f"Note: {note}\n" for note in notes) + f"Run folder: {folder}", flush=True)


_RUN_FILES = {
    "predictions.csv",
    "validation.csv",
    "split.csv",
    "history.csv",
    "model.pt",
    "metrics.json",
    "config.yaml",
}
