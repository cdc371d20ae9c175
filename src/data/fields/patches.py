"""What a finder learns from: small squares of marked fields, with the heat maps that it should give."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .cutting import by_field, scratch
from .scenes import resized

SIDE = 96
_SPREAD = 4  # of a mark's heat, in pixels; marks are a few pixels off centre


class Patches:
    """Indexed like an N×96×96×6 array: the colours, any mark's heat, the abnormal marks', and whether those are all.

    A third show a normal mark, a third an abnormal one, and a third any place at all.
    """

    def __init__(self, marks: pd.DataFrame, abnormal: np.ndarray, shrink: int, count: int, seed: int) -> None:
        self.maps: list[np.ndarray] = []
        places = []
        for field, scene in by_field(marks.assign(abnormal=abnormal), "Preparing the finder"):
            for (left, top, right, bottom), own in field.groupby("area"):
                scale = own["scale"].iloc[0]
                width, height = (max(1, round(side / shrink)) for side in (right - left, bottom - top))
                layers = scratch((max(height, SIDE), max(width, SIDE), 6))
                layers[..., :3] = scene.glass
                layers[:height, :width, :3] = resized(scene.read((left, top, right, bottom), scale), width, height)
                # Beside an abnormal cell, an unmarked one may well be abnormal too.
                layers[..., 5] = 0 if field["abnormal"].any() else 255
                points = (own[["x", "y"]].to_numpy() * scale - (left, top)) / shrink
                for (x, y), is_abnormal in zip(points, own["abnormal"], strict=True):
                    _add_heat(layers[..., 3 : 4 + is_abnormal], x, y)
                    places.append((len(self.maps), x, y, is_abnormal))
                self.maps.append(layers)
        self.corners = self._draw(np.array(places), count, np.random.default_rng(seed))

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, rows: Iterable[int]) -> np.ndarray:
        return np.stack([self.maps[at][y : y + SIDE, x : x + SIDE] for at, x, y in self.corners[list(rows)]])

    def _draw(self, places: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        abnormal = places[:, 3].astype(int)
        chance = 1 / np.bincount(abnormal)[abnormal]
        chosen = places[random.choice(len(places), count, p=chance / chance.sum())]
        anywhere = random.random(count) < 1 / 3
        maps = np.where(anywhere, random.integers(len(self.maps), size=count), chosen[:, 0]).astype(int)
        sizes = np.array([layers.shape[1::-1] for layers in self.maps])[maps]
        near = chosen[:, 1:3] + random.uniform(-0.4, 0.4, (count, 2)) * SIDE
        centres = np.where(anywhere[:, None], random.random((count, 2)) * sizes, near)
        return np.column_stack([maps, (centres - SIDE / 2).clip(0, sizes - SIDE).astype(int)])


def _add_heat(maps: np.ndarray, x: float, y: float) -> None:
    left, top = (max(0, int(centre) - 4 * _SPREAD) for centre in (x, y))
    window = maps[top : top + 8 * _SPREAD, left : left + 8 * _SPREAD]
    down, across = np.indices(window.shape[:2]) + 0.5
    heat = 255 * np.exp(-((across + left - x) ** 2 + (down + top - y) ** 2) / (2 * _SPREAD**2))
    np.maximum(window, heat.astype(np.uint8)[..., None], out=window)
