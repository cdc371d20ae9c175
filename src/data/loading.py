"""From a command's settings to its samples: one laboratory or several, crops or marked fields."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CytolabError, some_of
from .data_sets import DataSet
from .samples import Samples


def load_samples(
    settings: Mapping[str, Any],
    labelled: bool = True,
    samples: Samples | None = None,
    trained: Mapping[str, Any] | None = None,
) -> Samples:
    """`samples` stand in for those of `data.root`. `trained` describes the crops of a model that is to score them."""
    data = settings["data"]
    if not isinstance(data["root"], list):
        own = replace(DataSet.of(data), depth=(trained or {}).get("depth"))
        return own.load(labelled, samples or (_marked_fields(own, settings, trained) if labelled else None))
    labels = data["labels"] if isinstance(data["labels"], list) else [data["labels"]] * len(data["root"])
    if (
        not data["root"]
        or len(labels) != len(data["root"])
        or (data["labels"] and not isinstance(data["labels"], list))
    ):
        raise CytolabError("with several roots, data.labels is a list with a file, or null, for each of them")
    labs = {
        name: load_samples({**settings, "data": data | {"root": root, "labels": own}}, labelled, None, trained)
        for name, root, own in zip(_names(data["root"]), data["root"], labels, strict=True)
    }
    return _together(labs, DataSet.of(data | {"root": None, "labels": None}))


def _marked_fields(data: DataSet, settings: Mapping[str, Any], trained: Mapping[str, Any] | None) -> Samples | None:
    """A crop round each mark, if the root holds fields with marks."""
    if type(data) is not DataSet or settings["fields"] is False:
        return None
    from .fields.cutting import marked_cells

    crop = round(max(trained["width"], trained["height"])) if trained else settings.get("finder", {}).get("crop")
    sizes = settings["data"]["pixel_size"], trained and trained.get("pixel_size")
    return marked_cells(data, data.locate(), bool(settings["fields"]), crop, sizes)


def _names(roots: list[Any]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    paths = [Path(str(root)).expanduser().resolve() for root in roots]
    if len(set(paths)) < len(paths):
        raise CytolabError(f"data.root names a folder twice ({some_of(roots)}); keep one")
    endings = (["-".join(path.parts[-length:]).removesuffix(".zip") for path in paths] for length in range(1, 99))
    return next(names for names in endings if len(set(names)) == len(names))


def _together(labs: dict[str, Samples], data: DataSet) -> Samples:
    """Names and groups get their laboratory's in front, since every laboratory has its patient 1."""
    first, tables = next(iter(labs.values())), []
    for name, own in labs.items():
        kind = [column in own.table for column in ("reach", "diagnosed")], own.columns
        if kind != ([column in first.table for column in ("reach", "diagnosed")], first.columns):
            raise CytolabError(f"{name} holds other things than {next(iter(labs))}; give roots of one kind")
        table = own.table.assign(lab=name, image=f"{name}/" + own.table["image"])
        table["group"] = f"{name}/" + table["group"] if "group" in table else table["digest"]
        tables.append(table.assign(field=f"{name}/" + table["field"]) if "field" in table else table)
    table, notes = pd.concat(tables, ignore_index=True), []
    for column in ("fold", "part"):
        if column in table and table[column].isna().any():
            table = table.drop(columns=column)
            notes.append("Not every root has a split of its own, so all are split anew.")
    if ungrouped := [name for name, own in labs.items() if "group" not in own.table]:
        notes.append(f"There are no groups in {some_of(ungrouped)}, so a patient's cells may lie on both sides.")
    if not data.vocabulary.binary:  # each laboratory has its own spelling
        table["label"] = table["label"].map(replace(data.vocabulary, merge=None).translate(table["label"].unique()))
    notes += [f"{name}: {note}" for name, own in labs.items() for note in own.notes]
    skipped = {f"{name}/{file}": why for name, own in labs.items() for file, why in own.skipped.items()}
    values = None if first.values is None else np.concatenate([own.values for own in labs.values()])
    samples = Samples(table, values, first.columns, list(dict.fromkeys(notes)), skipped)
    return samples.take(table["digest"].argsort(kind="stable"))
