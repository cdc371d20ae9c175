"""`review.html`: a gallery in which the reader corrects labels, and downloads them. It needs nothing beside it."""

import base64
import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import cycle
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from ..data.reading.tables import table_text
from ..storage import write_text

LEAVE_OUT = "leave out"
"""As a label or a suggestion: the row is not in the download."""
_COLOURS = ((213, 94, 0), (0, 114, 178), (0, 158, 115), (204, 121, 167), (230, 159, 0), (86, 180, 233), (90, 90, 90))
_CARD_WIDTH, _OVERVIEW_WIDTH, _SMALL_OVERVIEW_WIDTH = 384, 2048, 640


@dataclass(frozen=True)
class Overview:
    """A slide or a field. `places` has `x` and `y` as shares of the picture, `category`, and `card` (or -1)."""

    name: str
    picture: np.ndarray
    places: pd.DataFrame


def write_review(
    path: Path,
    title: str,
    cards: pd.DataFrame,
    labels: pd.DataFrame,
    choices: Sequence[str],
    *,
    colours: Mapping[str, tuple[int, int, int]] | None = None,
    overviews: Sequence[Overview] = (),
    notes: Sequence[str] = (),
) -> None:
    """`labels` is what the reader downloads, with the corrections in its `label` column.

    `cards` has `picture`, `row` (its place in `labels`), `category`, `caption` and, optionally, `suggestion`.
    The filters come in the order of `colours`, and then of the cards.
    """
    cards = cards.reindex(columns=["picture", "row", "category", "caption", "suggestion"])
    used = dict.fromkeys(
        str(name) for table in (cards, *(own.places for own in overviews)) for name in table["category"]
    )
    palette = dict(colours or {})
    palette |= zip([name for name in used if name not in palette], cycle(_COLOURS))
    given = labels["label"].fillna(LEAVE_OUT).astype(str).to_numpy()
    suggestions = cards["suggestion"].astype(object).fillna("").map(str).tolist()
    options = list(dict.fromkeys([*map(str, choices), LEAVE_OUT, *given, *filter(None, suggestions)]))
    header, *rows = _cells(labels)
    width = _OVERVIEW_WIDTH if len(overviews) == 1 else _SMALL_OVERVIEW_WIDTH
    content = {
        "header": header,
        "rows": rows,
        "column": list(labels).index("label"),
        "options": options,
        "written": [cell for (cell,) in _cells(pd.DataFrame({"label": options}))[1:]],
        "leaveOut": options.index(LEAVE_OUT),
        "given": pd.Index(options).get_indexer(given).tolist(),
        "categories": [[name, "rgb({}, {}, {})".format(*colour)] for name, colour in palette.items() if name in used],
        "cards": [
            [_url(picture, _CARD_WIDTH), int(row), str(category), str(caption), options.index(hint) if hint else -1]
            for (picture, row, category, caption, _), hint in zip(cards.to_numpy(), suggestions, strict=True)
        ],
        "overviews": [
            [
                own.name,
                _url(own.picture, width),
                [
                    [round(float(x), 5), round(float(y), 5), str(category), int(card)]
                    for x, y, category, card in own.places[["x", "y", "category", "card"]].to_numpy()
                ],
            ]
            for own in overviews
        ],
    }
    template = jinja2.Template((files(__package__) / "page.html").read_text(encoding="utf-8"), autoescape=True)
    write_text(path, template.render(title=title, notes=notes, content=content))


def _cells(table: pd.DataFrame) -> list[list[str]]:
    """As the one writer spells them."""
    return list(csv.reader(io.StringIO(table_text(table).removeprefix("\ufeff"), newline="")))


def _url(rgb: np.ndarray, longest: int) -> str:
    picture, buffer = Image.fromarray(rgb), io.BytesIO()
    picture.thumbnail((longest, longest))
    picture.save(buffer, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
