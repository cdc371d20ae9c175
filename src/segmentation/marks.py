"""The user's boxes and points: where the mass is in each image."""

import math
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

from ..data.sources import clean_name
from ..data.tables import numbers, read_table, require_columns
from ..errors import CytolabError, some_of

BOX, POINT = ("left", "top", "right", "bottom"), ("x", "y")
Mark = tuple[float, ...]


def checked_mark(key: str, values: Any, parts: tuple[str, ...]) -> Mark:
    numeric = isinstance(values, list) and all(type(value) in (int, float) and math.isfinite(value) for value in values)
    if not numeric or len(values) != len(parts):
        raise CytolabError(f"{key} is {values}; write it as '{key}=[{','.join(parts)}]', in pixels")
    return tuple(values)


def read_marks(path: Path | str, names: Collection[str]) -> dict[str, Mark]:
    """A table's `image` is a path under the input, or a file name or stem that no other image has."""
    table = read_table(path, text=["image"], expected=[*BOX, *POINT])
    columns = POINT if set(POINT) <= set(table) and "left" not in table else BOX
    require_columns(table, ["image", *columns], f"give image, with {', '.join(BOX)} or with x and y")
    if "width" in table and columns == POINT:
        raise CytolabError(f"{path} has x, y and width, which may be a centre or a corner; give {', '.join(BOX)}")
    keys = table["image"].map(clean_name)
    if keys.duplicated().any():
        raise CytolabError(f"{path} marks {some_of(keys[keys.duplicated()])} twice; keep one mass for each image")
    rows = dict(zip(keys, map(tuple, numbers(table, columns).tolist()), strict=True))
    used: dict[str, str] = {}
    for name in names:
        key = next((key for key in (name, PurePosixPath(name).name, PurePosixPath(name).stem) if key in rows), None)
        if key is None:
            raise CytolabError(f"{path} has no row for {name}; add one")
        if used.setdefault(key, name) != name:
            raise CytolabError(f"{key} in {path} could be {used[key]} or {name}; give its path under the input")
    return {name: rows[key] for key, name in used.items()}
