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
from .reading.checking import check_images
from .reading.labels import (
    COLUMN_NAMES,
    check_descriptions,
    empty_class_folders,
    join_labels,
    labels_file_in,
    labels_from_folders,
    read_described,
    with_ready_made_parts,
)
from .reading.sources import list_files, only_images, open_root, refuse_own_folder, separate_masks
from .reading.tables import TABLE_SUFFIXES, numbers, require_columns
from .samples import Samples

_FOLDER = defaults("data/folder")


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
    depth: int | None = None
    """The bit depth that a trained model keeps."""

    @staticmethod
    def of(data: Mapping[str, Any]) -> DataSet:
        """From the plain settings of a file in conf/data/."""
        settings = dict(data)
        vocabulary = Vocabulary(**{field.name: settings.pop(field.name) for field in fields(Vocabulary)})
        for key in ("zoom", "scale_range", "feature_set", "stain", "pixel_size"):  # these are for a model's inputs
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
        if samples.values is None:
            samples = check_images(samples, self.skip_broken, depth=self.depth)
        unwanted = ["group"] * (not self.use_groups) + ["fold", "part"] * (not self.use_folds)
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
        files = only_images(list_files(root))
        images, masks = separate_masks(files)
        if not images:
            raise CytolabError(f"{root} holds no images; set data.root to a folder or zip of cell images")
        samples = Samples.of_files(images, masks)
        if labels := self.labels or labels_file_in(root):
            samples = join_labels(samples, self.read_described(Path(str(labels))), files)
        if labelled and "label" not in samples.table:
            samples = labels_from_folders(samples, root)
            self._refuse_empty_classes(samples, set(images))
        return with_ready_made_parts(samples)

    def read_described(self, path: Path, expected: list[str] | None = None) -> pd.DataFrame:
        return read_described(path, {"label": self.label_column, "group": self.group_column}, expected or ())

    def _refuse_empty_classes(self, samples: Samples, images: set[str]) -> None:
        for folder in empty_class_folders(samples):
            unlisted = any(f"/{folder.name}/" in f"/{name}" for name in images)
            if not unlisted and not self.vocabulary.drops(folder.name):
                raise CytolabError(f"the class folder {folder} holds no images; fill it or remove it")


@dataclass(frozen=True)
class TableDataSet(DataSet):
    """A row of measurements for each cell."""

    columns: list[str] | None = None

    def read(self, root: Path, labelled: bool) -> Samples:
        columns = self.columns and [str(name) for name in self.columns]
        table = self.read_described(table_in(root, "data.root"), columns)
        if labelled and not self.labels:
            require_columns(table, ["label"], "set data.label_column to the one that holds the class")
        samples = samples_of_table(check_descriptions(table), columns)
        if self.labels:
            samples = join_labels(samples, self.read_described(Path(str(self.labels))), {})
            if labelled and "label" not in samples.table:
                raise CytolabError(f"neither {root} nor {self.labels} has a label column; add one")
        return samples


def table_in(root: Path, key: str) -> Path:
    """The table itself, or the only one in a folder."""
    files = list_files(root).values()
    tables = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES]
    if len(tables) != 1:
        raise CytolabError(f"{root} is not a table of measurements; set {key} to one CSV, TSV or Excel file")
    return tables[0]


def samples_of_table(table: pd.DataFrame, columns: list[str] | None) -> Samples:
    """With no `columns`, all but the describing ones are measurements."""
    # `cytolab features` adds `problem`.
    columns = columns or [str(name) for name in table if name not in (*COLUMN_NAMES, "problem")]
    if not columns:
        raise CytolabError(f"{table.attrs['path']} has no columns of measurements; add some")
    values = numbers(table, columns, "correct it, remove the row, or list the columns to use in data.columns")
    described = table[[name for name in COLUMN_NAMES if name in table and name not in ("mask", *columns)]]
    if "image" not in described:
        described = described.assign(image="row " + table.index.astype(str))
    elif described["image"].duplicated().any():  # an id that repeats names a source, not a cell
        if "group" not in described:
            described = described.assign(group=described["image"])
        described = described.assign(image=described["image"] + " row " + table.index.astype(str))
    by_name = pd.DataFrame(values[:, np.argsort(columns)])
    digests = [f"{digest:016x}" for digest in pd.util.hash_pandas_object(by_name, index=False)]
    return Samples(described.assign(digest=digests).reset_index(drop=True), values, columns)
