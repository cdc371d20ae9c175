"""Searching whole fields and slides, so that a kill loses no more than the tiles in hand."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xxhash
from filelock import FileLock
from tqdm import tqdm

from ...data.fields.scenes import Scene, open_scene
from ...data.reading.images import UnreadableImage
from ...models import saving
from ...models.batching import side_by_side
from ..scale import scale_of
from .screener import Screener

FOLDER = ".progress"
_SECONDS_BETWEEN_LINES = 30


@dataclass
class Searched:
    """A scene's cells, or the `problem` that it has."""

    name: str
    scene: Scene | None = None
    cells: Any = None
    scale: tuple[float, str] = (1.0, "")
    problem: str = ""


class Search:
    """Keeps a journal for each slide in `folder`, with a line for each finished tile."""

    def __init__(self, screener: Screener, folder: Path, scale: float | None, pixel_size: float | None) -> None:
        self.screener, self.folder, self.given = screener, folder / FOLDER, (scale, pixel_size)
        self.trained = (screener.classifier.crops or {}).get("pixel_size")
        scale_of("the input", None, self.trained, *self.given)  # refuses bad settings before any work
        self._model = ""

    def __call__(self, name: str, path: Path) -> Searched:
        try:
            scene = open_scene(path)
            scale = scale_of(path, scene.pixel_size, self.trained, *self.given)
            tables = self._journalled(name, scene, scale[0]) if scene.is_slide else self._tiles(scene, scale[0], 0)
            return Searched(name, scene, self.screener.locator.joined(tables, scale[0]), scale)
        except UnreadableImage as error:
            return Searched(name, problem=str(error))

    def journal(self, path: Path) -> Path:
        """Another model, scale or file has another."""
        if not self._model:
            finder = getattr(self.screener.locator, "finder", None)
            self._model = saving.digest([self.screener.classifier, finder, self.screener.classifier.exact])
        facts = path.resolve(), path.stat().st_size, path.stat().st_mtime_ns, self.given, self._model
        return self.folder / f"{xxhash.xxh3_64_hexdigest(repr(facts).encode())}.jsonl"

    def is_done(self, path: Path) -> bool:
        return self.journal(path).with_suffix(".done").exists()

    def mark_done(self, path: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.journal(path).with_suffix(".done").touch()

    def forget(self) -> None:
        for pattern in ("*.jsonl", "*.done", "*.lock"):
            for file in self.folder.glob("[0-9a-f]" * 16 + pattern):
                file.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    def _tiles(self, scene: Scene, scale: float, done: int) -> Iterator[pd.DataFrame]:
        tiles = self.screener.locator.tiles(scene.box(scale))[done:]
        return side_by_side(lambda tile: self.screener.cells(scene, tile, scale), tiles)

    def _journalled(self, name: str, scene: Scene, scale: float) -> Iterator[pd.DataFrame]:
        journal, total = self.journal(scene.path), len(self.screener.locator.tiles(scene.box(scale)))
        journal.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{journal}.lock"), journal.open("a+b") as stream:
            stream.seek(0)
            done, end = 0, 0
            for line in stream:
                if not line.endswith(b"\n"):  # cut off by a kill
                    break
                done, end = done + 1, end + len(line)
                yield _table(line)
            stream.truncate(end)
            if 0 < done < total:
                tqdm.write(f"Continuing {name} after tile {done:,} of {total:,}")
            bar = tqdm(self._tiles(scene, scale, done), name, total, False, initial=done, unit="tile", disable=None)
            said = time.monotonic()
            for count, table in enumerate(bar, done + 1):
                stream.write(line := json.dumps(table.to_dict("list")).encode() + b"\n")
                stream.flush()
                if bar.disable and time.monotonic() - said > _SECONDS_BETWEEN_LINES:
                    said = time.monotonic()
                    print(f"{name}: tile {count:,} of {total:,}", flush=True)
                yield _table(line)


def _table(line: bytes) -> pd.DataFrame:
    return pd.DataFrame(json.loads(line))
