"""Running segmenters over image files, in batches that fit in memory, into label images, pictures and one table."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from ..data.reading.checking import pixel_digest
from ..data.reading.images import read_pixels, read_rgb, to_rgb8
from ..errors import CytolabError
from ..parallel import parallel_map, usable_cores
from .base import Segmentation, Segmenter
from .pictures import overlay, side_by_side, write_png
from .regions.base import RegionSegmenter
from .regions.mass import outline_mass
from .regions.mass_locations import MassLocation
from .scores import silhouette
from .truth import Truth, extreme_cluster

_BATCH_BYTES = 2**25  # of decoded images; segmenting them takes up to about twenty times as much
Row = dict[str, Any]


@dataclass(frozen=True)
class Item:
    name: str
    path: Path
    truth: Sequence[Path] = ()
    mass_location: MassLocation | None = None
    """A point or a box, where one mass is to be outlined."""


@dataclass(frozen=True)
class Job:
    """The first segmenter's files go in `folder`, and each other's in a folder of its name there."""

    segmenters: dict[str, Segmenter]
    folder: Path | None
    foreground: str = "brightest"
    """The cluster to score against the mask of an object."""
    judge_without_truth: bool = False

    def __post_init__(self) -> None:
        if self.foreground not in ("brightest", "darkest"):
            raise CytolabError(f"foreground is {self.foreground}; set it to brightest or darkest")

    def run(self, items: Sequence[Item]) -> pd.DataFrame:
        """A row for each image and segmenter. `failed` marks those that bad input left without a result."""
        stems = dict(zip((item.name for item in items), output_stems([item.name for item in items]), strict=True))
        on_cpu = all(getattr(segmenter, "device", "cpu") == "cpu" for segmenter in self.segmenters.values())
        batches = _batches(items, usable_cores() if on_cpu else 1)

        def work(batch: Sequence[Item]) -> list[Row]:
            return list(self._rows(batch, stems))

        done = parallel_map(work, batches, chunk=1) if on_cpu else map(work, batches)
        rows = list(chain.from_iterable(tqdm(done, "Segmenting", len(batches), leave=False, delay=2, disable=None)))
        table = pd.DataFrame(rows, dtype=object).convert_dtypes().sort_values("image", kind="stable", ignore_index=True)
        return table.assign(problem=table.pop("problem"))

    def _rows(self, items: Sequence[Item], stems: dict[str, str]) -> Iterator[Row]:
        images: list[tuple[Item, np.ndarray]] = []
        held, in_colour = 0, all(segmenter.outlines_cells for segmenter in self.segmenters.values())
        for item in items:
            try:
                images.append((item, read_rgb(item.path) if in_colour else read_pixels(item.path)))
                held += images[-1][1].nbytes
            except CytolabError as error:
                yield from (_failure(item, name, error) for name in self.segmenters)
            if images and (item is items[-1] or held >= _BATCH_BYTES):
                results = {name: _segment(segmenter, images) for name, segmenter in self.segmenters.items()}
                for place, (own, image) in enumerate(images):
                    yield from self._record(own, stems[own.name], image, {n: r[place] for n, r in results.items()})
                images, held = [], 0

    def _record(
        self, item: Item, stem: str, image: np.ndarray, results: dict[str, Segmentation | CytolabError]
    ) -> Iterator[Row]:
        drawn = {}
        for place, (name, found) in enumerate(results.items()):
            try:
                if isinstance(found, CytolabError):
                    raise found
                scores, truth = self._score(item, image, self.segmenters[name], found)
            except CytolabError as error:
                yield _failure(item, name, error)
                continue
            row: Row = {"image": item.name, "model": name}
            if self.folder:
                within = PurePosixPath(name if place else "")
                row["labels"], drawn[name] = str(within / f"{stem}.png"), found.labels
                write_png(found.labels, self.folder / row["labels"])
                write_png(overlay(image, found.labels, truth), self.folder / within / "overlays" / f"{stem}.png")
            yield row | scores | found.figures | {"problem": found.problem, "failed": False}
        if self.folder and len(drawn) > 1:
            write_png(side_by_side(image, drawn), self.folder / "side_by_side" / f"{stem}.png")

    def _score(
        self, item: Item, image: np.ndarray, segmenter: Segmenter, found: Segmentation
    ) -> tuple[dict[str, float], np.ndarray | None]:
        """The scores, and the truth to draw."""
        labels = found.labels
        if not item.truth:
            if not self.judge_without_truth:
                return {}, None
            return {"silhouette": -1.0 if found.problem else silhouette(image, labels)}, None
        truth = Truth.read(item.truth, image.shape, cells=segmenter.outlines_cells, mass=item.mass_location is not None)
        if truth.kind == "object" and item.mass_location is None:
            labels = extreme_cluster(image, labels, self.foreground, first=int(getattr(segmenter, "mammogram", False)))
        scores = truth.score(np.zeros_like(labels) if found.problem else labels)
        if hasattr(segmenter, "trained_on"):
            scores["trained_on"] = int(pixel_digest(to_rgb8(image)) in segmenter.trained_on)
        return scores, truth.masks[0]


def _batches(items: Sequence[Item], workers: int) -> list[Sequence[Item]]:
    """As few as fit in memory and keep every worker busy, going by the first image. Larger ones end a batch early."""
    total = 1
    if len(items) > workers:
        with suppress(CytolabError):
            total = read_pixels(items[0].path).nbytes * len(items)
    count = min(len(items), workers * math.ceil(total / _BATCH_BYTES / workers))
    return [items[first::count] for first in range(count)]


def output_stems(names: Sequence[str]) -> list[str]:
    """Each image's stem. Where stems clash, even by case, the folders, the suffix and then a number are added."""
    paths = [PurePosixPath(name) for name in names]
    forms = [(path.stem, "__".join([*path.parent.parts, path.stem]), "__".join(path.parts)) for path in paths]
    # DICOM files are often named by a dotted number, all of which is the name.
    stems = [path.name if path.suffix[1:].isdigit() else path.stem for path in paths]
    for level in (1, 2):
        counts = Counter(stem.casefold() for stem in stems)
        stems = [form[level] if counts[stem.casefold()] > 1 else stem for stem, form in zip(stems, forms, strict=True)]
    taken: set[str] = set()
    for place, stem in enumerate(stems):
        number = 1
        while stems[place].casefold() in taken:
            number += 1
            stems[place] = f"{stem}-{number}"
        taken.add(stems[place].casefold())
    return stems


def _segment(segmenter: Segmenter, images: list[tuple[Item, np.ndarray]]) -> list[Segmentation | CytolabError]:
    (item, image), located = images[0], any(item.mass_location for item, _ in images)
    if len(images) > 1 and located:
        return [result for one in images for result in _segment(segmenter, [one])]
    if located and not isinstance(segmenter, RegionSegmenter):
        raise CytolabError("a model that outlines cells takes no box or point; use model=fcm, or leave the marks out")
    try:
        if item.mass_location and isinstance(segmenter, RegionSegmenter):
            return [outline_mass(segmenter, image, item.mass_location)]
        return list(segmenter([image for _, image in images]))
    except CytolabError as error:
        if len(images) > 1:  # one image's fault must not cost the others
            return [result for one in images for result in _segment(segmenter, [one])]
        return [CytolabError(f"{item.path}: {error}")]


def _failure(item: Item, model: str, error: CytolabError) -> Row:
    return {"image": item.name, "model": model, "problem": str(error), "failed": True}
