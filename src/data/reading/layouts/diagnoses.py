"""A table with a row for each patient or slide, matched to the folders or the names of their images."""

import os
import re
from collections.abc import Callable, Iterator

import pandas as pd

from ....errors import CytolabError, some_of
from ...samples import Samples
from ..images import IMAGE_SUFFIXES
from ..labels import NameIndex, check_descriptions, refuse_contradictions
from .columns import COLUMN_NAMES
from .names import NAMED_UNIT, bare_identity, identity, stems

_KEPT = ("label", "group", "fold", "part")


def join_patients(samples: Samples, table: pd.DataFrame) -> Samples | None:
    """Each image with its patient's row, or None if the table's rows are images."""
    columns = [name for name in (*COLUMN_NAMES["group"], *COLUMN_NAMES["image"]) if name in table]
    listed = 0
    if "image" in table:
        if 1.5 * len(table) > len(samples) or table["image"].map(_is_file_name).any():
            return None
        index = NameIndex(samples.table["image"])
        listed = sum(len(index.matches(name)) == 1 for name in table["image"])
        columns = [name for name in columns if table[name].nunique() > 0.9 * len(table)]
    if not columns:
        return None
    found = {name: _match(samples, table[name], by_name=listed < len(table)) for name in columns}
    column = max(found, key=lambda name: found[name].count())
    matched, source = found[column], table.attrs["path"]
    if "image" in table and matched.count() <= 1.5 * listed:
        return None
    if not matched.count():
        raise CytolabError(
            f"{source} has no image column, and no folder or file name starts with {some_of(table[column], 3)}; "
            "add an image column, or set data.group_pattern to find the patient in an image's path"
        )
    ids = table[column]
    rows = check_descriptions(table.assign(group=table.get("group", ids)).filter(_KEPT))
    rows = rows.assign(patient=ids.groupby(ids.map(_key(ids))).transform("first")).drop_duplicates()
    refuse_contradictions(rows, "patient", source)
    if len(idle := rows["patient"][~rows["patient"].isin(matched)]):
        samples = samples.noting(f"{len(idle):,} rows of {source} have no images: {some_of(idle)}.")
    if len(unlisted := samples.table["image"][matched.isna()]):
        samples = samples.noting(f"Left out {len(unlisted):,} images with no row in {source}: {some_of(unlisted)}.")
    described = rows.set_index("patient").loc[matched.dropna()].reset_index(drop=True)
    samples = samples.take(matched.notna()).having(**{str(name): described[name] for name in described})
    return samples.noting(
        f"{source} has a row for each patient or slide: {matched.nunique():,} of them, "
        f"such as {matched.dropna().iloc[0]} for {samples.table['image'].iloc[0]}."
    )


def _is_file_name(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES  # noqa: PTH122 (pathlib is ten times slower)


def _key(ids: pd.Series) -> Callable[[str], str]:
    """The word before a number is optional, unless the table has both `case 1` and `slide 1`."""
    key = bare_identity if ids.map(bare_identity).nunique() == ids.map(identity).nunique() else identity
    return lambda name: key(name.rpartition(".")[0] if _is_file_name(name) else name)


def _match(samples: Samples, ids: pd.Series, by_name: bool) -> pd.Series:
    """Each image's id as the table spells it. One place serves for all, lest cell `07.jpg` be taken for patient 7."""
    key = _key(ids)
    known = {key(name): name for name in ids.tolist()[::-1] if name}

    def look_up(names: pd.Series) -> pd.Series:
        return names.map({name: next(filter(None, map(known.get, map(key, _starts(name)))), None) for name in {*names}})

    if "group" in samples.table:  # from data.group_pattern
        return look_up(samples.table["group"])
    paths = [name.split("/")[:-1] for name in samples.table["image"]]
    deepest = max(map(len, paths))
    levels = [
        pd.Series([path[at] if -len(path) <= at < len(path) else "" for path in paths], dtype=object)
        for at in (*range(deepest), *range(-deepest, 0))
    ] or [pd.Series([""] * len(paths))]
    named = [level for level in levels if any(map(NAMED_UNIT.search, level.unique()))]
    folders, by_folder = max(
        ((level, look_up(level)) for level in [*named, *levels]), key=lambda pair: (pair[1].nunique(), pair[1].count())
    )
    if named and by_folder.nunique() <= 2 < named[0].nunique():  # patient/0 and patient/1 are not patients 0 and 1
        folders, by_folder = named[0], look_up(named[0])
    if not by_name:
        return by_folder
    by_stem = look_up(stems(samples))
    counts_cells = (named or by_folder.nunique() > 1) and folders.groupby(by_stem).nunique().median() > 1
    return by_folder if counts_cells or by_folder.nunique() >= by_stem.nunique() else by_stem


def _starts(name: str) -> Iterator[str]:
    """The name, then ever shorter starts of it, then any `patient07` within it."""
    yield name
    yield from (name[: mark.start()] for mark in reversed(list(re.finditer(r"[\W_]+", name))) if mark.start())
    yield from NAMED_UNIT.findall(name)
