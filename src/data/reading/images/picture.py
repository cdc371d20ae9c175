"""What every format is decoded to: pixels, and what the file says of their meaning."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ....errors import CytolabError
from .depth import FORMAT_1, own_depth, to_rgb8

MAX_PIXELS = 150_000_000


class UnreadableImage(CytolabError):
    """One file that cannot be used as a picture."""


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: np.ndarray
    """Upright H×W or H×W×3, as uint8, uint16 or float32."""
    depth: int | None = None
    """The bits in use, if the file declares them. A 16-bit container declares nothing."""
    profile: bytes | None = None
    opacity: np.ndarray | None = None
    """H×W, from 0 to 1."""

    @classmethod
    def of(cls, samples: np.ndarray, depth: int | None = None, profile: bytes | None = None) -> Picture:
        """From grey or RGB of any type, with or without alpha as the last channel."""
        opacity = None
        if samples.ndim == 3 and samples.shape[2] in (2, 4):
            samples, alpha = samples[..., :-1], samples[..., -1]
            opaque = 255 if alpha.dtype == np.uint8 else alpha.max() or 1  # whatever the depth of the colours
            opacity = None if (alpha == opaque).all() else alpha / np.float32(opaque)
        if samples.shape[2:] == (1,):
            samples = samples[..., 0]
        if depth and depth < 8:
            samples = np.rint(samples * (255 / (2**depth - 1))).astype(np.uint8)
        if samples.dtype not in (np.uint8, np.uint16):
            fits = samples.dtype.kind != "f" and samples.min() >= 0 and samples.max() <= 65535
            samples = samples.astype(np.uint16 if fits else np.float32)
        return cls(samples, depth, profile, opacity)

    @property
    def depth_is_open(self) -> bool:
        return self.pixels.dtype != np.uint8 and self.is_srgb and not self.depth

    @property
    def is_srgb(self) -> bool:
        return not self.profile or not _changes_colours(self.profile, "rgb" if self.pixels.ndim == 3 else "gray")

    def rgb8(self, depth: int | None = None) -> np.ndarray:
        """`depth` is the data set's, for a picture that declares none."""
        if depth == FORMAT_1:
            return to_rgb8(self.on_white(), FORMAT_1)
        picture = self.in_srgb()
        return to_rgb8(picture.on_white(depth), picture.depth or depth)

    def in_srgb(self) -> Picture:
        """A profile is for the whole range of the values, and so declares their depth."""
        if not self.profile or self.is_srgb:
            return self
        pixels, grey = self.pixels, self.pixels.ndim == 2
        if pixels.dtype != np.uint8:
            white = 2 ** (self.depth or (16 if pixels.dtype == np.uint16 else own_depth(pixels)[0] or 16)) - 1
            pixels = np.rint(pixels * np.float32(65535 / white)).clip(0, 65535).astype(np.uint16)
        rgb = to_srgb(pixels, self.profile, "gray" if grey else "rgb")
        return replace(self, pixels=rgb[..., 1] if grey else rgb, depth=8 * rgb.itemsize, profile=None)

    def on_white(self, depth: int | None = None) -> np.ndarray:
        """What is cut away is bright glass."""
        if self.opacity is None:
            return self.pixels
        depth = 8 if self.pixels.dtype == np.uint8 else self.depth or depth or own_depth(self.pixels)[0]
        white = min(2**depth - 1, 65535) if depth else self.pixels.max()
        opacity = self.opacity if self.pixels.ndim == 2 else self.opacity[..., None]
        mixed = self.pixels * opacity + white * (1 - opacity)
        return mixed if self.pixels.dtype.kind == "f" else np.rint(mixed).astype(self.pixels.dtype)


def to_srgb(pixels: np.ndarray, profile: bytes, space: str) -> np.ndarray:
    from imagecodecs import CMS, cms_profile, cms_transform  # Pillow's ImageCms has only 8 bits

    flags = CMS.FLAGS.NOOPTIMIZE if space == "gray" else 0  # its shortcut for grey is 10 levels off in the shadows
    samples = np.ascontiguousarray(pixels)
    return cms_transform(samples, profile, cms_profile("srgb"), colorspace=space, outcolorspace="rgb", flags=flags)


@lru_cache(32)
def _changes_colours(profile: bytes, space: str) -> bool:
    """Not sRGB under any of its names. As in viewers, a damaged profile or another space's is ignored."""
    steps = np.arange(0, 256, 17, dtype=np.uint8)
    colours = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(64, 64, 3)
    probe = colours if space == "rgb" else colours[..., 0]
    try:
        return bool(np.abs(to_srgb(probe, profile, space) - np.atleast_3d(probe).astype(int)).max() > 2)
    except RuntimeError:
        return False


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """`orientation` is the tag of TIFF and EXIF."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1].copy()


def check_extent(path: Path, pixels: int, pages: int = 1) -> None:
    if pixels > MAX_PIXELS:
        raise too_large_error(path)
    if pages > 1:
        raise UnreadableImage(f"{path} is a stack of {pages} pages; save each wanted page as its own file")


def too_large_error(path: Path) -> UnreadableImage:
    return UnreadableImage(f"{path} has over {MAX_PIXELS:,} pixels, the limit; cut it into tiles")


def slide_error(path: Path) -> UnreadableImage:
    return UnreadableImage(
        f"{path} is a whole-slide file; slides go to `cytolab predict`, or to `cytolab train` with marks"
    )
