"""Where the cells of a field or slide are, tile by tile. All lengths are in the training crops' pixels."""

import math
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree

from ...data.fields.scenes import Box, Scene, around, cut, resized
from ...errors import CytolabError
from ...hardware import fastest_type
from ...models import saving
from ...models.finder.network import PAP_FINDER, Finder
from ...outputs import model_files
from ...segmentation.cells.outliner import SMALLEST_SIDE, CellOutliner
from ...segmentation.fields.crops import stain_of

_FINDER_TILE, _FINDER_MARGIN, _FINDER_GRID = 768, 48, 8  # in the finder's pixels
_LARGEST_TILE = 3200


class Locator:
    """The cells of blood or marrow, by their colour. It needs no training."""

    name = "the Giemsa finder"
    tile, margin, grid, spacing = _LARGEST_TILE, 400, 1, 8.0
    digests: frozenset[str] = frozenset()
    """Of the fields that it learnt from."""

    def __init__(self, crops: Mapping[str, Any]) -> None:
        self.crops = crops

    def tiles(self, area: Box) -> list[Box]:
        left, top, right, bottom = area
        corners = product(range(top, bottom, self.tile), range(left, right, self.tile))
        return [(x, y, min(x + self.tile, right), min(y + self.tile, bottom)) for y, x in corners]

    def cells(self, scene: Scene, tile: Box, scale: float) -> tuple[pd.DataFrame, list[np.ndarray]]:
        """Each cell's `x`, `y` and `outline`, with what else the finder says of it, and its crop.

        Two tiles may put a cell on each other's side of their border, so both reach a little over it.
        """
        left, top = max(0, tile[0] - self.margin), max(0, tile[1] - self.margin)
        ends = np.minimum(np.add(tile[2:], self.margin), scene.box(scale)[2:]) - (left, top)
        right, bottom = ((left, top) + -(-ends // self.grid) * self.grid).tolist()
        if ends.min() < SMALLEST_SIDE or (scene.is_slide and scene.is_blank(tile, scale, self.crops["width"] / 12)):
            return pd.DataFrame({"x": [], "y": [], "outline": []}), []
        rgb = scene.read((left, top, right, bottom), scale)
        finds = self._find(rgb, scene.glass)
        beyond = np.maximum(
            np.subtract(tile[:2], (left, top)) - finds[["x", "y"]],
            finds[["x", "y"]] - np.subtract(tile[2:], (left, top)),
        )
        finds = finds[(beyond < self.spacing / 2).all(axis=1) & (finds[["x", "y"]] < ends).all(axis=1)]
        crops = [cut(rgb, self._crop_box(*find), scene.glass) for find in finds[["x", "y", "outline"]].to_numpy()]
        outlines = pd.Series([np.add(own, (left, top)) for own in finds["outline"]], finds.index, dtype=object)
        return finds.assign(x=finds["x"] + left, y=finds["y"] + top, outline=outlines).reset_index(drop=True), crops

    def joined(self, tables: Iterable[pd.DataFrame], scale: float) -> pd.DataFrame:
        """The cells of a scene's tiles, each once, from top to bottom. Their `x` and `y` are in the file's pixels."""
        numbered = [table.assign(tile=number) for number, table in enumerate(tables)]
        # An empty table does not know its columns' types.
        cells = pd.concat([table for table in numbered if len(table)] or numbered[:1], ignore_index=True)
        pairs = KDTree(cells[["x", "y"]].to_numpy(float)).query_pairs(self.spacing / scale, output_type="ndarray")
        tiles = cells.pop("tile").to_numpy()
        twice = pairs[tiles[pairs[:, 0]] != tiles[pairs[:, 1]], 1]
        return cells.drop(index=twice).sort_values(["y", "x"], ignore_index=True)

    def _find(self, rgb: np.ndarray, glass: tuple[int, ...]) -> pd.DataFrame:
        from ...segmentation.fields.blood import blood_cells  # slow to import

        cells = [(*nucleus.circle[0] + 0.5, _hull(outline)) for nucleus, outline in blood_cells(rgb, glass)]
        return pd.DataFrame(cells, columns=["x", "y", "outline"]).astype({"x": float, "y": float})

    def _crop_box(self, x: float, y: float, outline: np.ndarray) -> Box:
        low, high = outline.min(axis=0), outline.max(axis=0)
        size = high - low + 1 if self.crops["fitted"] else (self.crops["width"], self.crops["height"])
        return around(*(low + high) / 2, *size)


class LearntLocator(Locator):
    """By a finder's heat maps. One of the finder's own training pixels spans `stretch` of the crops'."""

    def __init__(
        self, crops: Mapping[str, Any], finder: Finder, device: torch.device, name: str, stretch: float = 1.0
    ) -> None:
        super().__init__(crops)
        self.finder, self.device, self.name, self.least = finder.eval().to(device), device, name, finder.least
        self.shrink, self.radius = finder.shrink * stretch, finder.fields["cell_radius"] * stretch
        self.grid = max(1, round(_FINDER_GRID * self.shrink))
        self.tile = min(_FINDER_TILE // _FINDER_GRID, _LARGEST_TILE // self.grid) * self.grid
        widest = max(crops["width"], crops["height"]) * (1.5 if crops["fitted"] else 0.6)
        self.margin = max(_FINDER_MARGIN // _FINDER_GRID, math.ceil(widest / self.grid)) * self.grid
        self.spacing, self.digests = finder.spacing * self.shrink, frozenset(finder.fields["digests"])

    def _find(self, rgb: np.ndarray, glass: tuple[int, ...]) -> pd.DataFrame:
        small = resized(rgb, *(side // self.grid * _FINDER_GRID for side in rgb.shape[1::-1]))
        precision = fastest_type(self.device)
        with torch.autocast(self.device.type, precision, enabled=precision != torch.float32):
            finds = self.finder.find(small, self.least)
        finds[["x", "y"]] *= self.grid / _FINDER_GRID
        outlines = [self._outline(rgb, glass, x, y) for x, y in finds[["x", "y"]].to_numpy()]
        return finds.assign(outline=pd.Series(outlines, dtype=object))

    def _outline(self, rgb: np.ndarray, glass: tuple[int, ...], x: float, y: float) -> np.ndarray:
        """A square, unless the crops must fit the cells."""
        if not self.crops["fitted"]:
            return (x, y) + self.radius * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
        window = around(x, y, 3 * max(self.crops["width"], self.crops["height"]))
        (cell,) = CellOutliner(stain_of(dict(self.crops)))([cut(rgb, window, glass)])
        if np.count_nonzero(cell.labels) < SMALLEST_SIDE**2:
            return (x, y) + np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * self.crops["width"] / 2
        return _hull(np.argwhere(cell.labels)[:, ::-1]) + window[:2]


def locator_for(crops: Mapping[str, Any], own: Finder | None, run: str | None, device: torch.device) -> Locator:
    """The finder of `run` if that is given; or else the model's `own`; or else the one for its stain."""
    if run:
        finder = finder_of(run)
        sizes = finder.fields["pixel_size"], crops.get("pixel_size")
        return LearntLocator(crops, finder, device, f"the finder of {run}", sizes[0] / sizes[1] if all(sizes) else 1)
    if own:
        return LearntLocator(crops, own, device, "the run's own finder")
    if stain_of(dict(crops)) == "giemsa":
        return Locator(crops)
    finder = saving.load(PAP_FINDER)
    # It bears a third more or less, so whole doublings are near enough.
    doublings = round(math.log2(crops.get("nucleus_radius", 16) / finder.fields["nucleus_radius"]))
    name = "the Pap finder that ships with cytolab" + f", for nuclei {2.0**doublings:g}× as large" * bool(doublings)
    return LearntLocator(crops, finder, device, name, 2.0**doublings)


def finder_of(run: str) -> Finder:
    """For a `fold=all` run, the first fold's."""
    model = saving.load(model_files(Path(run).expanduser(), "finder")[0])
    finder = model if isinstance(model, Finder) else (getattr(model, "screening", None) or {}).get("finder")
    if finder is None:
        raise CytolabError(f"{run} has no finder; set finder to a run that was trained on marked fields")
    return finder


def _hull(points: np.ndarray) -> np.ndarray:
    """Unlike a traced border, it never crosses itself."""
    return cv2.convexHull(np.ascontiguousarray(points, np.float32))[:, 0].astype(float) + 0.5
