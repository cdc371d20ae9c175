"""Points and boxes, from a labels file, QuPath's GeoJSON, or COCO, VOC or YOLO files."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import yaml

from ...errors import CytolabError, some_of
from ..reading.labels import NameIndex, check_descriptions
from ..reading.layouts.columns import COLUMN_NAMES
from ..reading.tables import TABLE_SUFFIXES, numbers, read_table

UNNAMED = "cell"
MARK_SUFFIXES = {".geojson", ".json", ".xml", ".txt"}
_POINTS = [("x", "y"), ("nucleus_x", "nucleus_y"), ("center_x", "center_y"), ("x_center", "y_center"), ("cx", "cy")]
_POINTS += [("centre_x", "centre_y"), ("centroid_x", "centroid_y"), ("centroid x px", "centroid y px")]
_CORNERS = [("x_min", "y_min", "x_max", "y_max"), ("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2")]
_CORNERS += [("left", "top", "right", "bottom")]
_COORDINATES = [name for names in (*_CORNERS, *_POINTS) for name in names]
_YOLO_LINE = re.compile(r"\d+(\s+[-+\d.eE]+){4,}")

type Mark = tuple[Any, ...]
"""The image as the file names it, the class, and left, top, right and bottom."""
type SizeOf = Callable[[str], tuple[int, int]]


def marks_in_table(path: Path, describe: Callable[..., pd.DataFrame], images: NameIndex) -> pd.DataFrame | None:
    """None if it has no coordinates. `describe` reads it, with the user's names for its columns."""
    table = describe(path, _COORDINATES)
    corners, point = (next((own for own in kind if {*own} <= {*table}), None) for kind in (_CORNERS, _POINTS))
    if "image" not in table or not (corners or point):
        return None
    boxes = numbers(table, corners or [*(point or ())] * 2)
    table = check_descriptions(table[[name for name in COLUMN_NAMES if name in table and name != "mask"]])
    return _placed(table.assign(image=images.find_all(table, "image")), boxes)


def marks_in_files(files: dict[str, Path], images: NameIndex, size_of: SizeOf) -> pd.DataFrame | None:
    """From those of `files` that hold marks. Data sets often come in several forms at once, and one is enough."""
    readers: dict[tuple[str, ...], Callable[[str, Path], Iterator[Mark]]] = {
        (".geojson", ".json"): _json,
        (".xml",): _voc,
        (".txt",): lambda name, path: _yolo(name, path, images, size_of),
    }
    for suffixes, reader in readers.items():
        rows = []
        for name, path in files.items():
            if path.suffix.lower() in suffixes:
                try:
                    marks = list(reader(name, path))
                except CytolabError:
                    raise
                except (ValueError, KeyError, TypeError, IndexError, ElementTree.ParseError) as error:
                    raise CytolabError(f"the marks in {path} cannot be read ({error!r}); export them again") from None
                named = {image: _image_for(image, name, path, images) for image in {mark[0] for mark in marks}}
                rows += [(named[image], *rest) for image, *rest in marks]
        if rows:
            table = pd.DataFrame([row[:2] for row in rows], columns=["image", "label"])
            return _placed(table, np.array([row[2:] for row in rows], float))
    return None


def has_coordinates(path: Path) -> bool:
    if path.suffix.lower() not in TABLE_SUFFIXES - {".txt"}:
        return False
    try:
        columns = {*read_table(path, expected=_COORDINATES)}
    except CytolabError:  # not ours to judge: it may be no labels file at all
        return False
    return any({*names} <= columns for names in (*_CORNERS, *_POINTS))


def _placed(table: pd.DataFrame, boxes: np.ndarray) -> pd.DataFrame:
    """With the centre, and `side`: the longer side of a box, and 0 for a point."""
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).T.astype(float)
    return table.assign(x=x, y=y, side=np.abs(boxes[:, 2:] - boxes[:, :2]).max(axis=1).astype(float))


def _image_for(written: str, name: str, path: Path, images: NameIndex) -> str:
    if len(found := _images_for(written, name, images)) != 1:
        problem = f"could be {some_of(found, 3)}" if found else "is not in the data"
        raise CytolabError(f"{path} marks {written or 'an image of its own name'}, which {problem}; correct the name")
    return found[0]


