"""Fields and slides, beside a plain OpenSlide and DataLoader loop with the same networks."""

import math
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import openslide
import pandas as pd
import tifffile
import torch
from PIL import Image
from scipy.spatial import KDTree

import cytolab
from cytolab.data.reading.images import read_rgb

from .harness import Timing, data_folder, run_cytolab, trained

PITCH, TILE = (1408, 1056), 256
"""Each field lies in a box of this size, with glass in what is left over."""


def write_slide(path: Path, across: int) -> None:
    """A JPEG pyramid of across × across of CRIC's fields."""
    paths = sorted((data_folder() / "cric_fields").glob("*.jpg"))

    @cache
    def box(number: int, shrink: int) -> np.ndarray:
        picture = Image.new("RGB", PITCH, "white")
        picture.paste(Image.fromarray(read_rgb(paths[number])))
        return np.asarray(picture.reduce(shrink))

    def tiles(shrink: int) -> Iterator[np.ndarray]:
        waiting = np.empty((0, across * PITCH[0] // shrink, 3), np.uint8)
        for row in range(across):
            strip = np.hstack([box((row * across + column) % len(paths), shrink) for column in range(across)])
            waiting = np.vstack([waiting, strip])
            while len(waiting) >= (TILE if row < across - 1 else 1):
                yield from (waiting[:TILE, left : left + TILE] for left in range(0, waiting.shape[1], TILE))
                waiting = waiting[TILE:]

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for shrink in (1, 4, 16):
            shape = (across * PITCH[1] // shrink, across * PITCH[0] // shrink, 3)
            form = {"tile": (TILE, TILE), "compression": "jpeg", "compressionargs": {"level": 90}}
            file.write(tiles(shrink), shape=shape, dtype=np.uint8, subfiletype=int(shrink > 1), **form)


class Tiles(torch.utils.data.Dataset):
    def __init__(self, path: Path) -> None:
        self.slide = openslide.OpenSlide(path)
        width, height = self.slide.dimensions
        self.corners = [(x - 64, y - 64) for y in range(0, height, 1024) for x in range(0, width, 1024)]

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, number: int) -> np.ndarray:
        return np.array(self.slide.read_region(self.corners[number], 0, (1152, 1152)).convert("RGB"))


@torch.no_grad()
def plain_loop(run: Path, path: Path) -> None:
    """It writes nothing."""
    model = cytolab.load(run)
    finder, network = model.screening["finder"], model.members[0].network
    for tile in torch.utils.data.DataLoader(Tiles(path), batch_size=None):
        image = Image.fromarray(tile.numpy())
        finds = 2 * finder.find(np.array(image.reduce(2)))[["x", "y"]].to_numpy()
        inside = finds[((finds >= 64) & (finds < 1088)).all(axis=1)]
        crops = [np.array(image.crop((x - 50, y - 50, x + 50, y + 50)).resize((96, 96))) for x, y in inside]
        for batch in torch.tensor(np.array(crops)).split(32) if crops else ():
            network(batch)


def agreement(slide: pd.DataFrame, fields: pd.DataFrame) -> str:
    """Of the cells that the fields give, those that the slide has within 8 pixels."""
    corners = fields["image"].str.extract(r"(\d+)_(\d+)").astype(int).to_numpy()
    apart, nearest = KDTree(slide[["x", "y"]]).query(fields[["x", "y"]].to_numpy() + corners)
    same = (apart < 8) & (slide["flagged"].to_numpy()[nearest] == fields["flagged"])
    return (
        f"of their {len(fields):,} cells the slide has {(apart < 8).mean():.1%}, "
        f"and {same.mean():.1%} with the same flag, among {len(slide):,}"
    )


def timings() -> Iterator[Timing]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        data = ["data=tct", f"data.root={data_folder()}/cric_fields", "data.merge={ASC-H:HSIL,SCC:HSIL}"]
        predict = ["predict", f"run={trained('cric_fields', *data)}"]
        for across in (7, 13, 26):
            write_slide(path := scratch / f"{across}.tif", across)
            seconds, memory = run_cytolab(*predict, f"input={path}", f"output={scratch}/{across}.csv")
            work = f"`predict`, a slide of {across**2 * math.prod(PITCH) / 1e9:.2f} gigapixels"
            note = f"{memory:.2f} GB; {len(pd.read_csv(scratch / f'{across}.csv')):,} cells"
            if across == 7:
                start = time.perf_counter()
                plain_loop(Path(predict[1][4:]), path)
                note += "; the peer's time has no start-up, and it writes nothing"
                yield Timing(work, seconds, "plain loop", time.perf_counter() - start, "2×", note)
            else:
                yield Timing(work, seconds, target="300 s, 2 GB" * (across == 26), note=note)
        (scratch / "fields").mkdir()
        with openslide.OpenSlide(scratch / "7.tif") as slide:
            for corner in ((x * PITCH[0], y * PITCH[1]) for x in range(7) for y in range(7)):
                slide.read_region(corner, 0, PITCH).convert("RGB").save(
                    scratch / "fields" / "{}_{}.bmp".format(*corner)
                )
        seconds, _ = run_cytolab(*predict, f"input={scratch}/fields", "fields=true", f"output={scratch}/fields.csv")
        note = agreement(pd.read_csv(scratch / "7.csv"), pd.read_csv(scratch / "fields.csv"))
        yield Timing("`predict fields=true`, the first slide's 49 fields", seconds, target="98% the same", note=note)
