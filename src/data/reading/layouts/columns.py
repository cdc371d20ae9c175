"""What the columns of a table are: descriptions, identifiers or measurements."""

import re

import pandas as pd

from ....errors import CytolabError, some_of
from ..tables import column_key, numbers

_UNITS = ("patient", "subject", "participant", "donor", "case", "specimen", "slide", "smear", "wsi", "field")
_ID_WORDS = ("id", "no", "no.", "nr", "nr.", "num", "nbr", "number", "#", "code", "name")
_ID_ENDINGS = ("", *(gap + word for word in _ID_WORDS for gap in ("_", " ", "", "-", ".")))
# Each column, by the names that people give it, the preferred first. For groups that is the widest unit.
COLUMN_NAMES = {
    "image": (
        *("image", "file", "filename", "file_name", "file name", "path", "image_name", "image_path", "image_id"),
        *("image name", "image id", "filepath", "file_path", "object id"),
        # Row numbers are here too: as a measurement, they would give away the class of a sorted table.
        *("id", "cell_id", "sample_id", "name", "index", "no", "no.", "#", "unnamed: 0"),
    ),
    "label": ("label", "class", "diagnosis", "target", "labels", "class_name", "classification", "dx", "choice"),
    "group": (
        "group",
        *(_UNITS[0] + end for end in _ID_ENDINGS),
        *("mrn", "pid", "pat_id", "pt_id", "accession", "accession number", "accession_number"),
        *(unit + end for unit in _UNITS[1:] for end in _ID_ENDINGS),
    ),
    "mask": ("mask",),
    "fold": ("fold",),
    "part": ("part", "split"),
}
PARTS = {
    **dict.fromkeys(("train", "training", "discovery", "derivation"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
_DESCRIBING = {name for names in COLUMN_NAMES.values() for name in names}
# Matched against a column's words. `cytolab features` adds `problem`.
_IDENTIFIER = re.compile(
    r"(.* )?(id|uid|uuid|no|nr|#|code|date|barcode)|(id|no|nr|metadata) (?!of ).*|unnamed \d+|problem"
    rf"|(.* )?({'|'.join(_UNITS)}|sample|object|image|cell|row|record|roi|serial|hospital|lab|batch|plate|well)"
    r" (code )?(number|num|idx|index)|sample|row|number|idx|batch|plate|well|site|hospital|scanner|cohort|year"
    r"|(.* )?(centroid|location center|shape center) [xyz01]\b.*|object type|parent|roi|tma core"
)
_LEAST_NUMBERED = 10


def names_in_export(table: pd.DataFrame) -> dict[str, tuple[str, ...]]:
    """Programs that write a row for each object call its slide or field the image."""
    spelt = {column_key(name): name for name in table}
    if "image" in spelt and ("object id" in spelt or {"parent", "roi"} <= spelt.keys()):  # QuPath
        return {"image": ("object id",), "group": (*COLUMN_NAMES["group"], "image")}
    if {"imagenumber", "objectnumber"} <= spelt.keys():  # CellProfiler
        about = (spelt[key] for name in COLUMN_NAMES["group"] if (key := f"metadata_{name}") in spelt)
        return {"group": (*COLUMN_NAMES["group"], *about, spelt["imagenumber"])}
    return {}


def labelled_rows(table: pd.DataFrame) -> pd.DataFrame:
    """QuPath and Label Studio also export what nobody has labelled. In other tables a gap is a mistake."""
    spelt = {column_key(name): name for name in table}
    if "label" not in table or not spelt.keys() & {"object type", "parent", "annotation_id", "object id"}:
        return table
    kept = table["label"] != ""
    if "object type" in spelt and (cells := table[spelt["object type"]].isin(["Cell", "Detection"])).any():
        kept &= cells
    if not kept.any():
        raise CytolabError(f"{table.attrs['path']} has no labelled cell; label some and export it again")
    table = table[kept]
    table = table.drop(columns=[name for name in table if (table[name].isna() | (table[name] == "")).all()])
    return noted(table, f"Left out {(~kept).sum():,} rows that are no labelled cell.") if not kept.all() else table


def with_one_hot_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Turns a column of 0 and 1 for each class into `label`, if the table is of that form."""
    values = table[[name for name in table if name not in _DESCRIBING]].apply(pd.to_numeric, errors="coerce")
    flags = values.loc[:, (values.isin((0, 1)) | values.isna()).all() & values.notna().any()]
    marked = flags.sum(axis=1)
    if flags.shape[1] < 2 or (marked == 1).mean() < 0.5:
        return table
    for name in flags:  # an empty cell is a 0
        numbers(table[table[name].notna() & (table[name] != "")], [str(name)], "write 0 or 1")
    if (marked > 1).any():
        row = (marked > 1).idxmax()
        raise CytolabError(
            f"{table.attrs['path']}, row {row} marks several classes ({some_of(flags.columns[flags.loc[row] == 1])}); "
            "keep one, or set data.label_column to one class's column"
        )
    table = table.assign(label=flags.fillna(0).idxmax(axis=1))
    kept = (marked == 1) & (table["label"] != "Unlabeled")  # Roboflow's word
    rest = f", and {(~kept).sum():,} rows that mark none are left out" if not kept.all() else ""
    return noted(table[kept], f"The classes are the columns {some_of(flags.columns, 21)}{rest}.")


def possible_label_columns(table: pd.DataFrame) -> list[str]:
    others = (str(name) for name in table if not is_identifier(str(name)))
    return [name for name in others if 2 <= table[name].nunique() <= min(50, len(table) / 2)]


def is_identifier(name: str) -> bool:
    words = re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return name in _DESCRIBING or bool(_IDENTIFIER.fullmatch(" ".join(words)))


def measurement_columns(table: pd.DataFrame) -> list[str]:
    """All but the columns whose name or numbering says that they identify or place a cell."""
    columns = []
    for name in (str(name) for name in table if not is_identifier(str(name))):
        values = pd.to_numeric(table[name], errors="coerce") if table[name].dtype.kind != "f" else table[name]
        if values.is_monotonic_increasing and (values % 1 == 0).all() and values.nunique() >= _LEAST_NUMBERED:
            if values.iloc[0] <= 1 and (values.diff().iloc[1:] == 1).all():
                continue
            if "group" not in table and 2 * values.nunique() <= len(values):
                raise CytolabError(
                    f"{table.attrs['path']}, column {name} counts up in blocks, as patient numbers do; set "
                    f"'data.group_column={name}' if it names patients, or list the measurements in data.columns"
                )
        columns.append(name)
    return columns


def noted(table: pd.DataFrame, note: str) -> pd.DataFrame:
    """The note travels with the table until it is joined to samples."""
    table.attrs["notes"] = [*table.attrs.get("notes", ()), note]
    return table