def _images_for(written: str, name: str, images: NameIndex) -> list[str]:
    """By the name within the file, or else by the file's own. Of namesakes, those nearest to it in the folders."""
    stem = Path(name).stem
    options = (written, written.replace("\\", "/").rpartition("/")[2], stem, stem.removesuffix(".ome"))
    found = next((own for option in options if option and (own := images.matches(option))), [])
    shared = [len({*own.split("/")[:-1]} & {*name.split("/")[:-1]}) for own in found]
    return [own for own, count in zip(found, shared, strict=True) if count == max(shared)]


def _json(name: str, path: Path) -> Iterator[Mark]:
    text = path.read_bytes()
    if path.suffix.lower() == ".json" and b'"bbox"' not in text and b'"geometry"' not in text:
        return
    content = json.loads(text)
    if isinstance(content, dict) and {"images", "annotations"} <= content.keys():
        images = {image["id"]: image["file_name"] for image in content["images"]}
        classes = {own["id"]: own["name"] for own in content.get("categories", ())}
        for mark in content["annotations"]:
            if not mark.get("iscrowd"):
                left, top, width, height = mark["bbox"]
                label = classes.get(mark.get("category_id"), UNNAMED)
                yield images[mark["image_id"]], label, left, top, left + width, top + height
        return
    features = content.get("features", [content]) if isinstance(content, dict) else content
    marks = [
        mark
        for feature in (features if isinstance(features, list) else ())
        if isinstance(feature, dict) and feature.get("geometry")
        for mark in _feature(feature)
    ]
    # Beside classified objects, the others are regions that were drawn to work in.
    yield from [mark for mark in marks if mark[1] != UNNAMED] or marks


def _feature(feature: dict[str, Any]) -> Iterator[Mark]:
    geometry, kind = feature["geometry"], (feature.get("properties") or {}).get("classification") or {}
    label = kind if isinstance(kind, str) else kind.get("name") or ": ".join(kind.get("names", ())) or UNNAMED
    several = geometry["type"].startswith("Multi")
    for shape in geometry["coordinates"] if several else [geometry["coordinates"]]:
        points = np.atleast_2d(np.array(shape[0] if "Polygon" in geometry["type"] else shape, float))[:, :2]
        if not label.endswith("*"):  # QuPath's sign for a class to ignore
            yield "", label, *points.min(axis=0), *points.max(axis=0)


def _voc(name: str, path: Path) -> Iterator[Mark]:
    text = path.read_bytes()
    for mark in ElementTree.fromstring(text).iterfind("object") if b"<object>" in text else ():
        left, top, right, bottom = (float(mark.findtext(f"bndbox/{side}", "")) for side in _CORNERS[1])
        # Tools leave `filename` stale when images are renamed, so the file's own name counts.
        yield "", mark.findtext("name", UNNAMED).strip(), left, top, right, bottom


def _yolo(name: str, path: Path, images: NameIndex, size_of: SizeOf) -> Iterator[Mark]:
    if not _images_for("", name, images):
        return
    lines = [line.strip() for line in path.read_text(encoding="utf-8-sig", errors="replace").strip().splitlines()]
    if not any(map(_YOLO_LINE.fullmatch, lines)):
        return
    size, classes = np.array(size_of(_image_for("", name, path, images))), _yolo_classes(path)
    for number, *rest in (line.split() for line in lines if line):
        values = np.array(rest, float)
        if len(values) < 6:  # a fifth is a confidence
            low, high = values[:2] - values[2:4] / 2, values[:2] + values[2:4] / 2
        else:
            low, high = values.reshape(-1, 2).min(axis=0), values.reshape(-1, 2).max(axis=0)
        yield "", str(classes.get(int(number), number)), *low * size, *high * size


def _yolo_classes(path: Path) -> dict[int, Any]:
    """From the nearest list of names above the file."""
    for folder in path.parents[:3]:
        for own in (folder / name for name in ("classes.txt", "obj.names", "_darknet.labels")):
            if own.is_file():
                return dict(enumerate(map(str.strip, own.read_text(encoding="utf-8-sig").strip().splitlines())))
        for own in sorted(folder.glob("data*.y*ml")):
            names = yaml.safe_load(own.read_bytes()).get("names", [])
            return names if isinstance(names, dict) else dict(enumerate(names))
    return {}
