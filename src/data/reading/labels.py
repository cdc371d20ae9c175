"""Labels, groups and folds from a labels file."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from ...errors import CytolabError, some_of
from ..samples import Samples
from .layouts.columns import COLUMN_NAMES, PARTS, names_in_export, noted
from .layouts.names import identity, one_spelling
from .sources import clean_name, is_passed_over
from .tables import TABLE_SUFFIXES, read_table, require_columns

# Label Studio writes an address, and puts a hash before the name of an uploaded file.
_ADDRESS = re.compile(r"^.*/upload/(\d+/)?|^.*/local-files/\?d=")
_UPLOAD_HASH = re.compile(r"^[0-9a-f]{8}-")


def read_described(
    path: Path, chosen: dict[str, str | None] | None = None, expected: Sequence[str] = ()
) -> pd.DataFrame:
    """A table whose describing columns have their standard names. `chosen` gives the user's own names for some."""
    own = {role: (str(name),) for role, name in (chosen or {}).items() if name}
    spellings = [name for options in (*COLUMN_NAMES.values(), *own.values()) for name in options]
    table = read_table(path, text=[name for name in spellings if name not in expected], expected=expected)
    require_columns(table, [name for (name,) in own.values()], "correct the setting that names it")
    taken = {name for (name,) in own.values()}
    usual = COLUMN_NAMES | names_in_export(table)
    # A split may go by the groups, but no column is both the class and a group or a split.
    taken -= {name for name in own.get("part", ()) if name in usual["group"]}
    names = {role: [name for name in options if name not in taken] for role, options in usual.items()} | own
    used = {role: next((name for name in options if name in table), None) for role, options in names.items()}
    used = {role: name for role, name in used.items() if name and name not in expected}
    described = {role: table[name].astype(str) for role, name in used.items()}
    spare = [name for name in {*used.values(), *COLUMN_NAMES} if name in table and name not in expected]
    table = table.drop(columns=spare).assign(**described)
    if "fold" in table:
        table = table.drop(columns="fold" if "part" in own else "part", errors="ignore")
    return table


def with_named_split(table: pd.DataFrame, column: str, test_values: Sequence[object]) -> pd.DataFrame:
    """`part` holds the values of the user's `column`: the test part and the rest, words for parts, or else folds."""
    _refuse(table, table["part"] == "", "part", "fill it in or remove the row", column)
    values = one_spelling(table["part"])
    found = sorted(values.unique(), key=lambda value: re.sub(r"\d+", lambda n: n[0].zfill(12), identity(value)))
    tested = {identity(str(value)): value for value in test_values}
    if absent := [value for key, value in tested.items() if key not in map(identity, found)]:
        raise CytolabError(f"{column} holds {some_of(found, 10)}, and not {some_of(absent)}; correct data.test_values")
    if len(found) < max(2, len(tested) + 1):
        raise CytolabError(f"testing on {column} {some_of(found)} leaves nothing to train on; correct data.test_values")
    parts = {value: PARTS.get(value.casefold()) for value in found}
    if tested:
        parts = {v: "test" if identity(v) in tested else "val" if parts[v] == "validation" else "train" for v in found}
    if all(parts.values()):
        table, meanings = table.assign(part=values.map(parts)), [f"{value} is {parts[value]}" for value in found]
    else:
        table = table.drop(columns="part").assign(fold=values.map({v: str(at) for at, v in enumerate(found)}))
        meanings = [f"{value} is fold {at}" for at, value in enumerate(found)]
    return noted(table, f"The column {column} gives the split: {some_of(meanings, 20)}.")


def check_descriptions(table: pd.DataFrame) -> pd.DataFrame:
    """Refuses gaps, and gives groups, folds and parts their standard form."""
    for column in ("image", "label", "group"):
        if column in table:
            _refuse(table, table[column] == "", column, "fill it in or remove the row")
    if "group" in table:
        table = table.assign(group=one_spelling(table["group"]))
    if "fold" in table:
        remedy = "number the folds 0, 1, 2 and so on, or set data.split_column=fold"
        _refuse(table, ~table["fold"].str.fullmatch(r"\d{1,6}([.,]0*)?"), "fold", remedy)
        table = table.assign(fold=table["fold"].str.extract(r"(\d+)")[0].astype(int))
    if "part" in table:
        remedy = "write train, val or test, or set data.split_column to this column"
        _refuse(table, ~table["part"].str.casefold().isin(PARTS), "part", remedy)
        table = table.assign(part=table["part"].str.casefold().map(PARTS))
    return table


def _refuse(table: pd.DataFrame, bad: pd.Series, column: str, remedy: str, title: str | None = None) -> None:
    if bad.any():
        cell = table[column][bad.idxmax()]
        found = f"holds '{cell}'" if cell else "is empty"
        raise CytolabError(f"{table.attrs['path']}, row {bad.idxmax()}, column {title or column} {found}; {remedy}")


