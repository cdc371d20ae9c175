"""`predict` on fields and slides: a table for each, with its picture, its GeoJSON and the review pages."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from ...data.fields.scenes import is_slide
from ...data.reading.images import UnreadableImage
from ...models.batching import side_by_side
from ...review.fields import Gallery
from ...storage import atomic
from ..familiar import unfamiliar_warning
from ..scale import scales_in_words
from .pictures import annotated_picture, whole_view, write_geojson
from .progress import Search, Searched

REVIEW = "review.html"
_LONGEST_FIELD, _LONGEST_SLIDE = 4096, 2048


def files_of(names: list[str], folder: Path) -> list[Path]:
    """All that a job on scenes of these names may write."""
    return [folder / REVIEW, *(folder / f"{name}{end}" for name in names for end in (".jpg", ".geojson", f".{REVIEW}"))]


class FieldJob:
    """The fields share `review.html`. Each slide has its own, which also takes that name if there is no other scene."""

    def __init__(self, search: Search, scenes: dict[str, Path], folder: Path) -> None:
        self.search, self.scenes, self.folder, self.classes = search, scenes, folder, search.screener.classes
        self.broken: dict[str, str] = {}
        self.written: set[Path] = set()
        self.notes = [f"Cells are found by {search.screener.locator.name}."]

    def tables(self) -> Iterator[pd.DataFrame]:
        """One for each scene that can be read, with a row for each cell."""
        slides = [name for name, path in self.scenes.items() if is_slide(path)]
        fields = [name for name in self.scenes if name not in slides]
        scales: list[tuple[float, str]] = []
        gallery = self._gallery()
        searched = side_by_side(self._searched, fields)
        for own, view in tqdm(searched, "Fields", len(fields), leave=False, delay=2, disable=None):
            yield from self._table(own, view, gallery, scales)
        if len(fields) > len(self.broken):
            self._review(gallery, REVIEW, f"{len(fields):,} fields" if fields[1:] else fields[0])
        for name in slides:
            (own, view), gallery = self._searched(name), self._gallery()
            yield from self._table(own, view, gallery, scales)
            if own.scene:
                self.notes += own.scene.notes
                self._review(gallery, REVIEW if len(self.scenes) == 1 else f"{name}.{REVIEW}", name)
        self.notes += scales_in_words(scales, "slides" if not fields else "fields")

    def _gallery(self) -> Gallery:
        crops = self.search.screener.locator.crops
        return Gallery(self.classes, max(crops["width"], crops["height"]))

    def _searched(self, name: str) -> tuple[Searched, np.ndarray]:
        own = self.search(name, self.scenes[name])
        if own.scene is None:
            return own, np.empty(0)
        own.cells.insert(0, "image", name)
        own.cells.insert(1, "cell", np.arange(len(own.cells)) + 1)
        try:
            view, scale = whole_view(own.scene, _LONGEST_SLIDE if own.scene.is_slide else _LONGEST_FIELD)
        except UnreadableImage as error:
            return Searched(name, problem=str(error)), np.empty(0)
        with atomic(picture := self.folder / f"{name}.jpg") as draft:
            annotated_picture(view, scale, own.cells, self.classes).save(draft, quality=92)
        write_geojson(shapes := self.folder / f"{name}.geojson", own.cells, self.classes)
        self.written |= {picture, shapes}
        return own, view

    def _table(self, own: Searched, view: np.ndarray, gallery: Gallery, scales: list) -> Iterator[pd.DataFrame]:
        if own.scene is None:
            self.broken[own.name] = own.problem
            return
        scales.append(own.scale)
        gallery.add(own.name, own.scene, view, own.cells, own.scale[0])
        yield own.cells.drop(columns="outline").assign(scale=own.scale[0])

    def _review(self, gallery: Gallery, name: str, title: str) -> None:
        warning = unfamiliar_warning(gallery.unfamiliar, gallery.cells)
        gallery.write(self.folder / name, title, [warning] if warning else [])
        self.written.add(self.folder / name)
