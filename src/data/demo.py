"""Generated cells with masks, so that a fresh machine can try everything. They say nothing about real cells."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from ..defaults import defaults
from ..errors import CytolabError
from ..storage import cached
from .data_sets import DataSet
from .reading.masks import CYTOPLASM, NUCLEUS
from .reading.tables import write_table
from .samples import Samples

GRADES = ("Normal", "ASCUS", "LSIL", "HSIL")
SIDE = 64
CELLS_PER_SLIDE = 8


@dataclass(frozen=True)
class Demo(DataSet):
    cells: int = defaults("data/demo")["cells"]

    def locate(self) -> Path:
        if self.root or self.labels:
            raise CytolabError(
                "data=demo generates its own cells and reads none of yours; "
                "add data=folder, data=tct, data=herlev, data=bone_marrow or data=table"
            )
        return cached(f"demo/v1-{self.cells}", lambda folder: write_cells(folder, self.cells))

    def read(self, root: Path, labelled: bool) -> Samples:
        note = "These cells are generated, not real: the scores say nothing about real data."
        return super().read(root, labelled).noting(note)


def write_cells(folder: Path, cells: int, seed: int = 0) -> None:
    """Class folders with a mask beside each image, and a labels.csv whose groups share a stain."""
    random = np.random.default_rng(seed)
    stains = random.normal(0, 9, (cells // CELLS_PER_SLIDE + 1, 3))
    rows = []
    for index in range(cells):
        grade, slide = index % len(GRADES), index // CELLS_PER_SLIDE
        stem = f"{GRADES[grade]}/generated_{index:05d}"
        (folder / GRADES[grade]).mkdir(parents=True, exist_ok=True)
        rgb, mask = draw_cell(grade, stains[slide], random)
        Image.fromarray(rgb).save(folder / f"{stem}.png")
        Image.fromarray(np.array([0, 128, 255], np.uint8)[mask]).save(folder / f"{stem}_mask.png")
        rows.append({"image": f"{stem}.png", "label": GRADES[grade], "group": f"slide{slide:03d}"})
    write_table(pd.DataFrame(rows), folder / "labels.csv")


def draw_cell(grade: int, stain: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """With grade the nucleus grows, darkens and coarsens, and the cytoplasm shrinks. Neighbouring grades overlap."""
    severity = np.clip(grade + random.normal(0, 0.25), -0.4, 3.4) / 3
    centre = SIDE / 2 + random.normal(0, 1.2, 2)
    cell = _blob(centre, 25 - 7 * severity + random.normal(0, 0.8), 0.05, random)
    nucleus = _blob(centre + random.normal(0, 1, 2), 5 + 6.5 * severity, 0.02 + 0.04 * severity, random)
    cytoplasm_colour = np.array([150, 195, 205] if random.random() < 0.6 else [225, 170, 180]) + stain
    chromatin = _mottle(24, random) * (5 + 14 * severity)
    nucleus_colour = np.array([105, 90, 150]) - 38 * severity + stain + chromatin
    rgb = np.array([238, 238, 242]) + stain / 4 + _mottle(6, random) * 2
    for depth, colour in ((cell, cytoplasm_colour + _mottle(12, random) * 5), (nucleus, nucleus_colour)):
        cover = np.clip(depth + 0.5, 0, 1)[..., None]
        rgb = rgb * (1 - cover) + colour * cover
    rgb = np.clip(rgb + random.normal(0, 2.5, rgb.shape), 0, 255).astype(np.uint8)
    return rgb, np.where(nucleus > 0, NUCLEUS, (cell > 0) * CYTOPLASM).astype(np.uint8)


def _blob(centre: np.ndarray, radius: float, roughness: float, random: np.random.Generator) -> np.ndarray:
    """How deep each pixel lies inside a wavy disc."""
    down, across = np.indices((SIDE, SIDE)) - centre[:, None, None]
    angle = np.arctan2(down, across)
    waves = sum(random.normal(0, roughness) * np.cos(k * angle + random.uniform(0, 2 * np.pi)) for k in (2, 3, 5))
    return radius * (1 + waves) - np.hypot(down, across)


def _mottle(grains: int, random: np.random.Generator) -> np.ndarray:
    coarse = Image.fromarray(random.normal(0, 1, (grains, grains)).astype(np.float32))
    return np.asarray(coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC))[..., None]
