"""The review page of a slide or of a folder of fields: its most suspicious cells, in their surroundings."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from ..data.classes import Classes
from ..data.fields.scenes import Scene, around, resized
from ..inference.fields.pictures import class_colours, in_order_of_concern
from .page import Overview, write_review

_MOST_CARDS, _MOST_OVERVIEWS, _MOST_PLACES = 240, 24, 2000
_SURROUNDINGS, _CARD_SIDE = 2, 224


class Gallery:
    """Takes scenes one by one, and keeps no more than the page will show."""

    def __init__(self, classes: Classes, crop: float) -> None:
        self.classes, self.crop = classes, crop
        self.cards: pd.DataFrame | None = None
        self.views: dict[str, tuple[float, np.ndarray, pd.DataFrame]] = {}
        self.cells = self.flagged = self.unfamiliar = 0

    def add(self, name: str, scene: Scene, view: np.ndarray, cells: pd.DataFrame, scale: float) -> None:
        cells = in_order_of_concern(cells.drop(columns="outline"), self.classes)
        self.cells, self.flagged = self.cells + len(cells), self.flagged + int(np.sum(cells.get("flagged", 0)))
        self.unfamiliar += int(np.sum(cells.get("unfamiliar", 0)))
        if not len(cells):
            return
        known, own = [] if self.cards is None else [self.cards], self._chosen(cells).reset_index(drop=True)
        twins = KDTree(own[["x", "y"]]).query_pairs(self.crop / scale / 4, output_type="ndarray")  # of a large nucleus
        cards = self._chosen(pd.concat([*known, own.drop(index=twins[:, 1]).assign(picture=None)], ignore_index=True))
        cards["picture"] = [
            self._picture(scene, x, y, scale) if picture is None else picture
            for picture, x, y in zip(cards["picture"], cards["x"], cards["y"], strict=True)
        ]
        self.cards = cards
        places = (cells[cells["flagged"].astype(bool)] if "flagged" in cells else cells).head(_MOST_PLACES)
        shrink = 1 if scene.is_slide else min(1, 640 / max(view.shape))
        view = resized(view, max(1, round(view.shape[1] * shrink)), max(1, round(view.shape[0] * shrink)))
        places = places.assign(x=places["x"] / scene.width, y=places["y"] / scene.height, category=places["predicted"])
        self.views[name] = cells["concern"].head(5).sum(), view, places
        self.views = dict(sorted(self.views.items(), key=lambda item: -item[1][0])[:_MOST_OVERVIEWS])

    def write(self, path: Path, title: str, notes: list[str]) -> None:
        columns = ["image", "cell", "x", "y", "predicted", "concern", "picture"]
        cards = pd.DataFrame(columns=columns) if self.cards is None else self.cards.reset_index(drop=True)
        what = "suspicion" if self.classes.screens else "doubt"
        captions = [
            f"{image}, cell {cell}: {what} {value:.0%}"
            for image, cell, value in cards[["image", "cell", "concern"]].to_numpy()
        ]
        card_of = {key: place for place, key in enumerate(zip(cards["image"], cards["cell"], strict=True))}
        overviews = [
            Overview(name, view, places.assign(card=[card_of.get((name, cell), -1) for cell in places["cell"]]))
            for name, (_, view, places) in self.views.items()
        ]
        counts = f"{self.cells:,} cells were found" + f", and {self.flagged:,} flagged" * ("flagged" in cards)
        notes = [
            *notes,
            f"{counts}. The {len(cards)} of highest {what} in their classes are shown; the download holds these.",
        ]
        colours = class_colours(self.classes)
        write_review(
            path,
            title,
            cards.assign(row=cards.index, category=cards["predicted"], caption=captions),
            cards[["image", "x", "y"]].assign(label=cards["predicted"]),
            list(colours),
            colours=colours,
            overviews=overviews,
            notes=notes,
        )

    def _chosen(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The classes take turns, so that a few grave cells are not crowded out by many mild ones."""
        cells = cells.sort_values("concern", ascending=False, kind="stable")
        turns = cells.groupby("predicted").cumcount() * np.where(cells["predicted"].isin(self.classes.normal), 3, 1)
        return cells[turns.rank(method="first") <= _MOST_CARDS].copy()

    def _picture(self, scene: Scene, x: float, y: float, scale: float) -> np.ndarray:
        scale *= _CARD_SIDE / (_SURROUNDINGS * self.crop)
        rgb, middle = scene.read(around(x * scale, y * scale, _CARD_SIDE), scale).copy(), _CARD_SIDE // 2
        for step in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]):  # ticks that point at the cell, and hide none of it
            cv2.line(rgb, (middle + step * (middle - 22)).tolist(), (middle + step * middle).tolist(), (20, 20, 20), 2)
        return rgb
