"""Labels, groups and folds: from a labels file, or from the folders that images lie in."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from ...errors import CytolabError, some_of
from ...outputs import is_own_folder
from ..samples import Samples
from .sources import MASK_FOLDERS, clean_name, is_clutter
from .tables import TABLE_SUFFIXES, read_table, require_columns

# Each column, by the names that people give it, the preferred first. For groups that is the widest unit.
COLUMN_NAMES = {
    "image": (
        *("image", "file", "filename", "file_name", "file name", "path", "image_name", "image_path", "image_id"),
        # Row numbers are here too: as a measurement, they would give away the class of a sorted table.
        *("id", "cell_id", "sample_id", "name", "index", "no", "no.", "#", "unnamed: 0"),
    ),
    "label": ("label", "class", "diagnosis", "target"),
    "group": (
        "group",
        *(unit + end for unit in ("patient", "subject", "case", "slide", "field") for end in ("", "_id", " id", "id")),
    ),
    "mask": ("mask",),
    "fold": ("fold",),
    "part": ("part", "split"),
}
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read_described(
    path: Path, chosen: dict[str, str | None] | None = None, expected: Sequence[str] = ()
) -> pd.DataFrame:
    """A table whose describing columns have their standard names. `chosen` gives the user's own names for some."""
    names = COLUMN_NAMES | {role: (str(name),) for role, name in (chosen or {}).items() if name}
    spellings = [name for options in names.values() for name in options]
    table = read_table(path, text=[name for name in spellings if name not in expected], expected=expected)
    require_columns(table, [str(name) for name in (chosen or {}).values() if name], "correct the setting that names it")
    used = {role: next((name for name in options if name in table), None) for role, options in names.items()}
    described = {role: table[name] for role, name in used.items() if name and name not in expected}
    spare = [name for name in (*spellings, *COLUMN_NAMES) if name in table and name not in expected]
    table = table.drop(columns=spare).assign(**described)
    if "fold" in table:
        table = table.drop(columns="part", errors="ignore")
    return table


def check_descriptions(table: pd.DataFrame) -> pd.DataFrame:
    """Refuses gaps, and gives folds and parts their standard form."""

    def refuse(bad: pd.Series, column: str, remedy: str) -> None:
        if bad.any():
            cell = table[column][bad.idxmax()]
            found = f"holds '{cell}'" if cell else "is empty"
            raise CytolabError(f"{table.attrs['path']}, row {bad.idxmax()}, column {column} {found}; {remedy}")

    for column in ("image", "label", "group"):
        if column in table:
            refuse(table[column] == "", column, "fill it in or remove the row")
    if "group" in table:  # P01 and p01 are one patient
        table = table.assign(group=table["group"].groupby(table["group"].str.casefold()).transform("first"))
    if "fold" in table:
        refuse(~table["fold"].str.fullmatch(r"\d{1,6}([.,]0*)?"), "fold", "number the folds 0, 1, 2 and so on")
        table = table.assign(fold=table["fold"].str.extract(r"(\d+)")[0].astype(int))
    if "part" in table:
        refuse(~table["part"].str.casefold().isin(PARTS), "part", "write train, val or test")
        table = table.assign(part=table["part"].str.casefold().map(PARTS))
    return table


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
    inner = [entry for entry in root.iterdir() if entry.is_dir() and not _is_passed_over(entry)]
    return (
        labels_file_in(inner[0]) if len(inner) == 1 and not root.resolve().is_relative_to(inner[0].resolve()) else None
    )


def _is_passed_over(folder: Path) -> bool:
    """Clutter, cytolab's own output, and a folder such as runs/ that holds nothing else."""
    if is_clutter(folder.name) or is_own_folder(folder):
        return True
    inner = [entry for entry in folder.iterdir() if not is_clutter(entry.name)]
    return bool(inner) and all(entry.is_dir() and is_own_folder(entry) for entry in inner)


