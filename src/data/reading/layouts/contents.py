"""Which pictures are cells, and which are masks, previews or whole fields.

Files whose paths differ only in their numbers are of one kind, and a few of each kind are opened to speak for the rest.
"""

import os
import random
import re
import statistics
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from ..images import UnreadableImage, read_pixels

MASK_ENDING = re.compile(r"(-d|[-_. ]((cp_)?masks?|seg|gt))$", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(^|/)masks?/")
_MASK_WORD = re.compile(r"(?<![a-z])masks?(?![a-z])[^/]*$")
_PREVIEW_WORD = re.compile(r"(?<![a-z])(overlay|outlines|flows|thumb|thumbnail|preview)s?(?![a-z])")
_FIELD_WORD = re.compile(r"(?<![a-z])(field|fov|whole|full|crop|cropped|patche|tile)s?(?![a-z])", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9a-f]{8,}|\d+")
_ENDING, _FIRST_WORD = re.compile(r"[-_. ]|(?<=\d)(?=[a-z]+$)"), re.compile(r"^[a-z]+[-_. ]")
_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_MOST_KINDS, _DECODED_OF_A_KIND, _MEASURED_OF_A_KIND = 200, 6, 24
_MOST_PIXELS = 25_000_000
_LEAST_FIELD_SIDE, _PLAIN_FIELD_SIDE = 500, 1000


def without_suffix(name: str) -> str:
    return os.path.splitext(name)[0].casefold()  # noqa: PTH122 (pathlib is ten times slower)


class Pictures:
    """`cells` by name, the `masks` of those that have one, and the names of all that are `not_cells`."""

    def __init__(self, files: dict[str, Path]) -> None:
        self.files = files
        shapes: dict[str, list[str]] = defaultdict(list)
        kinds: dict[str, list[str]] = defaultdict(list)
        for name, shape in zip(files, "\0".join(files).translate(_AS_ZEROS).split("\0"), strict=False):
            shapes[shape].append(name)
        for shape, names in shapes.items():  # in two steps, since the pattern is slow on 170,000 names
            kinds[_NUMBER.sub("#", shape).casefold()] += names
        self.kinds = dict(sorted(kinds.items(), key=lambda kind: -len(kind[1])))
        filed, named, previews = map(self._named, (_MASK_FOLDER, _MASK_WORD, _PREVIEW_WORD))
        drawn = self._sampled(lambda name: is_drawn(files[name]), _DECODED_OF_A_KIND, filed)
        for names in kinds.values():  # among masks, an empty or ragged one is a mask too
            rest = [name for name in names if name not in drawn] if drawn else names
            mostly = 3 * len(rest) < len(names)
            if len(rest) < len(names) and all(_is_black(files[name], or_grey=mostly) for name in rest):
                drawn.update(rest)
        others = _some(sorted(files.keys() - drawn - filed), _MEASURED_OF_A_KIND) if drawn else []
        if not any(_is_photograph(files[name]) for name in others):  # test patterns, or masks given on purpose
            named |= {name for name in drawn if MASK_ENDING.search(without_suffix(name))}
            drawn = set()
        doubtful = named | previews | filed | drawn
        owners = _Owners(files.keys() - doubtful if doubtful else ())
        owner = {name: owners.of(name) for name in sorted(doubtful)}
        masks = filed | drawn | {name for name in named if owner[name]}
        self.not_cells = sorted(masks | {name for name in previews if owner[name]})
        self.masks = {
            cell: files[name]
            for name in sorted(masks - previews, key=lambda name: (name in named, -len(name), name))
            if (cell := owner[name])
        }
        gone = set(self.not_cells)
        self.cells = {name: path for name, path in files.items() if name not in gone} if gone else files

    def fields(self) -> tuple[list[str], dict[str, str]]:
        """The large pictures that lie beside crops, and the field of each crop that is named after one."""
        side = _Sides(self.files)
        large = self._sampled(lambda name: side[name] >= _LEAST_FIELD_SIDE, _MEASURED_OF_A_KIND, set(self.not_cells))
        if not large or not (crops := [name for name in self.cells if name not in large]):
            return [], {}
        usual = statistics.median(side[name] for name in _some(crops, _MEASURED_OF_A_KIND))
        owners = _Owners(large)
        cut_from = {
            crop: field
            for crop in crops
            if (field := owners.of(crop, shorter=True)) and _are_near(field, crop) and side[field] >= 2 * side[crop] > 0
        }
        # Size alone could also be a class, or a laboratory, with a finer camera.
        homes = {name[:at] for name in crops for at in (0, *(slash.end() for slash in re.finditer("/", name)))}
        said = all(_FIELD_WORD.search(folder) for folder in {name.rpartition("/")[0] for name in crops})
        plain = {
            name
            for name in large
            if side[name] >= max(_PLAIN_FIELD_SIDE, 4 * usual)
            and (said or name[: name.rfind("/") + 1] in homes or _FIELD_WORD.search(name))
        }
        return sorted(plain.union(cut_from.values())), cut_from

    def _named(self, word: re.Pattern[str]) -> set[str]:
        return {name for kind, names in self.kinds.items() if word.search(kind) for name in names}

    def _sampled(self, test: Callable[[str], bool], count: int, known: Collection[str]) -> set[str]:
        """The files that pass. Where the sample of a kind disagrees, all of it is tested."""
        kinds = [names for names in self.kinds.values() if names[0] not in known]
        if len(kinds) > _MOST_KINDS:  # names with no pattern: only those that extend another name are doubtful
            owners = _Owners(self.files)
            kinds[_MOST_KINDS:] = [names for names in kinds[_MOST_KINDS:] if owners.of(names[0], shorter=True)]
        passed: set[str] = set()
        for names in kinds:
            verdicts = [test(name) for name in _some(names, count)]
            passed.update(names if all(verdicts) else filter(test, names) if any(verdicts) else ())
        return passed.difference(known)


def is_drawn(path: Path) -> bool:
    """Whether a picture is made of flat regions, as no photograph is, even one of a cell cut out on black."""
    if (rows := _some_rows(path)) is None:
        return False
    if path.suffix.lower() in (".jpg", ".jpeg"):  # it ripples along edges, so its masks are known by greys on black
        levels = rows.max(axis=2)
        shapes = levels[levels > 40]
        if (levels < 16).mean() < 0.1 or not shapes.size or np.ptp(rows, axis=2).max() > 8:
            return False
        dim = shapes[shapes < 232]
        return not dim.size or bool((abs(dim - np.median(dim)) > 4).sum() < 0.25 * shapes.size)
    colours = rows @ 65536 ** np.arange(rows.shape[2])
    values, counts = np.unique(colours, return_counts=True)
    shapes = colours[:, 1:] != values[counts.argmax()]
    flat = (colours[:, 1:] == colours[:, :-1])[shapes].sum() / max(1, shapes.sum())
    numbered = rows.shape[2] == 1 and values[0] <= 1
    if len(values) > 32:  # a number or a colour for each object
        return bool(flat > 0.85 and (numbered or values[counts.argmax()] == 0))
    return bool(flat > 0.6 and (values[0] == 0 or numbered or np.ptp(rows, axis=(0, 1)).max() > 100))


def _is_photograph(path: Path) -> bool:
    return (rows := _some_rows(path)) is not None and len(np.unique(rows)) > 16


def _is_black(path: Path, or_grey: bool) -> bool:
    return (rows := _some_rows(path)) is not None and not (np.ptp(rows, axis=2) if or_grey else rows).any()


def _some_rows(path: Path) -> np.ndarray | None:
    if 0 < _longer_side(path) ** 2 < _MOST_PIXELS:
        with suppress(UnreadableImage):
            pixels = np.atleast_3d(read_pixels(path))
            return pixels[:: max(1, len(pixels) // 128)].astype(np.int64)
    return None


def _longer_side(path: Path) -> int:
    """From the header alone; 0 for a slide, a DICOM or a broken file, which the image reader will judge."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as picture:
            return max(picture.size)
    except Exception:  # decoders raise every kind of error
        return 0


class _Sides(dict[str, int]):
    def __init__(self, files: dict[str, Path]) -> None:
        self.files = files

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, _longer_side(self.files[name]))


def _some(names: list[str], count: int) -> list[str]:
    return random.Random(0).sample(names, min(count, len(names)))


def _are_near(field: str, crop: str) -> bool:
    """Not so `HSIL/1.png` and `LSIL/1_2.png`."""
    return crop.startswith(field[: field.rfind("/") + 1]) or bool(_FIELD_WORD.search(field + " " + crop))


class _Owners:
    """Finds the image that a file is named after."""

    def __init__(self, names: Iterable[str]) -> None:
        self.by_stem: dict[str, dict[str, str]] = defaultdict(dict)
        for name in sorted(names):
            folder, _, stem = without_suffix(name).rpartition("/")
            self.by_stem[stem].setdefault(folder, name)

    def of(self, name: str, shorter: bool = False) -> str | None:
        folder, _, stem = without_suffix(name).rpartition("/")
        cuts = [stem[: mark.start()] for mark in _ENDING.finditer(stem)][::-1]
        stems = cuts if shorter else [stem, *cuts, _FIRST_WORD.sub("", stem)]
        namesakes = [self.by_stem[stem] for stem in stems if stem in self.by_stem]
        if beside := next((homes[folder] for homes in namesakes if folder in homes), None):
            return beside
        for homes in namesakes:
            if (nearest := _nearest(folder, tuple(homes))) is not None:
                return homes[nearest]
        return None


@lru_cache(1024)
def _nearest(folder: str, others: tuple[str, ...]) -> str | None:
    """The one that shares the most names, if one does: `masks/HSIL` goes with `images/HSIL`, not `images/LSIL`."""
    own = set(folder.split("/"))
    distances = [len(own ^ set(other.split("/"))) for other in others]
    least = min(distances)
    return others[distances.index(least)] if distances.count(least) == 1 else None
