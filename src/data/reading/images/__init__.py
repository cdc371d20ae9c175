"""The one image reader."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from .common import picture_of, read_common, read_plain_jpeg
from .depth import FORMAT_1, PathWithDepth, to_rgb8
from .picture import Picture, UnreadableImage, slide_error, too_large_error

__all__ = [
    "FORMAT_1",
    "IMAGE_SUFFIXES",
    "SLIDE_SUFFIXES",
    "InMemory",
    "Picture",
    "UnreadableImage",
    "is_dicom",
    "pixels_of",
    "read_picture",
    "read_pixels",
    "read_rgb",
    "to_rgb8",
    "with_depth",
]

DICOM_SUFFIXES = {".dcm", ".dicom"}
SLIDE_SUFFIXES = {".svs", ".ndpi", ".mrxs", ".scn", ".vsi", ".czi", ".bif", ".isyntax"}
PICTURE_SUFFIXES = {
    *(".bmp", ".png", ".gif", ".webp", ".tif", ".tiff", ".btf", ".pbm", ".pgm", ".ppm", ".pnm"),
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
    *(".avif", ".heic", ".heif", ".hif"),
}
# Slides are listed so that they are refused by name rather than passed over.
IMAGE_SUFFIXES = PICTURE_SUFFIXES | DICOM_SUFFIXES | SLIDE_SUFFIXES
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass(frozen=True, eq=False)
class InMemory:
    """Stands wherever an image's path would."""

    name: str
    pixels: np.ndarray
    depth: int | None = None

    def __str__(self) -> str:
        return self.name


def with_depth(path: Path | InMemory, depth: int) -> Path | InMemory:
    """The same image, which `read_rgb` takes to use `depth` bits unless it declares otherwise."""
    return InMemory(path.name, path.pixels, depth) if isinstance(path, InMemory) else PathWithDepth(path, depth)


def read_rgb(path: Path | str | InMemory) -> np.ndarray:
    """H×W×3 uint8 in sRGB."""
    return read_picture(path).rgb8(getattr(path, "depth", None))


def read_pixels(path: Path | str | InMemory, *, labels: bool = False, palette_indices: bool = False) -> np.ndarray:
    """The upright picture at full depth: H×W or H×W×3 (RGB), as uint8, uint16 or float32.

    The values of `labels` are codes, which no colour profile may change. `palette_indices` is for those label images
    whose palette is only a way to show them.
    """
    picture = read_picture(path, palette_indices)
    return (picture if labels or palette_indices else picture.in_srgb()).on_white()


def pixels_of(image: Image.Image) -> np.ndarray:
    return picture_of(image).in_srgb().on_white()


def read_picture(path: Path | str | InMemory, palette_indices: bool = False) -> Picture:
    if isinstance(path, InMemory):
        return Picture.of(path.pixels)
    path = path if isinstance(path, Path) else Path(path)
    if path.suffix.lower() in SLIDE_SUFFIXES:
        raise slide_error(path)
    try:
        picture = _decode(path, palette_indices)
    except UnreadableImage:
        raise
    except FileNotFoundError:
        raise UnreadableImage(f"{path} does not exist; check the path, or the link that points there") from None
    except Image.DecompressionBombError:
        raise too_large_error(path) from None
    except UnidentifiedImageError:
        raise UnreadableImage(f"{path} is empty or not an image; replace or remove it") from None
    except Exception as error:  # decoders raise every kind of error on damaged files
        cause = " ".join(str(error).split())
        raise UnreadableImage(f"{path} is broken ({cause}); replace or remove it") from None
    if picture.pixels.dtype.kind == "f" and not np.isfinite(picture.pixels).all():
        raise UnreadableImage(f"{path} holds NaN or infinite pixels; fill them in and save it again")
    return picture


def is_dicom(path: Path) -> bool:
    """Scanners often name their files with no suffix, or with a dotted number."""
    suffix = path.suffix.lower()
    if suffix and not suffix[1:].isdigit():
        return suffix in DICOM_SUFFIXES
    with path.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def _decode(path: Path, palette_indices: bool) -> Picture:
    if path.suffix.lower() in (".jpg", ".jpeg") and (plain := read_plain_jpeg(path)):
        return plain
    if is_dicom(path):
        from .dicom import read_dicom

        return read_dicom(path)
    with path.open("rb") as stream:
        if stream.peek(4).startswith(_TIFF_STARTS):
            from .tiff import read_tiff

            return read_tiff(path, stream, palette_indices)
        return read_common(path, stream, palette_indices)
