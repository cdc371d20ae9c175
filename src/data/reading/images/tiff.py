"""TIFF, with the conventions of OME and ImageJ."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from .common import read_common
from .picture import Picture, UnreadableImage, check_extent, slide_error, upright

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a broken file is reported once, by name
_GREY_OR_RGB = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)


def read_tiff(path: Path, stream: IO[bytes], palette_indices: bool) -> Picture:
    with TiffFile(stream) as file:
        pages = _full_pages(path, file)
        page = pages[0]
        channels = file.series[0].sizes.get("C") if len(pages) > 1 else None
        planes = page.imagedepth * (1 if channels == len(pages) else len(pages))
        check_extent(path, page.imagewidth * page.imagelength, planes)
        if len(pages) > 1 and len(pages) * page.samplesperpixel != 3:
            raise _channels_error(path, len(pages) * page.samplesperpixel)
        if any(max(np.add(own.dataoffsets, own.databytecounts)) > file.filehandle.size for own in pages):
            raise OSError("it is cut off")
        if len(pages) == 1 and (page.photometric not in _GREY_OR_RGB or page.dtype == bool):
            return read_common(path, stream, palette_indices, page.index)
        samples = np.dstack([_samples(path, own) for own in pages])
        if len(pages) > 1:
            samples = samples[..., _channel_order(file)]
        depth = _declared_depth(file, page)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            depth = None if samples.dtype.kind == "f" else depth or page.bitspersample
            samples[..., 0] = 2 ** (depth or 1) - 1 - samples[..., 0].clip(max=2 ** (depth or 1) - 1)
        picture = Picture.of(upright(samples, page.tags.valueof("Orientation", 1)), depth, page.iccprofile)
        if picture.opacity is not None and EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
            colours = np.atleast_3d(picture.pixels) / np.maximum(picture.opacity, 1e-6)[..., None]
            colours = colours.clip(max=samples.max())
            picture = replace(picture, pixels=colours.astype(picture.pixels.dtype).reshape(picture.pixels.shape))
        return picture


def _full_pages(path: Path, file: TiffFile) -> list[Any]:
    """Without thumbnails, which are flagged as such, or tiny, or small and of the picture's shape."""
    pages: list[Any] = [page.aspage() for page in file.pages]
    if not pages:
        raise OSError("it is cut off")
    if file.is_svs or len({page.imagewidth for page in pages if page.is_tiled}) > 1:
        raise slide_error(path)
    largest = max(pages, key=lambda page: page.imagewidth * page.imagelength)

    def is_thumbnail(page: Any) -> bool:
        less, more = sorted((page.imagewidth / largest.imagewidth, page.imagelength / largest.imagelength))
        return page.is_reduced or page.is_mask or more <= 0.25 or more <= min(0.55, 1.1 * less)

    return [page for page in pages if page is largest or not is_thumbnail(page)]


def _samples(path: Path, page: Any) -> np.ndarray:
    """H×W×channels, of which a second or a fourth is alpha."""
    samples = page.asarray()
    samples = np.moveaxis(samples, page.axes.index("S"), -1) if "S" in page.axes else samples[..., None]
    if page.samplesperpixel in (1, 3) or (page.samplesperpixel in (2, 4) and any(page.extrasamples[-1:])):
        return samples
    if page.photometric == PHOTOMETRIC.RGB:
        return samples[..., :3]
    raise _channels_error(path, page.samplesperpixel)


def _channels_error(path: Path, count: int) -> UnreadableImage:
    return UnreadableImage(f"{path} has {count} channels; save the wanted ones as a grey or RGB image")


def _channel_order(file: TiffFile) -> list[int]:
    """The places of red, green and blue. Channels that are not shown in just these colours stay in their order."""
    codes = re.findall(r"""<(?:\w+:)?Channel\b[^>]*\sColor=["'](-?\d+)""", file.ome_metadata or "")
    colours = [list((int(code) % 2**32).to_bytes(4)[:3]) for code in codes]
    colours = colours or [table[:, -1] for table in (file.imagej_metadata or {}).get("LUTs", ())]
    strongest = [int(np.argmax(colour)) for colour in colours]
    return [strongest.index(primary) for primary in range(3)] if sorted(strongest) == [0, 1, 2] else [0, 1, 2]


def _declared_depth(file: TiffFile, page: Any) -> int | None:
    if page.dtype.kind != "u":
        return None
    if page.bitspersample not in (16, 32):
        return page.bitspersample
    significant = re.search(r"""\bSignificantBits=["'](\d+)""", file.ome_metadata or "")
    # Some programs give the brightest pixel here, which is no depth.
    white = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    depth = int(significant[1]) if significant else white.bit_length() * (white & (white + 1) == 0)
    return depth if 8 < depth < page.bitspersample else None
