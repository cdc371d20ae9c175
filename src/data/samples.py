"""The one table of samples that every data set becomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Samples:
    """`table` has a row for each cell.

    Always `image` (its name). From images: `path` (or an InMemory), `mask` (a path or None) and, once checked,
    `width` and `height`. Once checked, `digest` (of the content). Where known: `label`, `group`, `fold` and `part`.
    `diagnosed` is there, and True, only when each label is that of a whole group.
    """

    table: pd.DataFrame
    values: np.ndarray | None = None
    """For data that is a table of measurements: N×F, with its names in `columns`."""
    columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should know about the data; printed, and kept in the report."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Broken files that the user asked to skip, and what is wrong with each."""

    @classmethod
    def of_files(cls, images: Mapping[str, Any], masks: dict[str, Path] | None = None) -> Samples:
        mask_column = pd.Series([(masks or {}).get(name) for name in images], dtype=object)
        return cls(pd.DataFrame({"image": list(images), "path": list(images.values()), "mask": mask_column}))

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Sequence[int] | np.ndarray | pd.Series | slice) -> Samples:
        """By place, or by a flag for each row."""
        places = rows if isinstance(rows, slice) else np.asarray(rows)
        values = None if self.values is None else self.values[places]
        return replace(self, table=self.table.iloc[places].reset_index(drop=True), values=values)

    def having(self, **columns: object) -> Samples:
        return replace(self, table=self.table.assign(**columns))

    def noting(self, *notes: str) -> Samples:
        return replace(self, notes=[*self.notes, *notes])