class NameIndex:
    """Finds a file by its path under the root, or by any ending of that path that only one file has."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = set(names)
        self.by_file_name: dict[str, list[str]] = defaultdict(list)
        for name in sorted(self.names):
            last = name.rpartition("/")[2].casefold()
            for key in {last, os.path.splitext(last)[0]}:  # noqa: PTH122 (pathlib is ten times slower)
                self.by_file_name[key].append(name)

    def matches(self, written: str) -> list[str]:
        written = clean_name(written).removeprefix("./")
        if written in self.names:
            return [written]
        folder, _, last = f"/{written.casefold()}".rpartition("/")
        found = []
        for name in self.by_file_name.get(last, ()):
            own = f"/{name.casefold()}".rpartition("/")[0]
            if own.endswith(folder) or folder.endswith(own):
                found.append(name)
        return found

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


def join_labels(samples: Samples, table: pd.DataFrame, files: dict[str, Path]) -> Samples:
    """The samples that `table` lists, with its columns. `files` are all that lie under the root."""
    require_columns(table, ["image"])
    source = table.attrs["path"]
    table = check_descriptions(table[[column for column in COLUMN_NAMES if column in table]])
    table = table.assign(image=NameIndex(samples.table["image"]).find_all(table, "image"))
    masks: set[str] = set()
    if "mask" in table and files:
        named = NameIndex(files).find_all(table, "mask")
        table, masks = table.assign(mask=pd.Series(map(files.get, named), table.index, dtype=object)), set(named)
    table = table.drop_duplicates()
    if (again := table["image"].duplicated(keep=False)).any():
        name = table["image"][again].iloc[0]
        rows = table[table["image"] == name]
        column = next(column for column in rows if rows[column].nunique(dropna=False) > 1)
        raise CytolabError(
            f"{source}, rows {some_of(rows.index)}: {name} has more than one {column} "
            f"({some_of(rows[column].unique())}); keep one row"
        )
    listed = samples.table["image"].isin(table["image"])
    if unlisted := [name for name in samples.table["image"][~listed] if name not in masks]:
        samples = samples.noting(f"Left out {len(unlisted)} images with no row in {source}: {some_of(unlisted)}.")
    samples = samples.take(listed)
    described = table.set_index("image").loc[samples.table["image"]].reset_index(drop=True)
    return samples.having(**{str(column): described[column] for column in described})


def with_ready_made_parts(samples: Samples) -> Samples:
    """Takes train, val and test folders for the parts that they are."""
    if "fold" in samples.table or "part" in samples.table:
        return samples
    folders = samples.table["image"].str.casefold().str.split("/").str[:-1]
    parts = folders.map(lambda path: next((PARTS[name] for name in path if name in PARTS), None))
    if parts.nunique() < 2:
        return samples
    if parts.isna().any():
        raise CytolabError(
            f"{samples.table['path'][parts.isna().idxmax()]} lies outside the train, val and test folders; move it in"
        )
    return samples.having(part=parts)


def labels_from_folders(samples: Samples, root: Path) -> Samples:
    """The class is the first folder that tells images apart; folders within it mean nothing."""
    paths = [name.split("/")[:-1] for name in samples.table["image"]]
    folders = [[name for name in path if name.casefold() not in PARTS] for path in paths]
    if loose := [name for name, path in zip(samples.table["image"], folders, strict=True) if not path]:
        raise CytolabError(
            f"{root} has images outside any class folder ({some_of(loose, 3)}); "
            "move them into one folder for each class, or set data.labels to a labels file"
        )
    depth = 0
    while all(len(path) > depth + 1 and path[depth] == folders[0][depth] for path in folders):
        depth += 1
    return samples.having(label=[path[depth] for path in folders])


def empty_class_folders(samples: Samples) -> list[Path]:
    """Folders beside the class folders that gave no image."""
    homes = set()
    for (folder, label), path in (
        samples.table.groupby([samples.table["image"].str.rpartition("/")[0], "label"])["path"].first().items()
    ):
        inner = folder.split("/")
        homes.add(path.parents[len(inner) - inner.index(label)])
    used = set(samples.table["label"])
    return [
        folder
        for home in sorted(homes)
        for folder in sorted(home.iterdir())
        if folder.is_dir()
        and clean_name(folder.name) not in used
        and not _is_passed_over(folder)
        and folder.name.casefold() not in {*MASK_FOLDERS, *PARTS}
    ]
