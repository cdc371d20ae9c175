"""Image files to rows of features: outlined if need be, in parallel, and cached."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from tqdm import tqdm

from ..data.reading.checking import pixel_digest
from ..data.reading.images import InMemory, read_rgb
from ..data.reading.masks import read_cell_mask
from ..errors import CytolabError
from ..models.saving import digest
from ..parallel import parallel_map
from ..segmentation.base import Segmenter
from ..segmentation.cells.outliner import CellOutliner
from ..storage import Saveable, cache_folder, digest_files
from . import FEATURE_SETS
from .cache import Row, RowCache
from .regions import Unmeasurable

_SAVE_EVERY = 2000  # cells, so that a job that is killed keeps most of its work
_CODE = ("features/*.py", "segmentation/cells/*.py", "models/fcm/*.py", "models/unet/*.py", "data/reading/**/*.py")


class Measurer(Saveable):
    """`masks` is "given" for masks that come with the images, or "auto" for `segmenter`'s (by default, `cell`'s).

    `pixel_size` is in µm; without it, lengths are in pixels.
    """

    def __init__(
        self,
        feature_set: str = "herlev20",
        masks: str = "auto",
        segmenter: Segmenter | None = None,
        pixel_size: float | None = None,
    ) -> None:
        if feature_set not in FEATURE_SETS:
            raise CytolabError(f"There is no feature set called {feature_set}; choose {' or '.join(FEATURE_SETS)}")
        if masks not in ("auto", "given"):
            raise CytolabError(f"Masks cannot be {masks}; choose auto or given")
        if pixel_size is not None and not (isinstance(pixel_size, int | float) and 0 < pixel_size < math.inf):
            raise CytolabError(f"The pixel size cannot be {pixel_size}; give the µm that one pixel spans")
        if segmenter is not None and not getattr(segmenter, "outlines_cells", False):
            raise CytolabError(f"{type(segmenter).__name__} does not outline cells; use cell or a run of model=unet")
        self.feature_set, self.masks, self.pixel_size = feature_set, masks, pixel_size
        self.segmenter = segmenter or CellOutliner()
        self.names, self.units = FEATURE_SETS[feature_set].names, FEATURE_SETS[feature_set].units(pixel_size)
        self.settings = {"feature_set": feature_set, "masks": masks, "segmenter": segmenter, "pixel_size": pixel_size}

    def measure(
        self, paths: Sequence[Path], masks: Sequence[Path | None] | None = None
    ) -> tuple[np.ndarray, list[str]]:
        """A row for each image, and "" or a line that names the file and says why its row is NaN.

        `masks` are read only if this measurer's are "given".
        """
        given = masks if self.masks == "given" and masks is not None else [None] * len(paths)
        cells = list(zip(paths, given, strict=True))
        keys = list(parallel_map(_content_key, cells, chunk=1024))
        store = RowCache(cache_folder() / "features" / self._digest())
        known = store.read() if isinstance(self.segmenter, Saveable) else {}
        new = list({key: cell for key, cell in zip(keys, cells, strict=True) if key not in known}.items())
        unsaved: dict[str, Row] = {}
        for (key, _), row in zip(new, self._measure_files([cell for _, cell in new]), strict=True):
            if row is not None:
                known[key] = row
                if isinstance(self.segmenter, Saveable):
                    unsaved[key] = row
            if len(unsaved) == _SAVE_EVERY:
                store.add(unsaved)
                unsaved = {}
        store.add(unsaved)
        rows = [self._named(known.get(key), *cell) for key, cell in zip(keys, cells, strict=True)]
        values = np.array([row[0] for row in rows], np.float32).reshape(len(rows), len(self.names))
        return values, [row[1] for row in rows]

    def _measure_files(self, cells: Sequence[tuple[Path, Path | None]]) -> Iterator[Row | None]:
        if getattr(self.segmenter, "device", "cpu") == "cpu":
            rows = parallel_map(self._measure_file, cells, chunk=64 if self.masks == "given" else 8)
        else:  # a forked worker cannot use a GPU
            rows = map(self._measure_file, cells)
        yield from tqdm(rows, "Measuring cells", len(cells), leave=False, delay=2, disable=None)

    def _read(self, path: Path, mask: Path | None) -> tuple[np.ndarray, np.ndarray | None]:
        if self.masks == "given" and mask is None:
            raise CytolabError(f"{path} has no mask; add one, or use automatic masks")
        rgb = read_rgb(path)
        return rgb, None if mask is None else read_cell_mask(mask, rgb.shape)

    def _measure_file(self, cell: tuple[Path, Path | None]) -> Row | None:
        """None for files that cannot be read: the reason names them, so it does not go with their content."""
        try:
            pixels = self._read(*cell)
        except CytolabError:
            return None
        return self._measure_cell(*pixels)

    def _measure_cell(self, rgb: np.ndarray, mask: np.ndarray | None) -> Row:
        if mask is None:
            outlined = self.segmenter([rgb])[0]
            if outlined.problem:
                return self._failed(outlined.problem)
            mask = outlined.labels
        try:
            return FEATURE_SETS[self.feature_set](rgb, mask, self.pixel_size), ""
        except Unmeasurable as error:
            return self._failed(str(error))

    def _named(self, row: Row | None, path: Path, mask: Path | None) -> Row:
        try:
            values, problem = row or self._measure_cell(*self._read(path, mask))
        except CytolabError as error:
            return self._failed(str(error))
        return values, problem and f"{mask or path}: {problem}"

    def _failed(self, problem: str) -> Row:
        return np.full(len(self.names), np.nan, np.float32), problem

    def _digest(self) -> str:
        """Of the settings, a trained segmenter's weights, and the code."""
        return xxhash.xxh3_128_hexdigest(digest(self).encode() + _source_code())


def _content_key(cell: tuple[Any, Path | None]) -> str:
    if isinstance(cell[0], InMemory):
        return pixel_digest(read_rgb(cell[0]))
    try:
        return digest_files(Path(path) for path in cell if path is not None) + str(getattr(cell[0], "depth", ""))
    except OSError:
        return ""


@cache
def _source_code() -> bytes:
    package = Path(__file__).parents[1]
    return b"".join(path.read_bytes() for pattern in _CODE for path in sorted(package.glob(pattern)))
