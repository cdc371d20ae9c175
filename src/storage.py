"""Writing that survives a kill or a full disk, and the cache that jobs share."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock
from platformdirs import user_cache_path

DRAFTS = ".partial-" + "[0-9a-f]" * 8 + "*"
"""The glob of what `atomic` leaves when it is killed."""


class Saveable:
    """An object that `type(self)(**self.settings)` builds again, followed by `load_state_dict` if it has one.

    Settings are plain values, tensors, other Saveables, and lists and dicts of those. They are part of the file format.
    """

    settings: dict[str, Any]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a name to write a file or folder under; it becomes `path` only when it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".partial-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield draft
        if draft.is_file():
            with draft.open("rb+") as stream:
                os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def digest_files(paths: Iterable[Path]) -> str:
    """Of their contents, in this order."""
    total = xxhash.xxh3_128()
    for path in paths:
        total.update(xxhash.xxh3_128_digest(path.read_bytes()))
    return total.hexdigest()


def cache_folder() -> Path:
    folder = Path(os.environ.get("CYTOLAB_CACHE") or user_cache_path("cytolab"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The cache's file or folder `name`. Of the jobs that find it missing, one calls `make` and the rest wait."""
    path = cache_folder() / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with atomic(path) as draft:
                    make(draft)
    return path
