"""`python -m benchmarks.copies [SIZE ...]`: what the search for copies finds in real data, and how its time grows."""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cytolab.data.copies.search import find_copies
from cytolab.data.data_sets import DataSet
from cytolab.data.demo import draw_cell
from cytolab.data.reading.images import InMemory, read_rgb
from cytolab.data.samples import Samples
from cytolab.data.splits import assign_folds

from .harness import data_folder


def searched(name: str, table: pd.DataFrame) -> pd.DataFrame:
    start = time.process_time()
    table = table.join(find_copies(table))
    seconds = time.process_time() - start
    sizes = table.groupby("copy_of")["digest"].transform("size")
    print(
        f"{name}: {len(table):,} images, {seconds:.1f} CPU s ({1000 * seconds / len(table):.1f} ms each); "
        f"{(sizes > 1).sum():,} have copies, at most {sizes.max()} in a set",
        flush=True,
    )
    return table


def pairs_within(table: pd.DataFrame, column: str) -> pd.DataFrame:
    return table.merge(table, on=column).query("image_x < image_y")


def joined(pairs: pd.DataFrame) -> str:
    return f"{(pairs['copy_of_x'] == pairs['copy_of_y']).mean():.1%} of {len(pairs):,} pairs"


def across(table: pd.DataFrame, column: str) -> int:
    return (table.groupby("copy_of")[column].transform("nunique") > 1).sum()


def real_sets(data: Path) -> None:
    samples = DataSet(root=data / "lbc").load()
    lbc = searched("lbc", samples.table).merge(pd.read_csv(data / "lbc_sources.csv"))
    print(f"  from one source, joined: {joined(pairs_within(lbc, 'source'))}")
    print(f"  in sets that span sources: {across(lbc, 'source')}, and slides: {across(lbc, 'slide')}")
    print(f"  {assign_folds(samples, 0).notes[-1]}")

    cric = searched("CRIC", DataSet(root=data / "cric").load().table)
    cric[["x", "y"]] = cric["image"].str.extract(r"_(\d+)_(\d+)\.").astype(int)
    pairs = pairs_within(cric, "group")
    overlap = np.prod([(1 - (pairs[f"{axis}_x"] - pairs[f"{axis}_y"]).abs() / 100).clip(0) for axis in "xy"], axis=0)
    print(f"  overlapping by half, joined: {joined(pairs[overlap >= 0.5])}")
    print(f"  in sets that span fields: {across(cric, 'group')}")

    herlev = DataSet(root=data / "herlev/smear2005.zip", labels=data / "herlev/folds.csv").load().table
    print(f"  in sets that span groups: {across(searched('Herlev', herlev), 'group')}")
    searched("marrow", DataSet(root=data / "marrow").load().table)


def growth(data: Path, size: int) -> None:
    """Generated cells, all different, among which lie 200 real cells and an altered copy of each."""
    random = np.random.default_rng(0)
    real = [read_rgb(path) for path in sorted((data / "apl").rglob("*.jpg"))[::24][:200]]
    turned = (Image.fromarray(cell[20:, :20:-1]).rotate(random.uniform(0, 360), Image.BILINEAR) for cell in real)
    generated = [draw_cell(row % 4, random.normal(0, 9, 3), random)[0] for row in range(size - 2 * len(real))]
    pictures = [*real, *map(np.asarray, turned), *generated]
    table = Samples.of_files({str(row): InMemory(str(row), picture) for row, picture in enumerate(pictures)}).table
    found = searched("generated", table.assign(digest=table["image"]))["copy_of"]
    originals, copies = found[: 2 * len(real)].to_numpy().reshape(2, -1)
    wrong = found.duplicated(keep=False)[2 * len(real) :].sum()
    print(f"  planted copies found: {(originals == copies).mean():.1%}; generated cells joined wrongly: {wrong}")
    print(f"  peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"CYTOLAB_CACHE": cache, "OMP_NUM_THREADS": "1"}  # one process, whose CPU time is all there is
        for size in sys.argv[1:]:
            growth(data_folder(), int(size))
        if not sys.argv[1:]:
            real_sets(data_folder())
