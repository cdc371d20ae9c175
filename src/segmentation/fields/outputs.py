"""A field's labelled cells, as a picture and as GeoJSON for QuPath."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .finding import FoundCell

_NO_CLASS = (110, 110, 110)
_GOLDEN_TURN = 0.382  # of the hue circle, which keeps any number of classes apart


def class_colours(classes: Sequence[str]) -> dict[str, tuple[int, ...]]:
    hues = ((1 / 3 + place * _GOLDEN_TURN) % 1 for place in range(len(classes)))
    colours = (tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 1, 0.7)) for hue in hues)
    return dict(zip(classes, colours, strict=True))


def annotated_picture(
    rgb: np.ndarray, cells: Sequence[FoundCell], labels: Sequence[str], classes: Sequence[str]
) -> np.ndarray:
    """A copy of the field with each cell's outline, number from 1 and label. A label that is no class is grey."""
    picture, colours = Image.fromarray(rgb), class_colours(classes)
    draw = ImageDraw.Draw(picture)
    typical = float(np.median([cell.box[2] - cell.box[0] for cell in cells])) if cells else 0
    size = max(10, round(typical / 8))
    font = ImageFont.load_default(size)
    for cell, label in zip(cells, labels, strict=True):
        draw.line(np.ravel(_ring(cell)).tolist(), colours.get(label, _NO_CLASS), max(1, size // 7), joint="curve")
    for number, (cell, label) in enumerate(zip(cells, labels, strict=True), 1):
        text = f"{number} {label}"
        width = draw.textlength(text, font)
        place = max(min(cell.x - width / 2, picture.width - width), 0), max(cell.box[1] - size, 0)
        draw.rectangle(draw.textbbox(place, text, font, stroke_width=2), colours.get(label, _NO_CLASS))
        draw.text(place, text, "white", font)
    return np.asarray(picture)


def geojson(
    cells: Sequence[FoundCell],
    labels: Sequence[str],
    classes: Sequence[str],
    measurements: Sequence[Mapping[str, float]] | None = None,
) -> dict[str, Any]:
    """For `json.dumps`. `measurements` are each cell's numbers, such as its probabilities; NaN is left out."""
    colours = class_colours(classes)
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [_ring(cell)]},
            "properties": {
                "objectType": "annotation",
                "name": str(number),
                "classification": {"name": label, "color": list(colours.get(label, _NO_CLASS))},
                "measurements": {name: float(value) for name, value in values.items() if math.isfinite(value)},
            },
        }
        for number, (cell, label, values) in enumerate(
            zip(cells, labels, measurements or [{}] * len(cells), strict=True), 1
        )
    ]
    return {"type": "FeatureCollection", "features": features}


def _ring(cell: FoundCell) -> list[list[float]]:
    corners = cell.outline.round(1).tolist()
    return [*corners, corners[0]]
