"""How fast cells are measured, outlined and found."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
from skimage.measure import regionprops_table
from threadpoolctl import threadpool_limits

from cytolab.data.reading.images import InMemory, read_rgb
from cytolab.data.reading.masks import read_cell_mask
from cytolab.data.reading.sources import open_images
from cytolab.features import FEATURE_SETS
from cytolab.features.measuring import Measurer
from cytolab.parallel import usable_cores

from .cell_accuracy import blood_cells_in
from .harness import Timing, data_folder, fastest, run_cytolab

# The nearest that scikit-image has: no short diameter, extrema or position.
PROPERTIES = ("area", "intensity_mean", "feret_diameter_max", "perimeter", "centroid")


def timings() -> Iterator[Timing]:
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, CYTOLAB_CACHE=f"{scratch}/cache"):
        yield from _given_masks(Path(scratch))
        yield from _automatic_masks(Path(scratch))
        yield from _fields()


def _given_masks(scratch: Path) -> Iterator[Timing]:
    archive = data_folder() / "herlev/smear2005.zip"
    images, masks = open_images(archive)
    cells = [(rgb := read_rgb(path), read_cell_mask(masks[name], rgb.shape)) for name, path in images.items()]

    def ours(cells: list) -> float:
        return fastest(lambda: [FEATURE_SETS["herlev20"](*cell) for cell in cells], 2)

    cv2.setNumThreads(1)
    with threadpool_limits(1):
        seconds = ours(cells)
        peer = fastest(lambda: [regionprops_table(mask, rgb, PROPERTIES) for rgb, mask in cells], 1)
        larger = [[cv2.resize(a, None, fx=10**0.5, fy=10**0.5, interpolation=0) for a in cell] for cell in cells[::10]]
        usual, large = ours(cells[::10]), ours(larger)
    work = f"20 features of {len(cells)} decoded Herlev cells, one core"
    yield Timing(work, seconds, "scikit-image regionprops", peer, "500 cells/s", _rate(len(cells), seconds))
    note = f"{large / usual:.1f}× the time at their own size"
    yield Timing(f"the same for {len(larger)} cells with 10× the pixels", large, target="at most 10×", note=note)
    seconds = run_cytolab("features", f"input={archive}", f"masks={archive}", f"output={scratch}/given.csv")[0]
    yield Timing(f"`cytolab features` on {len(cells)} Herlev cells with their masks", seconds)


def _automatic_masks(scratch: Path) -> Iterator[Timing]:
    folder = data_folder() / "marrow"
    paths = list(open_images(folder)[0].values())
    for some in (paths[::21], paths[1::2][:1000]):
        with patch.dict(os.environ, CYTOLAB_CACHE=f"{scratch}/{len(some)}"):
            seconds = fastest(lambda some=some: Measurer("marrow23").measure(some), 1)
        work = f"read, outline and measure {len(some):,} marrow cells of 250×250; cores: {usable_cores()}"
        yield Timing(work, seconds, target="50 cells/s on two cores", note=_rate(len(some), seconds))
    for state in ("new", "cached"):
        seconds = run_cytolab("features", f"input={folder}/MON", "set=marrow23", f"output={scratch}/{state}.csv")[0]
        yield Timing(f"`cytolab features` on 300 {state} marrow cells with no masks", seconds)


def _fields() -> Iterator[Timing]:
    fields = [read_rgb(path) for path in sorted((data_folder() / "bccd/images").iterdir())[1:21:2]]

    def find_cells(rgb: np.ndarray) -> None:
        blood_cells_in(InMemory("field", rgb))

    find_cells(fields[0])
    singly = fastest(lambda: [find_cells(field) for field in fields], 1)
    yield Timing("find the cells of 10 blood fields of 640×480", singly)
    yield Timing("the same, joined into one field", fastest(lambda: find_cells(np.hstack(fields)), 1))


def _rate(cells: int, seconds: float) -> str:
    return f"{cells / seconds:,.0f} cells/s"
