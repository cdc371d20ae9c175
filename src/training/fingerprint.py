"""One account of all that a run reads, so that nothing is continued or ranked across a change of it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock
from torch import nn

from ..config import flatten
from ..data.samples import Samples
from ..errors import CytolabError, some_of
from ..models import saving
from ..outputs import model_files
from ..storage import digest_files, write_text

FILE = "fingerprint.json"
_CELL_COLUMNS = ("image", "digest", "label", "group", "fold", "part")
_FILE_SETTINGS = ("weights", "segmenter", "source", "augmentation", "marks")


class DataChanged(CytolabError):
    """What a run, sweep or search would read now is not what it began with."""


def fingerprint(samples: Samples, settings: Mapping[str, Any], labelled: bool, masks: Sequence[Path]) -> dict[str, str]:
    """A digest of each thing that is read. Runs that read one thing in the same way give it the same name."""
    way = _digest([settings["data"], labelled])[:8]
    table = samples.table.filter(_CELL_COLUMNS).sort_values("image")
    found = {f"the cells, labels or columns ({way})": _digest([table.to_csv(index=False), samples.columns])}
    if masks:
        found[f"the masks ({way}, {settings.get('truth') or 'their own'})"] = digest_files(masks)
    for key, value in flatten(settings).items():
        if isinstance(value, nn.Module):
            found[key] = _digest([value, saving.digest(value.state_dict())])
        elif key.rpartition(".")[2] not in _FILE_SETTINGS or value is None:
            continue
        elif not isinstance(value, str):
            found[key] = _digest(_described(value))
        elif (path := Path(value).expanduser()).is_file() or (path / "metrics.json").exists():
            found[value] = digest_files(model_files(path, key))
    return found


def check(folder: Path, now: dict[str, str]) -> dict[str, str]:
    """Gives what `folder` has recorded, with what is new added."""
    path = folder / FILE
    try:
        before = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    except ValueError:
        raise CytolabError(f"{path} is damaged, so the data cannot be checked; set output to a new folder") from None
    if changed := [name.partition(" (")[0] for name in now if before.get(name, now[name]) != now[name]]:
        raise DataChanged(
            f"the data has changed since {folder} began: {some_of(changed)}; restore it, or set output to a new folder"
        )
    return before | now


def record(folder: Path, now: dict[str, str]) -> None:
    """Checks and adds, as one of the many jobs of a sweep."""
    with FileLock(folder / ".fingerprint.lock"):
        write_text(folder / FILE, json.dumps(check(folder, now), indent=1))


def _described(value: Any) -> Any:
    """A pipeline by its steps' kinds and settings. Its own repr fails on a step that holds a function."""
    if hasattr(value, "transforms"):
        return [type(value).__name__, value.p, _described(list(value.transforms))]
    if isinstance(value, list):
        return [_described(step) for step in value]
    return type(value).__name__ if type(value).__name__ == "Lambda" else value


def _digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(repr(value).encode())
