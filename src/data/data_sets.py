"""A data set's config, to its table of samples."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd

from ..defaults import defaults
from ..errors import CytolabError, some_of
from .classes import Vocabulary
from .fields.scenes import as_slides, is_slide
from .reading.checking import check_images
from .reading.labels import NameIndex, check_descriptions, join_labels, labels_file_in, read_described, with_named_split
from .reading.layouts.columns import (
    COLUMN_NAMES,
    labelled_rows,
    measurement_columns,
    possible_label_columns,
    with_one_hot_labels,
)
from .reading.layouts.diagnoses import join_patients
from .reading.layouts.folders import Folders
from .reading.layouts.groups import with_groups, with_inferred_groups
from .reading.layouts.names import groups_by_pattern, one_spelling
from .reading.sources import find_pictures, list_files, open_root, passed_over, refuse_own_folder
from .reading.tables import TABLE_SUFFIXES, numbers, require_columns
from .samples import Samples

_FOLDER = defaults("data/folder")
_ROBOFLOW_LABELS = "_classes.csv"


@dataclass(frozen=True)
class DataSet:
    """Images in a folder or a zip. Subclasses say where a root comes from and what else is known."""

    name: str = "folder"
    root: Any = None
    labels: Any = None
    label_column: str | None = None
    group_column: str | None = None
    use_groups: bool = _FOLDER["use_groups"]
    use_folds: bool = _FOLDER["use_folds"]
    skip_broken: bool = _FOLDER["skip_broken"]
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    class_level: int | None = None
    group_pattern: str | None = None
    diagnoses: bool | None = None
    split_column: str | None = None
    test_values: Any = None
    skip_fields: bool = _FOLDER["skip_fields"]
    depth: int | None = None
    """The bit depth that a trained model keeps."""

    @staticmethod
    def of(data: Mapping[str, Any]) -> DataSet:
        """From the plain settings of a file in conf/data/."""
        settings = dict(data)
        vocabulary = Vocabulary(**{field.name: settings.pop(field.name) for field in fields(Vocabulary)})
        for key in ("zoom", "foreign_share", "scale_range", "feature_set", "stain", "pixel_size"):  # for the models
            settings.pop(key, None)
        if not (isinstance(kind := resolve_name(settings.pop("_target_")), type) and issubclass(kind, DataSet)):
            raise CytolabError(f"{data['_target_']} is not a DataSet; correct data._target_")
        return kind(**settings, vocabulary=vocabulary)

    def load(self, labelled: bool = True, samples: Samples | None = None) -> Samples:
        """The checked samples in order of content, so that names and folders cannot sway a run.

        Segmenters set `labelled=False`: every cell then has the same label. `samples` stand in for the root's.
        """
        samples = self.read(self.locate(), labelled) if samples is None else samples
        if labelled:
            classes = samples.table["label"].map(self.vocabulary.translate(samples.table["label"].unique()))
            if classes.isna().all():
                raise CytolabError(f"data.drop leaves no cell of {self.root}; drop fewer classes")
            if classes.isna().any():
                dropped = some_of(samples.table["label"][classes.isna()].unique())
                samples = samples.noting(f"Dropped {classes.isna().sum()} cells of {dropped}, as data.drop asks.")
            samples = samples.having(label=classes).take(classes.notna())
        else:
            samples = samples.having(label="cell")
        if "diagnosed" in samples.table and samples.values is None and any(map(is_slide, samples.table["path"])):
            samples = as_slides(samples)
        elif samples.values is None:
            samples = _without_second_copy(check_images(samples, self.skip_broken, depth=self.depth))
        if labelled and (
            self.diagnoses or (self.diagnoses is None and self.use_groups and "diagnosed" in samples.table)
        ):
            samples = self._diagnosed(samples)
            unwanted = []
        else:
            unwanted = ["diagnosed"]
        unwanted += ["group"] * (not self.use_groups) + ["fold", "part"] * (not self.use_folds)
        samples = replace(samples, table=samples.table.drop(columns=unwanted, errors="ignore"))
        return samples.take(samples.table["digest"].argsort(kind="stable"))

    def locate(self) -> Path:
        if self.root is None:
            raise CytolabError(f"data={self.name} needs your data; set data.root to where it lies")
        return open_root(str(self.root), "data.root")

    def read(self, root: Path, labelled: bool) -> Samples:
        if root.is_file():
            raise CytolabError(f"{root} is one file; set data.root to a folder or zip, or use data=table for a table")
        refuse_own_folder(root, "data.root")
        files = list_files(root)
        pictures, sheets = find_pictures(files, root, "data.root"), self._labels_files(root, files)
        samples = Samples.of_files(pictures.cells, pictures.masks).noting(
            *passed_over(files, pictures, sheets.values())
        )
        table = self._labels_table(sheets, samples) if sheets else None
        if table is not None and "image" in table and pictures.not_cells:  # a table made by listing every picture
            cells, others = NameIndex(pictures.cells), NameIndex(pictures.not_cells)
            table = table[[bool(cells.matches(name)) or not others.matches(name) for name in table["image"]]]
        samples = self._described(samples, table, pictures.files)
        cut_from: dict[str, str] = {}
        if labelled and self.skip_fields and (table is None or "image" not in table):
            large, cut_from = pictures.fields()
            if (among := samples.table["image"].isin(large)).any() and not among.all():
                samples = samples.take(~among).noting(
                    f"Left out {among.sum():,} whole fields that lie beside crops ({some_of(large, 3)}); "
                    "data.skip_fields=false keeps them."
                )
        folders = Folders(samples, self.class_level)
        if labelled and "label" not in samples.table:
            samples = folders.with_labels(samples, root, self.vocabulary, _table_remedy(table, files))
            for folder in folders.empty_classes(samples, pictures.files):
                if not self.vocabulary.drops(folder.name):
                    raise CytolabError(f"the class folder {folder} holds no images; fill it or remove it")
            self._refuse_unused_table(samples, table)
        if self.use_folds and "fold" not in samples.table and "part" not in samples.table:
            samples = folders.with_split(samples)
        if self.use_groups and "group" not in samples.table:
            samples = with_inferred_groups(samples, folders, cut_from)
        if labelled and all(map(is_slide, samples.table["path"])):
            samples = samples.having(group=samples.table.get("group", samples.table["image"]), diagnosed=True)
        return samples

    def read_described(self, path: Path, expected: list[str] | None = None) -> pd.DataFrame:
        split = self.split_column if self.use_folds else None
        chosen = {"label": self.label_column, "group": self.group_column, "part": split}
        table = labelled_rows(read_described(path, chosen, expected or ()))
        tested = [] if self.test_values is None else np.atleast_1d(self.test_values).tolist()
        if tested and not self.split_column:
            raise CytolabError("data.test_values are values of a column; set data.split_column to its name")
        return with_named_split(table, split, tested) if split else table

    def _labels_files(self, root: Path, files: dict[str, Path]) -> dict[str, Path]:
        """By the folder whose images each names. A bare name may stand for a file in each of train, val and test."""
        given = Path(str(self.labels)).expanduser() if self.labels else labels_file_in(root)
        if given and given.is_file():
            return {"": given}
        wanted = f"/{self.labels or _ROBOFLOW_LABELS}"
        found = {name[: name.rfind("/") + 1]: path for name, path in files.items() if f"/{name}".endswith(wanted)}
        if not (found or given) and self.split_column and self.use_folds:
            raise CytolabError(f"{root} has no labels file with the column {self.split_column}; set data.labels to one")
        if len(found) == 1:
            return {"": found.popitem()[1]}
        return found or ({"": given} if given else {})

    def _labels_table(self, sheets: dict[str, Path], samples: Samples) -> pd.DataFrame:
        tables = []
        for folder, path in sheets.items():
            table = self.read_described(path)
            if "label" not in table and (path.name == _ROBOFLOW_LABELS or not Folders(samples).readings()):
                table = with_one_hot_labels(table)
            if folder:
                require_columns(table, ["image", "label"])
                table["image"] = folder + table["image"]
            tables.append(table)
        if len(tables) == 1:
            return tables[0]
        joined = pd.concat(tables).filter(COLUMN_NAMES).fillna("").reset_index(drop=True)
        notes = dict.fromkeys(note for table in tables for note in table.attrs.get("notes", ()))
        joined.attrs = {"path": " with ".join(map(str, sheets.values())), "notes": list(notes)}
        return joined

    def _described(self, samples: Samples, table: pd.DataFrame | None, files: dict[str, Path]) -> Samples:
        """With what the labels table and data.group_pattern say."""
        if self.group_pattern:
            samples = with_groups(samples, groups_by_pattern(samples, self.group_pattern), "data.group_pattern")
        if table is None:
            return samples
        samples = samples.noting(*table.attrs.get("notes", ()))
        if (patients := join_patients(samples, table)) is not None:
            return patients.having(diagnosed=True) if "label" in table else patients
        return join_labels(
            samples, table.drop(columns="group", errors="ignore") if self.group_pattern else table, files
        )

    def _refuse_unused_table(self, samples: Samples, table: pd.DataFrame | None) -> None:
        """A labels file that would give nothing holds the classes under another name."""
        if table is None or self.class_level or len(table.filter(COLUMN_NAMES).columns) > 1:
            return
        if columns := possible_label_columns(table):
            raise CytolabError(
                f"the classes could be the folders {some_of(sorted(set(samples.table['label'])), 4)} (set "
                f"data.class_level, to 1 for the first folder) or a column of {table.attrs['path']} "
                f"(set data.label_column to {' or '.join(columns[:5])})"
            )

    def _diagnosed(self, samples: Samples) -> Samples:
        table = samples.table
        if not self.use_groups or "group" not in table:
            raise CytolabError(
                "data.diagnoses=true needs each image's patient or slide; add a group column to the labels file "
                "or set data.group_pattern, and leave data.use_groups on"
            )
        if len(mixed := table["group"][table.groupby("group")["label"].transform("nunique") > 1].unique()):
            raise CytolabError(
                f"a diagnosis is one label for a whole group, and {some_of(mixed)} have several; give each patient a "
                "name of their own, or set data.diagnoses=false if the labels are the cells'"
            )
        note = f"The labels are the diagnoses of {table['group'].nunique():,} patients or slides, not of single cells."
        return samples.having(diagnosed=True).noting(note)


def _table_remedy(table: pd.DataFrame | None, files: dict[str, Path]) -> str:
    if table is not None:
        columns = " or ".join(possible_label_columns(table)[:5])
        return f"set data.label_column to {columns or 'the class column'} of {table.attrs['path']}"
    sheets = [str(path) for name, path in files.items() if name.lower().endswith((".csv", ".tsv", ".xlsx", ".xls"))]
    return f"set data.labels to {' or '.join(sheets[:3]) or 'a labels file'}"


def _without_second_copy(samples: Samples) -> Samples:
    """Archives often hold the whole set once more, in a folder within it. Each cell counts once."""
    table = samples.table[samples.table["digest"].duplicated(keep=False)]
    table = table.iloc[table["image"].str.count("/").argsort(kind="stable")]
    alike = table.filter(["digest", "label", "group", "fold", "part"])
    again = alike.assign(name=[name.rpartition("/")[2] for name in table["image"]]).duplicated()
    if not len(copies := table["image"][again & ~table["image"].duplicated()]):
        return samples
    note = f"Left out {len(copies):,} files that repeat another folder's, name and all: {some_of(copies, 3)}."
    return samples.take(~samples.table.index.isin(copies.index)).noting(note)


@dataclass(frozen=True)
class TableDataSet(DataSet):
    """A row of measurements for each cell."""

    columns: list[str] | None = None

    def read(self, root: Path, labelled: bool) -> Samples:
        columns = self.columns and [str(name) for name in self.columns]
        path, labels = table_in(root, "data.root"), self.labels and Path(str(self.labels))
        # With a labels file, the settings that name columns are about that file.
        table = read_described(path, expected=columns or ()) if labels else self.read_described(path, columns)
        if labelled and not labels:
            require_columns(table, ["label"], "set data.label_column to the one that holds the class")
        samples = samples_of_table(check_descriptions(table), columns).noting(*table.attrs.get("notes", ()))
        samples = self._described(samples, self.read_described(labels) if labels else None, {})
        if labelled and "label" not in samples.table:
            raise CytolabError(f"neither {root} nor {self.labels} has a label column; add one")
        if columns:
            return samples
        others = [name for name in table if name not in (*samples.columns, *COLUMN_NAMES)]
        rest = f" Not used, as they identify or place a cell: {some_of(others, 30)}." if others else ""
        return samples.noting(f"The {len(samples.columns)} measurements are {some_of(samples.columns, 100)}.{rest}")


def table_in(root: Path, key: str) -> Path:
    """The table itself, or the only one in a folder."""
    files = list_files(root).values()
    tables = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES]
    if len(tables) != 1:
        raise CytolabError(f"{root} is not a table of measurements; set {key} to one CSV, TSV or Excel file")
    return tables[0]


def samples_of_table(table: pd.DataFrame, columns: list[str] | None) -> Samples:
    """With no `columns`, all that neither describe nor identify a cell are measurements."""
    columns = columns or measurement_columns(table)
    if not columns:
        raise CytolabError(f"{table.attrs['path']} has no columns of measurements; add some")
    values = numbers(table, columns, "correct it, remove the row, or list the columns to use in data.columns")
    described = table[[name for name in COLUMN_NAMES if name in table and name not in ("mask", *columns)]]
    if "image" not in described:
        described = described.assign(image="row " + table.index.astype(str))
    elif described["image"].duplicated().any():  # an id that repeats names a source, not a cell
        if "group" not in described:
            described = described.assign(group=one_spelling(described["image"]))
        described = described.assign(image=described["image"] + " row " + table.index.astype(str))
    by_name = pd.DataFrame(values[:, np.argsort(columns)])
    digests = [f"{digest:016x}" for digest in pd.util.hash_pandas_object(by_name, index=False)]
    return Samples(described.assign(digest=digests).reset_index(drop=True), values, columns)
