"""Labelled cells as a picture, and as GeoJSON for QuPath."""

import colorsys
import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from ...data.classes import NO_CELL, Classes
from ...data.fields.scenes import Scene
from ...storage import atomic

type Colours = Mapping[str, tuple[int, int, int]]
_NO_CLASS, _NORMAL = (110, 110, 110), (0, 130, 110)
_MILDEST_TO_GRAVEST = np.array([(255, 190, 0), (250, 110, 0), (225, 20, 30), (150, 0, 130)])
_GOLDEN_TURN = 0.382  # of the hue circle, which keeps any number of classes apart
_MOST_DRAWN, _MOST_NUMBERED = 3000, 40


def class_colours(classes: Classes) -> Colours:
    """Where some are normal: those green, and the others from yellow over red to purple as they get graver."""
    names = [name for name in classes if name != NO_CELL]
    if not classes.screens:
        hues = ((1 / 3 + place * _GOLDEN_TURN) % 1 for place in range(len(names)))
        colours = np.array([colorsys.hsv_to_rgb(hue, 1, 0.7) for hue in hues]) * 255
        return dict(zip(names, map(tuple, colours.round().astype(int).tolist()), strict=True))
    abnormal = [name for name in names if name not in classes.normal]
    places = np.linspace(0, max(2, min(3, len(abnormal) - 1)), len(abnormal)) if len(abnormal) > 1 else [2]
    ramp = np.column_stack([np.interp(places, range(4), channel) for channel in _MILDEST_TO_GRAVEST.T])
    graded = dict(zip(abnormal, map(tuple, ramp.round().astype(int).tolist()), strict=True))
    return {name: graded.get(name, _NORMAL) for name in names}


def whole_view(scene: Scene, longest: int) -> tuple[np.ndarray, float]:
    """And its scale. In squares, since a slide may have no coarse level."""
    scale = min(1.0, longest / max(scene.width, scene.height))
    if not scene.is_slide:
        return scene.read(scene.box(scale), scale), scale
    _, _, width, height = scene.box(scale)
    rgb, step = np.empty((height, width, 3), np.uint8), max(16, round(2048 * scale * scene.coarsest(scale)))
    for y in range(0, height, step):
        for x in range(0, width, step):
            rgb[y : y + step, x : x + step] = scene.read((x, y, min(x + step, width), min(y + step, height)), scale)
    return rgb, scale


def annotated_picture(rgb: np.ndarray, scale: float, cells: pd.DataFrame, classes: Classes) -> Image.Image:
    """Flagged cells are bold, and the others thin. Only the first few are numbered, and a key names the colours."""
    picture, colours = Image.fromarray(rgb), class_colours(classes)
    draw, size = ImageDraw.Draw(picture), max(10, round(max(picture.size) / 85))
    font = ImageFont.load_default(size)
    cells = in_order_of_concern(cells, classes).assign(bold=cells.get("flagged", True))
    shown = cells[cells["bold"].astype(bool)] if len(cells) > _MOST_DRAWN else cells
    for place, cell in reversed(list(enumerate(shown.itertuples()))):
        corners, colour = np.array(json.loads(str(cell.outline))) * scale, colours.get(str(cell.predicted), _NO_CLASS)
        (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0)
        if right - left < 6:
            draw.circle(((left + right) / 2, (top + bottom) / 2), 2.5, colour)
        else:
            draw.polygon(corners.ravel().tolist(), outline=colour, width=max(2, size // 5) if cell.bold else 1)
        if cell.bold and place < _MOST_NUMBERED:
            draw.text(
                (left, max(top, size + 2) - 2), str(cell.cell), colour, font, "lb", stroke_width=2, stroke_fill="white"
            )
    counts = cells["predicted"].value_counts()
    for row, name in enumerate(name for name in colours if name in counts):
        text, corner = f"{name}: {counts[name]:,}", (size / 2, size / 2 + 1.4 * size * row)
        draw.rectangle(draw.textbbox(corner, text, font, stroke_width=3), colours[name])
        draw.text(corner, text, "black" if sum(colours[name]) > 400 else "white", font)
    return picture


def in_order_of_concern(cells: pd.DataFrame, classes: Classes) -> pd.DataFrame:
    """With `concern`: the suspicion or, where no class is normal, the doubt about the call."""
    probabilities = cells[classes.probability_columns].to_numpy(float)
    concern = classes.suspicion(probabilities) if classes.screens else 1 - np.nan_to_num(probabilities).max(axis=1)
    return cells.assign(concern=concern).sort_values("concern", ascending=False, kind="stable")


def write_geojson(path: Path, cells: pd.DataFrame, classes: Classes) -> None:
    """A feature at a time, as a slide has hundreds of thousands. Those are detections, which QuPath draws faster."""
    colours, kind = class_colours(classes), "annotation" if len(cells) < 5000 else "detection"
    measured = [*classes.probability_columns, *cells.filter(["flagged", "strangeness"])]
    with atomic(path) as draft, draft.open("w", encoding="utf-8") as stream:
        stream.write('{"type": "FeatureCollection", "features": [')
        rows = cells[["cell", "predicted", "outline", *measured]].itertuples(index=False, name=None)
        for place, (number, label, outline, *values) in enumerate(rows):
            corners = json.loads(outline)
            feature = {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [[*corners, corners[0]]]},
                "properties": {
                    "objectType": kind,
                    "name": str(number),
                    "classification": {"name": label, "color": list(colours.get(label, _NO_CLASS))},
                    "measurements": {
                        name: float(value) for name, value in zip(measured, values, strict=True) if math.isfinite(value)
                    },
                },
            }
            stream.write(",\n" * bool(place) + json.dumps(feature))
        stream.write("]}")