def refuse_contradictions(table: pd.DataFrame, key: str, source: str) -> None:
    """For a table in which no row is repeated whole."""
    if (again := table[key].duplicated(keep=False)).any():
        name = table[key][again].iloc[0]
        rows = table[table[key] == name]
        column = next(column for column in rows if rows[column].nunique(dropna=False) > 1)
        raise CytolabError(
            f"{source}, rows {some_of(rows.index)}: {name} has more than one {column} "
            f"({some_of(rows[column].unique())}); keep one row"
        )


def labels_file_in(root: Path) -> Path | None:
    found = [
        p
        for p in sorted(root.iterdir())
        if p.stem.lower() == "labels" and p.suffix.lower() in TABLE_SUFFIXES - {".txt"}
    ]
    if len(found) > 1:
        raise CytolabError(
            f"{root} has several labels files ({some_of(p.name for p in found)}); set data.labels to one"
        )
    if found:
        return found[0]
    # Unpacking often wraps a data set in one more folder; its groups must not be missed for that.
    inner = [entry for entry in root.iterdir() if entry.is_dir() and not is_passed_over(entry)]
    return (
        labels_file_in(inner[0]) if len(inner) == 1 and not root.resolve().is_relative_to(inner[0].resolve()) else None
    )


class NameIndex:
    """Finds a file by its path under the root, or by any ending of that path that only one file has."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = set(names)

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        return self._index(lambda last: [last])

    @cached_property
    def _by_altered_name(self) -> dict[str, list[str]]:
        return self._index(lambda last: [_as_uploaded(last), _UPLOAD_HASH.sub("", last)])

    def _index(self, spellings: Callable[[str], list[str]]) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in sorted(self.names):
            last = name.rpartition("/")[2].casefold()
            stem = os.path.splitext(last)[0]  # noqa: PTH122 (pathlib is ten times slower)
            for key in {*spellings(last), *spellings(stem)}:
                index[key].append(name)
        return index

    def matches(self, written: str) -> list[str]:
        written = clean_name(written).removeprefix("./")
        if written in self.names:
            return [written]
        if found := self._within(written, self._by_file_name):
            return found
        written = clean_name(unquote(_ADDRESS.sub("", written)))
        folder, slash, last = written.casefold().rpartition("/")
        return (
            self._within(written, self._by_file_name)
            or self._within(folder + slash + _as_uploaded(last), self._by_altered_name)
            or [
                name
                for name in self._within(_as_uploaded(_UPLOAD_HASH.sub("", last)), self._by_altered_name)
                if _UPLOAD_HASH.match(last) and not _UPLOAD_HASH.match(name.rpartition("/")[2])
            ]
        )

    @staticmethod
    def _within(written: str, index: dict[str, list[str]]) -> list[str]:
        folder, _, last = f"/{written.casefold()}".rpartition("/")
        homes = ((name, f"/{name.casefold()}".rpartition("/")[0]) for name in index.get(last, ()))
        return [name for name, own in homes if own.endswith(folder) or folder.endswith(own)]

    def find_all(self, table: pd.DataFrame, column: str) -> list[str]:
        matches = [self.matches(written) if written else [""] for written in table[column]]
        rows = list(zip(table.index, table[column], matches, strict=True))
        if missing := [f"{written} (row {row})" for row, written, found in rows if not found]:
            raise CytolabError(
                f"{table.attrs['path']} names files that are not in the data: {some_of(missing)}; "
                "correct or remove those rows"
            )
        for row, written, found in rows:
            if len(found) > 1:
                raise CytolabError(
                    f"{table.attrs['path']}, row {row}: {written} could be {' or '.join(found[:3])}; write its path"
                )
        return [found[0] for found in matches]


def _as_uploaded(name: str) -> str:
    """Servers take spaces and brackets out of a name, and spreadsheets the zeros before a number."""
    return name.lstrip("0") if name.isdigit() else re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def join_labels(samples: Samples, table: pd.DataFrame, files: dict[str, Path]) -> Samples:
    """The samples that `table` lists, with its columns. `files` are all the images that lie under the root."""
    require_columns(table, ["image"])
    source = table.attrs["path"]
    table = check_descriptions(table[[column for column in COLUMN_NAMES if column in table]])
    table = table.assign(image=NameIndex(samples.table["image"]).find_all(table, "image"))
    masks: set[str] = set()
    if "mask" in table and files:
        named = NameIndex(files).find_all(table, "mask")
        table, masks = table.assign(mask=pd.Series(map(files.get, named), table.index, dtype=object)), set(named)
    table = table.drop_duplicates()
    refuse_contradictions(table, "image", source)
    listed = samples.table["image"].isin(table["image"])
    if unlisted := [name for name in samples.table["image"][~listed] if name not in masks]:
        samples = samples.noting(f"Left out {len(unlisted)} images with no row in {source}: {some_of(unlisted)}.")
    samples = samples.take(listed)
    described = table.set_index("image").loc[samples.table["image"]].reset_index(drop=True)
    return samples.having(**{str(column): described[column] for column in described})
