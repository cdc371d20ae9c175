"""A field or a whole slide, of which any part can be read at any scale."""

import math
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..reading.checking import pixel_digest, settle_depth
from ..reading.images import SLIDE_SUFFIXES, UnreadableImage, is_dicom, read_rgb
from ..reading.pixel_size import read_pixel_size
from ..samples import Samples

type Box = tuple[int, int, int, int]
"""Left, top, right and bottom; the last two lie just outside."""
_MICROSCOPIC = 0.01, 10.0  # µm; other values are a printer's or a screen's
_EIGHT_BITS = {".jpg", ".jpeg", ".bmp"}
_FAINTEST_CELL = 24  # grey levels


class Scene:
    """An ordinary image. Boxes are in pixels at the `scale` that comes with them, 1 being the file's own."""

    is_slide = False
    notes: list[str]

    def __init__(self, path: Any) -> None:
        self.path, self.notes, self._whole = path, [], {1.0: read_rgb(path)}
        self.height, self.width = self._whole[1].shape[:2]

    @property
    def pixel_size(self) -> float | None:
        return read_pixel_size(self.path) if isinstance(self.path, Path) else None

    @cached_property
    def glass(self) -> tuple[int, ...]:
        """The colour of the brightest tenth."""
        pixels = self._whole[1][::8, ::8].reshape(-1, 3)
        brightness = pixels.sum(axis=1)
        return tuple(np.median(pixels[brightness >= np.percentile(brightness, 90)], axis=0).astype(int).tolist())

    def box(self, scale: float = 1.0) -> Box:
        return 0, 0, max(1, round(self.width * scale)), max(1, round(self.height * scale))

    def read(self, box: Box, scale: float = 1.0) -> np.ndarray:
        """What lies beyond the edge is glass."""
        if scale == 1:
            return cut(self._whole[1], box, self.glass)
        own: Any = tuple(round(side / scale) for side in box)
        return resized(self.read(own), box[2] - box[0], box[3] - box[1])

    def coarsest(self, scale: float) -> float:
        """How many of the file's pixels one stored pixel spans, in the level that is read for this scale."""
        return 1.0

    def is_blank(self, box: Box, scale: float, detail: float) -> bool:
        """Whether it is all one colour, when `detail` pixels are seen as one."""
        left, top, right, bottom = (math.floor(side / detail) for side in box)
        coarse = self.read((left, top, max(right, left + 1), max(bottom, top + 1)), scale / detail)
        return bool(np.ptp(coarse.min(axis=2)) < _FAINTEST_CELL)


class Slide(Scene):
    is_slide = True

    def __init__(self, path: Path) -> None:
        import openslide

        self.path, self._failure = path, openslide.OpenSlideError
        try:
            self._file = openslide.OpenSlide(path)
        except self._failure as error:
            raise self._broken(error) from None
        self.width, self.height = self._file.dimensions
        planes = _focal_planes(path, self._file.properties)
        self.notes = [f"{path.name} is a stack of {planes} focal planes, of which one is read."] * (planes > 1)

    @property
    def pixel_size(self) -> float | None:
        size = float(self._file.properties.get("openslide.mpp-x", 0))
        return size if _MICROSCOPIC[0] <= size <= _MICROSCOPIC[1] else read_pixel_size(self.path)

    @cached_property
    def glass(self) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self._file.properties.get("openslide.background-color", "ffffff")))

    def read(self, box: Box, scale: float = 1.0) -> np.ndarray:
        level = self._level(scale)
        size = box[2] - box[0], box[3] - box[1]
        own: Any = [max(1, round(side / scale / self._file.level_downsamples[level])) for side in size]
        try:
            region = self._file.read_region((round(box[0] / scale), round(box[1] / scale)), level, own)
        except self._failure as error:
            raise self._broken(error) from None
        rgb = Image.new("RGB", region.size, self.glass)
        rgb.paste(region, mask=region)  # what was not scanned is transparent
        return resized(np.asarray(rgb), *size)

    def coarsest(self, scale: float) -> float:
        return self._file.level_downsamples[self._level(scale)]

    def _level(self, scale: float) -> int:
        """Levels are seldom exact halves, and one that is a hair too coarse is as good."""
        return self._file.get_best_level_for_downsample(1.01 / scale)

    def _broken(self, error: Exception) -> UnreadableImage:
        return UnreadableImage(
            f"the slide {self.path} cannot be read ({error}); copy it again, or convert it to a pyramidal TIFF"
        )


