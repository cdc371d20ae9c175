"""Measured rows by the content of their files, in a form that simultaneous jobs can share without locks."""

import contextlib
import uuid
from pathlib import Path

import numpy as np

from ..storage import atomic

Row = tuple[np.ndarray, str]
"""A cell's features, and why they are NaN if they are."""
_MOST_FILES = 64


class RowCache:
    """A folder of files that each hold many rows, appear whole and never change. Losing one only costs time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self) -> dict[str, Row]:
        files = list(self.folder.glob("rows-*.npy"))
        rows: dict[str, Row] = {}
        for path in files:
            with contextlib.suppress(Exception):  # merged by another job, or damaged in any of NumPy's many ways
                table = np.load(path)
                found = zip(table["values"], table["problem"].tolist(), strict=True)
                rows.update(zip(table["key"].tolist(), found, strict=True))
        if len(files) > _MOST_FILES:
            self.add(rows)
            for path in files:
                path.unlink(missing_ok=True)
        return rows

    def add(self, rows: dict[str, Row]) -> None:
        if not rows:
            return
        values, problems = (np.array(column) for column in zip(*rows.values(), strict=True))
        keys = np.array(list(rows))
        layout = [("key", keys.dtype), ("values", np.float32, values.shape[1:]), ("problem", problems.dtype)]
        with atomic(self.folder / f"rows-{uuid.uuid4().hex}.npy") as draft:
            np.save(draft, np.rec.fromarrays([keys, values, problems], dtype=np.dtype(layout)))
