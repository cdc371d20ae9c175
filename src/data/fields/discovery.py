"""Whether a root holds fields with marks, and where those are. Crops too may come with coordinates or outlines."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import pandas as pd

from ...errors import CytolabError, some_of
from ..data_sets import DataSet
from ..reading.labels import NameIndex, labels_file_in
from ..reading.sources import find_pictures, list_files, only_images, open_root
from .marks import MARK_SUFFIXES, has_coordinates, marks_in_files, marks_in_table
from .scenes import each_slide_once, is_slide, open_scene

_LARGEST_CROP = 400


def find_marks(data: DataSet, root: Path, wanted: bool) -> tuple[pd.DataFrame, dict[str, Path]] | None:
    """The marks, and the fields by name. `wanted` says that the images are fields."""
    if data.labels and not Path(str(data.labels)).expanduser().exists():
        return None
    labels, described = open_root(str(data.labels), "data.labels") if data.labels else labels_file_in(root), None
    if labels and labels.is_file() and labels.suffix.lower() not in MARK_SUFFIXES - {".txt"}:
        table = data.read_described(labels)
        if "image" not in table or ("label" in table and table["image"].is_unique and not wanted):
            return None
        if not has_coordinates(labels):
            described, labels = table, None
    files = list_files(root)
    pictures = only_images(files)
    others = list_files(labels) if labels else {name: path for name, path in files.items() if name not in pictures}
    others = {
        name: path for name, path in others.items() if path.suffix.lower() in MARK_SUFFIXES or has_coordinates(path)
    }
    if not (others and pictures):
        return None
    images = each_slide_once(find_pictures(pictures, root, "data.root").cells)
    maybe_crops = not wanted and len({name.rpartition("/")[0] for name in images}) > 1
    if maybe_crops and not labels and _are_small(list(images.values())):
        return None
    index, size_of = NameIndex(images), cache(lambda name: open_scene(images[name]).box()[2:])
    found = [marks_in_table(path, data.read_described, index) for path in others.values() if has_coordinates(path)]
    tables = [table for table in found if table is not None]
    marks = pd.concat(tables) if tables else marks_in_files(others, index, size_of)
    if marks is None or (maybe_crops and marks["image"].is_unique and not any(map(is_slide, images.values()))):
        return None
    return marks if described is None else _with_groups(marks, described, index), images


def _are_small(paths: list[Path]) -> bool:
    sides = []
    for path in paths[:: len(paths) // 5 + 1]:
        with suppress(CytolabError):  # broken files are reported later, all at once
            sides.append(max(open_scene(path).box()))
    return max(sides, default=0) <= _LARGEST_CROP


def _with_groups(marks: pd.DataFrame, described: pd.DataFrame, index: NameIndex) -> pd.DataFrame:
    described = described.assign(image=index.find_all(described, "image"))
    marks = marks.merge(described.filter(["image", "group"]).drop_duplicates("image"), how="left")
    if "group" in marks and (lacking := marks["image"][marks["group"].isna()]).size:
        raise CytolabError(f"{described.attrs['path']} has no row for {some_of(lacking.unique())}; add them")
    return marks
