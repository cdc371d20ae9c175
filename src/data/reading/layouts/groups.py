"""Groups for images whose labels file gives none."""

import pandas as pd

from ....errors import some_of
from ...samples import Samples
from .folders import Folders
from .names import likely_groups, one_spelling, plain_groups, stems


def with_inferred_groups(samples: Samples, folders: Folders, fields: dict[str, str]) -> Samples:
    """`fields` gives the field of each crop that is named after one."""
    if (groups := folders.groups(samples)) is not None:
        return with_groups(samples, groups, "folders")
    names, table = stems(samples), samples.table
    if (groups := plain_groups(names)) is not None:
        return with_groups(samples, groups, "file names")
    if fields:
        return with_groups(samples, table["image"].map(fields), "fields that the crops are named after")
    if (groups := likely_groups(names, table.get("label"))) is None:
        return samples
    if any(table[split].groupby(groups).nunique().max() > 1 for split in ("fold", "part") if split in table):
        return samples.noting(  # a mere guess does not overrule the given split
            f"The given split cuts names that start alike ({some_of(groups.dropna().unique(), 3)}). If those are "
            "patients or slides it leaks, and data.use_folds=false splits by them."
        )
    return with_groups(samples, groups, "starts of the file names")


def with_groups(samples: Samples, groups: pd.Series, source: str) -> Samples:
    known = one_spelling(groups.dropna())
    rest = f"; {groups.isna().sum():,} images have none, and stand alone" if groups.isna().any() else ""
    note = f"{known.nunique():,} groups come from the {source} ({some_of(known.unique(), 3)}){rest}."
    return samples.having(group=known.reindex(groups.index).fillna(samples.table["image"]).astype(str)).noting(note)
