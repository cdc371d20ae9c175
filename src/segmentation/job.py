"""Running segmenters over image files, a few at a time, into label images, pictures and one table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from ..data.reading.checking import pixel_digest
from ..data.reading.images import read_pixels, to_rgb8
from ..errors import CytolabError
from ..parallel import parallel_map, usable_cores
from .base import Segmentation, Segmenter
from .pictures import overlay, side_by_side, write_png
from .regions.base import RegionSegmenter
from .regions.mass import outline_mass
from .scores import silhouette
from .truth import Truth, extreme_cluster

_BATCH_FILES, _BATCH_PIXELS = 16, 2**22
Row = dict[str, Any]


@dataclass(frozen=True)
class Item:
    name: str
    path: Path
    truth: Sequence[Path] = ()
    mark: tuple[float, ...] | None = None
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
        size = max(1, min(_BATCH_FILES, len(items) // (4 * usable_cores())))
        groups = [items[start : start + size] for start in range(0, len(items), size)]

        def work(group: Sequence[Item]) -> list[Row]:
            return list(self._rows(group, stems))

        on_cpu = all(getattr(segmenter, "device", "cpu") == "cpu" for segmenter in self.segmenters.values())
        done = parallel_map(work, groups, chunk=1) if on_cpu else map(work, groups)
        rows = [
            row for part in tqdm(done, "Segmenting", len(groups), leave=False, delay=2, disable=None) for row in part
        ]
        table = pd.DataFrame(rows, dtype=object).convert_dtypes().sort_values("image", kind="stable", ignore_index=True)
        return table.assign(problem=table.pop("problem"))

    def _rows(self, items: Sequence[Item], stems: dict[str, str]) -> Iterator[Row]:
        images: list[tuple[Item, np.ndarray]] = []
        for item in items:
            try:
                images.append((item, read_pixels(item.path)))
            except CytolabError as error:
                yield from (_failure(item, name, error) for name in self.segmenters)
            if images and (item is items[-1] or sum(image.size for _, image in images) >= _BATCH_PIXELS):
                results = {name: _segment(segmenter, images) for name, segmenter in self.segmenters.items()}
                for place, (own, image) in enumerate(images):
                    yield from self._record(own, stems[own.name], image, {n: r[place] for n, r in results.items()})
                images = []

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
        truth = Truth.read(item.truth, image.shape, cells=segmenter.outlines_cells, mass=item.mark is not None)
        if truth.kind == "object" and item.mark is None:
            labels = extreme_cluster(image, labels, self.foreground, first=int(getattr(segmenter, "mammogram", False)))
        scores = truth.score(np.zeros_like(labels) if found.problem else labels)
        if hasattr(segmenter, "trained_on"):
            scores["trained_on"] = int(pixel_digest(to_rgb8(image)) in segmenter.trained_on)
        return scores, truth.masks[0]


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
    (item, image), marked = images[0], any(item.mark for item, _ in images)
    if len(images) > 1 and marked:
        return [result for one in images for result in _segment(segmenter, [one])]
    if marked and not isinstance(segmenter, RegionSegmenter):
        raise CytolabError("a model that outlines cells takes no box or point; use model=fcm, or leave the marks out")
    try:
        if item.mark and isinstance(segmenter, RegionSegmenter):
            return [outline_mass(segmenter, image, item.mark)]
        return list(segmenter([image for _, image in images]))
    except CytolabError as error:
        if len(images) > 1:  # one image's fault must not cost the others
            return [result for one in images for result in _segment(segmenter, [one])]
        return [CytolabError(f"{item.path}: {error}")]


def _failure(item: Item, model: str, error: CytolabError) -> Row:
    return {"image": item.name, "model": model, "problem": str(error), "failed": True}
