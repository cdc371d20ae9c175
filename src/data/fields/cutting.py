"""From fields and slides with marks, to samples: a crop round each mark."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from ...errors import CytolabError, some_of
from ...storage import cache_folder
from ..data_sets import DataSet
from ..reading.checking import pixel_digest
from ..reading.images import InMemory
from ..reading.layouts.folders import Folders
from ..reading.layouts.groups import with_groups, with_inferred_groups
from ..reading.layouts.names import groups_by_pattern
from ..reading.pixel_size import read_pixel_size
from ..samples import Samples
from .discovery import find_marks
from .marks import UNNAMED
from .scenes import Box, Scene, around, is_slide, open_scene, with_depths

MARK_COLUMNS = ["field", "x", "y"]
_CROP_PER_BOX, _CROP_PER_NUCLEUS_RADIUS, _CROP_PER_REACH = 1.2, 6, 5
_CROPS_ACROSS_AN_AREA = 14
_MARKS_MEASURED = 200


def marked_cells(data: DataSet, root: Path, wanted: bool, crop: int | None, sizes: Sequence[Any]) -> Samples | None:
    """None where there are no marks, or where they are those of crops, unless `wanted` says that these are fields.

    `crop` is the side of a crop. `sizes` are the fields' µm per pixel, if given, and the model's, if there is one.
    Beside the usual columns: `field` (its name), `source` (its path), `x` and `y` in its pixels, `side` (of a box),
    `scale` and `pixel_size` (to and of the crops' pixels), `area` (the part of it that counts, as a Box in the
    crops' pixels), `area_digest`, and `reach` (in its pixels, within which a find is this cell).
    """
    found = None if root.is_file() and not data.labels else find_marks(data, root, wanted)
    if found is None:
        return None
    marks, images = found
    images, depth_notes = with_depths(images, data.depth)
    marks = marks.rename(columns={"image": "field"}).drop_duplicates().sort_values(MARK_COLUMNS, ignore_index=True)
    marks = marks.assign(source=marks["field"].map(images), label=marks.get("label", UNNAMED))
    marks, notes = _scaled(marks, *sizes)
    crop = crop or _crop_side(marks)
    marks = marks.assign(reach=np.maximum(crop / marks["scale"] / _CROP_PER_REACH, marks["side"] / 2))
    places = marks["x"].round().astype(int).astype(str) + "," + marks["y"].round().astype(int).astype(str)
    marks = marks.assign(image=marks["field"] + "@" + places, mask=None)
    if (twice := marks["image"].duplicated()).any():
        raise CytolabError(f"{marks['image'][twice].iloc[0]} is marked twice, differently; keep one mark")
    marks = pd.concat([_with_areas(own, scene, crop) for own, scene in by_field(marks, "Reading fields")])
    notes.append(f"Read {len(marks):,} marks on {marks['field'].nunique():,} fields; crops are {crop} pixels across.")
    notes += depth_notes
    if unmarked := sorted(images.keys() - set(marks["field"])):
        notes.append(f"Left out {len(unmarked)} fields with no mark: {some_of(unmarked)}.")
    return with_crops(_grouped(Samples(marks.reset_index(drop=True), notes=notes), data), crop)


def _grouped(marks: Samples, data: DataSet) -> Samples:
    """With the split and the groups that the fields' names and folders give, as those of crops would."""
    table = marks.table.drop_duplicates("field", ignore_index=True).filter(["field", "source", "group", "fold", "part"])
    fields = replace(marks, table=table.rename(columns={"field": "image", "source": "path"}))
    folders = Folders(fields)
    if data.use_folds and not {"fold", "part"} & {*table}:
        fields = folders.with_split(fields)
    if data.group_pattern:
        fields = with_groups(fields, groups_by_pattern(fields, data.group_pattern), "data.group_pattern")
    elif "group" not in table:
        fields = with_inferred_groups(fields, folders, {})
    if "group" not in fields.table:
        fields = fields.having(group=fields.table["image"].str.replace(r"\.[^./]*$", "", regex=True))
        fields = fields.noting("Each field is a group. If a patient or slide has several, name it in a group column.")
    own = fields.table.set_index("image").drop(columns="path").loc[marks.table["field"]].reset_index(drop=True)
    return replace(marks, notes=fields.notes).having(**{str(name): own[name] for name in own})


def with_crops(samples: Samples, crop: int) -> Samples:
    """Adds each row's picture, which lies in a scratch file."""
    table = samples.table
    crops = scratch((len(table), crop, crop, 3))
    for own, scene in by_field(table, "Cutting cells"):
        for row, x, y, scale in own[["x", "y", "scale"]].itertuples():
            crops[row] = scene.read(around(x * scale, y * scale, crop), scale)
    return replace(samples, table=table.assign(path=list(map(InMemory, table["image"], crops, strict=True))))


def by_field(table: pd.DataFrame, title: str) -> Iterator[tuple[pd.DataFrame, Scene]]:
    for _, own in tqdm(table.groupby("field"), title, leave=False, delay=2, disable=None):
        yield own, open_scene(own["source"].iloc[0])


def scratch(shape: tuple[int, ...]) -> np.ndarray:
    """Bytes in a nameless file, of which the system keeps in memory as much as there is room for."""
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        return np.asarray(np.memmap(file, np.uint8, "w+", shape=shape)) if all(shape) else np.empty(shape, np.uint8)


def nucleus_radius(crops: Iterable[np.ndarray]) -> float:
    """Where the middles of these crops, on average, have faded half-way to their surroundings."""
    profiles = []
    for rgb in crops:
        down, across = np.indices(rgb.shape[:2]) - (np.array(rgb.shape[:2])[:, None, None] - 1) / 2
        rings = np.hypot(down, across).astype(int).ravel()
        profile = np.bincount(rings, rgb[..., 1].ravel()) / np.bincount(rings).clip(min=1)
        profiles.append(pd.Series(profile[: min(rgb.shape[:2]) // 2 + 1]))
    mean = pd.concat(profiles, axis=1).ffill().mean(axis=1).to_numpy()
    # The surroundings are judged at three times the radius, which the glass far beyond must not sway.
    radii = np.arange(2, max(3, len(mean)))
    outside = mean[np.minimum(3 * radii, len(mean) - 1)]
    middle = mean[:3].mean()
    faded = (mean[radii.clip(max=len(mean) - 1)] > (middle + outside) / 2) & (outside > (2 * middle + mean.max()) / 3)
    return float(radii[faded.argmax()] if faded.any() else len(mean) / 3)


def _scaled(marks: pd.DataFrame, given: float | None, model: float | None) -> tuple[pd.DataFrame, list[str]]:
    """Files of several magnifications are brought to one. `given` holds for those that state none."""
    stated = {
        path: open_scene(path).pixel_size if is_slide(path) else read_pixel_size(path) for path in {*marks["source"]}
    }
    known = [size for size in stated.values() if size]
    target = model or given or (float(np.median(known)) if known else None)
    own = marks["source"].map(lambda path: stated[path] or given or target or 1)
    scale = (own / (target or 1)).round(3)
    notes = [f"Fields are resampled to {target:g} µm a pixel."] if (scale != 1).any() else []
    if 0 < len(known) < len(stated) and not given:
        notes.append(f"{len(stated) - len(known)} fields state no pixel size, and are taken to have {target:g} µm.")
    return marks.assign(scale=scale, pixel_size=target), notes


def _crop_side(marks: pd.DataFrame) -> int:
    """In steps of √2 from 100, so that it seldom depends on which fields there are."""
    if (marks["side"] > 0).mean() > 0.5:
        side = _CROP_PER_BOX * (marks["side"] * marks["scale"])[marks["side"] > 0].quantile(0.75)
    else:
        some = marks[marks["field"].isin(marks["field"].drop_duplicates().sample(frac=1, random_state=0)[:16])]
        some = some.sample(min(len(some), _MARKS_MEASURED), random_state=0)
        side = _CROP_PER_NUCLEUS_RADIUS * nucleus_radius(
            scene.read(around(x * scale, y * scale, 400), scale)
            for own, scene in by_field(some, "Measuring nuclei")
            for x, y, scale in own[["x", "y", "scale"]].to_numpy()
        )
    return round(100 * 2 ** (round(2 * np.log2(np.clip(side, 35, 560) / 100)) / 2))


def _with_areas(marks: pd.DataFrame, scene: Scene, crop: int) -> pd.DataFrame:
    """Nobody marks a whole slide, so only its squares that hold a mark count."""
    outside = ~(marks["x"].between(0, scene.width) & marks["y"].between(0, scene.height))
    if outside.any() or marks[["x", "y"]].max(axis=None) <= 1:
        raise CytolabError(
            f"the mark {marks['image'][outside.idxmax()]} does not fit {scene.path}, of {scene.width}×{scene.height} "
            "pixels; give x and y in the file's own pixels"
        )
    scale, step = marks["scale"].iloc[0], _CROPS_ACROSS_AN_AREA * crop
    _, _, width, height = scene.box(scale)
    areas: list[Box] = [(0, 0, width, height)] * len(marks)
    if scene.is_slide:
        corners = ((marks[["x", "y"]] * scale).clip(upper=[width - 1, height - 1]) // step * step).astype(int)
        areas = [(x, y, min(x + step, width), min(y + step, height)) for x, y in corners.to_numpy().tolist()]
    digests = {area: pixel_digest(scene.read(area, scale)) for area in set(areas)}
    return marks.assign(area=pd.Series(areas, marks.index), area_digest=[digests[area] for area in areas])