def open_scene(path: Any) -> Scene:
    return Slide(path) if is_slide(path) else Scene(path)


def is_slide(path: Any) -> bool:
    """A TIFF is one if it is tiled, and also a pyramid or larger than any camera's picture."""
    if not isinstance(path, Path) or (suffix := path.suffix.lower()) in _EIGHT_BITS or not path.is_file():
        return False
    if suffix in SLIDE_SUFFIXES or not (suffix in (".tif", ".tiff") or is_dicom(path)):
        return suffix in SLIDE_SUFFIXES
    import openslide

    if (vendor := openslide.OpenSlide.detect_format(path)) != "generic-tiff":
        return vendor is not None
    try:
        with openslide.OpenSlide(path) as file:
            return file.level_count > 1 or math.prod(file.dimensions) > 2**26
    except openslide.OpenSlideError:
        return False


def each_slide_once(files: dict[str, Path]) -> dict[str, Path]:
    """A DICOM slide is a file for each level, and a MIRAX slide has a folder beside it."""
    series: set[tuple[Path, str]] = set()
    parts = tuple(f"{name[:-5]}/" for name in files if name.lower().endswith(".mrxs"))
    kept = {}
    for name, path in files.items():
        if isinstance(path, Path) and path.is_file() and is_dicom(path) and is_slide(path):
            import pydicom

            key = path.parent, pydicom.dcmread(path, stop_before_pixels=True).get("SeriesInstanceUID", name)
            if key in series:
                continue
            series.add(key)
        if not name.startswith(parts):
            kept[name] = path
    return kept


def as_slides(samples: Samples) -> Samples:
    """Each opened once, and known by a part of its middle, since the whole would take minutes to read."""
    table = samples.table
    samples = samples.take(table["image"].isin(each_slide_once(dict(zip(table["image"], table["path"], strict=True)))))
    scenes = map(open_scene, samples.table["path"])
    digests = [
        f"{pixel_digest(own.read(around(own.width / 2, own.height / 2, 512)))}-{own.path.stat().st_size}"
        for own in scenes
    ]
    return samples.having(digest=digests, slide=True)


def with_depths(files: dict[str, Path], depth: int | None) -> tuple[dict[str, Path], list[str]]:
    """The paths of deep fields get the bit depth of them all, or the model's. Also gives notes."""
    deep = {name: path for name, path in files.items() if path.suffix.lower() not in _EIGHT_BITS and not is_slide(path)}
    settled = settle_depth(Samples.of_files(deep), depth)
    return files | dict(zip(deep, settled.table["path"], strict=True)), settled.notes


def cut(rgb: np.ndarray, box: Box, beyond: tuple[int, ...]) -> np.ndarray:
    left, top, right, bottom = box
    if min(left, top, rgb.shape[1] - right, rgb.shape[0] - bottom) >= 0:
        return rgb[top:bottom, left:right]
    import cv2

    shift = np.array([[1.0, 0, -left], [0, 1, -top]])
    return cv2.warpAffine(rgb, shift, (right - left, bottom - top), flags=cv2.INTER_NEAREST, borderValue=beyond)


def around(x: float, y: float, width: float, height: float | None = None) -> Box:
    width, height = max(1, round(width)), max(1, round(height or width))
    left, top = round(x - width / 2), round(y - height / 2)
    return left, top, left + width, top + height


def resized(rgb: np.ndarray, width: int, height: int) -> np.ndarray:
    if rgb.shape[:2] == (height, width):
        return rgb
    import cv2  # crops are read without it

    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA if width < rgb.shape[1] else cv2.INTER_LINEAR)


def _focal_planes(path: Path, properties: Any) -> int:
    """OpenSlide gives one plane of a stack without a word."""
    vendor = properties.get("openslide.vendor")
    if vendor in ("dicom", "mirax"):
        counts = (value for key, value in properties.items() if re.search("MatrixFocalPlanes$|EXTENDED_FOCUS_L", key))
        return max([1, *(int(count) for count in counts if count.isdigit())])
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            first = file.pages.first
            return max(first.imagedepth, sum(page.shape == first.shape for page in file.pages))
    except tifffile.TiffFileError:
        return 1
