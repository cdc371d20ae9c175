"""The user's boxes and points: where the mass is in each image."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ...data.reading.labels import NameIndex
from ...data.reading.tables import numbers, read_table, require_columns
from ...errors import CytolabError, some_of

BOX, POINT = ("left", "top", "right", "bottom"), ("x", "y")
MassLocation = tuple[float, ...]


def checked_location(key: str, values: Any, parts: tuple[str, ...]) -> MassLocation:
    numeric = isinstance(values, list) and all(type(value) in (int, float) and math.isfinite(value) for value in values)
    if not numeric or len(values) != len(parts):
        raise CytolabError(f"{key} is {values}; write it as '{key}=[{','.join(parts)}]', in pixels")
    return tuple(values)


def read_locations(path: Path | str, names: Collection[str]) -> dict[str, MassLocation]:
    """A table's `image` is a path under the input, or a file name or stem that no other image has."""
    table = read_table(path, text=["image"], expected=[*BOX, *POINT])
    columns = POINT if set(POINT) <= set(table) and "left" not in table else BOX
    require_columns(table, ["image", *columns], f"give image, with {', '.join(BOX)} or with x and y")
    if "width" in table and columns == POINT:
        raise CytolabError(f"{path} has x, y and width, which may be a centre or a corner; give {', '.join(BOX)}")
    index = NameIndex(names)
    locations: dict[str, MassLocation] = {}
    for written, location in zip(table["image"], numbers(table, columns).tolist(), strict=True):
        found = index.matches(written)
        if len(found) > 1:
            raise CytolabError(f"{written} in {path} could be {found[0]} or {found[1]}; give its path under the input")
        if found and found[0] in locations:
            raise CytolabError(f"{path} marks {written} twice; keep one mass for each image")
        locations |= dict.fromkeys(found, tuple(location))
    if missing := [name for name in names if name not in locations]:
        raise CytolabError(f"{path} has no row for {some_of(missing)}; add one")
    return locations
