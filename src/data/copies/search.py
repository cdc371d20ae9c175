"""Finding the copies in a data set, without trying every pair."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from scipy.cluster.hierarchy import DisjointSet
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ...errors import some_of
from ...parallel import parallel_map
from ...storage import cached
from ..reading.images import read_rgb
from ..samples import Samples
from .matching import EVEN, Sketch, agreement, likeness

_VERSION = 1
_LEAF, _TREES, _ROUNDS, _PARTNERS = 512, 4, 6, 2


def with_copies(samples: Samples) -> Samples:
    """Adds `copy_of` and `agreement`. Tables have no pixels to search, and slides too many."""
    table = samples.table
    if "path" not in table or "slide" in table:
        return samples.having(copy_of=table["digest"], agreement=1.0 * table["digest"].duplicated(keep=False))
    samples = samples.having(**dict(find_copies(table)))
    apart = samples.table.groupby("copy_of")["group" if "group" in table else "digest"].transform("nunique") > 1
    if not apart.any():
        return samples
    copies = samples.table[apart].sort_values(["copy_of", "image"])
    return samples.noting(
        f"{len(copies):,} images are altered or overlapping copies of one another, in {copies['copy_of'].nunique():,} "
        f"sets{' that span groups' * ('group' in table)}; each set is kept together: {some_of(copies['image'], 4)}."
    )


def find_copies(table: pd.DataFrame) -> pd.DataFrame:
    """From `digest` and `path`: `copy_of`, the least digest among each row's copies, and its best `agreement` with one.

    A row without copies has its own digest, and 0. Copies of copies count, so a chain of overlaps is one set.
    """
    pictures = table.drop_duplicates("digest").sort_values("digest")
    digests = pictures["digest"].to_numpy(str)

    def search(file: Path) -> None:
        np.save(file, _search(pictures["path"].tolist()))

    first, best = np.load(cached(f"copies/v{_VERSION}-{xxhash.xxh3_128_hexdigest(digests.tobytes())}.npy", search))
    rows, identical = digests.searchsorted(table["digest"].to_numpy(str)), table["digest"].duplicated(keep=False)
    found = {"copy_of": digests[first.astype(int)][rows], "agreement": np.where(identical, 1, best[rows])}
    return pd.DataFrame(found, table.index)


def _search(paths: Sequence[Any]) -> np.ndarray:
    """Each round tries every picture with its likeliest partners outside its own set, so large sets grow together."""
    sketching = parallel_map(lambda row: Sketch.of(read_rgb(paths[row])), range(len(paths)), chunk=32)
    sketches = list(tqdm(sketching, "Looking for copies", len(paths), leave=False, delay=2, disable=None))
    sets, first, best = DisjointSet(range(len(paths))), np.arange(len(paths)), np.zeros(len(paths))
    tried, random = np.empty(0, int), np.random.default_rng(0)
    for number in tqdm(range(_ROUNDS), "Matching copies", leave=False, delay=2, disable=None):
        pairs = _shortlist(sketches, first, tried, random)
        tried, before = np.concatenate([tried, pairs]), sets.n_subsets
        partners = np.transpose(np.divmod(pairs, len(paths))).tolist()
        scores = parallel_map(lambda pair: agreement(sketches[pair[0]], sketches[pair[1]]), partners, chunk=256)
        for pair, score in zip(partners, scores, strict=True):
            if score:
                sets.merge(*pair)
                best[pair] = best[pair].clip(min=score)
        for members in map(list, sets.subsets()):
            first[members] = min(members)
        if number and before - sets.n_subsets <= len(paths) // 1000:
            break
    return np.array([first, best])


def _shortlist(sketches: list[Sketch], sets: np.ndarray, tried: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Pairs, as `low * count + high`. Keypoints vote for the picture of their nearest one, and for a flip and turn."""
    count = len(sketches)
    descriptors = np.concatenate([sketch.descriptors for sketch in sketches])
    arrows = np.concatenate([sketch.arrows for sketch in sketches])
    owners = np.repeat(np.arange(count), [len(sketch.arrows) for sketch in sketches])
    if not len(owners):
        return np.empty(0, int)
    chunk = 1 if count > 1000 else _TREES
    trees = parallel_map(
        partial(_nearest, descriptors, sets[owners].astype(np.int32)), random.spawn(_TREES), chunk=chunk
    )
    nearest, signed = reduce(lambda old, new: np.where(abs(new[1]) > abs(old[1]), new, old), trees)
    mirrored = signed < 0
    eighths = np.rint(np.angle(arrows[nearest] / np.where(mirrored, arrows.conj(), arrows)) * 4 / np.pi).astype(int) % 8
    ballots = ((owners * count + owners[nearest]) * 2 + mirrored) * 8 + eighths
    ballots, votes = np.unique(ballots[signed != 0], return_counts=True)
    ours, theirs = np.divmod(ballots[votes > 1] // 16, count)
    pairs = np.minimum(ours, theirs) * count + np.maximum(ours, theirs)
    ranked = pd.DataFrame({"ours": ours, "pair": pairs, "votes": votes[votes > 1]})[~np.isin(pairs, tried)]
    ranked = ranked.sort_values("votes", ascending=False, kind="stable").drop_duplicates(["ours", "pair"])
    return ranked.groupby("ours").head(_PARTNERS)["pair"].unique()


@threadpool_limits.wrap(1)  # the products are too small to share out
def _nearest(descriptors: np.ndarray, sets: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each descriptor's nearest of another set in its leaf of one tree, and their likeness: negative if mirrored."""
    found = np.zeros((2, len(sets)), np.int32)
    for leaf in _leaves(descriptors, np.arange(len(sets)), random):
        alike, handedness = likeness(descriptors[leaf], descriptors[leaf])
        alike[sets[leaf] == sets[leaf, None]] = 0
        best = np.arange(len(leaf)), alike.argmax(axis=1)
        found[:, leaf] = leaf[best[1]], np.copysign(alike[best], handedness[best])
    return found


def _leaves(descriptors: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Of a random projection tree: like descriptors, mirrored or not, tend to share one."""
    if len(rows) <= _LEAF:
        yield rows
        return
    one, other = descriptors[random.choice(rows, 2), :EVEN].astype(np.float32)
    order = rows[np.argsort(descriptors[rows, :EVEN] @ (one - other))]
    cut = round(len(rows) * random.uniform(0.4, 0.6))
    yield from _leaves(descriptors, order[:cut], random)
    yield from _leaves(descriptors, order[cut:], random)
