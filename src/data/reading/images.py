"""The one image reader."""

import contextlib
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from ...errors import CytolabError

MAX_PIXELS = 150_000_000
DICOM_SUFFIXES = {".dcm", ".dicom"}
SLIDE_SUFFIXES = {".svs", ".ndpi", ".mrxs", ".scn", ".vsi", ".czi", ".bif", ".isyntax"}
PICTURE_SUFFIXES = {".bmp", ".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".gif", ".jp2"}
# Slides are listed so that they are refused by name rather than passed over.
IMAGE_SUFFIXES = PICTURE_SUFFIXES | DICOM_SUFFIXES | SLIDE_SUFFIXES


class UnreadableImage(CytolabError):
    """One file that cannot be used as a picture."""


@dataclass(frozen=True, eq=False)
class InMemory:
    """Stands wherever an image's path would."""

    name: str
    pixels: np.ndarray

    def __str__(self) -> str:
        return self.name


def read_pixels(path: Path | str | InMemory, *, palette_indices: bool = False) -> np.ndarray:
    """The upright picture at full depth: H×W or H×W×3 (RGB), as uint8, uint16 or float32.

    `palette_indices` is for label images, whose palette is only a way to show them.
    """
    if isinstance(path, InMemory):
        return path.pixels
    path = path if isinstance(path, Path) else Path(path)
    if path.suffix.lower() in SLIDE_SUFFIXES:
        raise UnreadableImage(f"{path} is a whole-slide file; export fields or cells from it as TIFF or PNG")
    try:
        pixels = _read_dicom(path) if is_dicom(path) else _read_picture(path, palette_indices)
    except UnreadableImage:
        raise
    except FileNotFoundError:
        raise UnreadableImage(f"{path} does not exist; check the path, or the link that points there") from None
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except UnidentifiedImageError:
        raise UnreadableImage(f"{path} is empty or not an image; replace or remove it") from None
    except Exception as error:  # decoders raise every kind of error on damaged files
        cause = " ".join(str(error).split())
        raise UnreadableImage(f"{path} is broken ({cause}); replace or remove it") from None
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise UnreadableImage(f"{path} holds NaN or infinite pixels; fill them in and save it again")
    return pixels


def read_rgb(path: Path | str | InMemory) -> np.ndarray:
    return to_rgb8(read_pixels(path))


def to_rgb8(pixels: np.ndarray) -> np.ndarray:
    """H×W×3 uint8. Deeper images are taken to use 8, 12 or 16 bits, whichever first holds their brightest pixel."""
    if pixels.dtype != np.uint8:
        low, high = float(pixels.min()), float(pixels.max())
        if low < 0 or high > 65535:
            pixels = np.rint((pixels - low) * (255 / max(high - low, 1e-12)))
        elif pixels.dtype.kind == "f" and high <= 1:
            pixels = np.rint(pixels * 255)
        else:
            pixels = pixels.astype(np.uint16) >> (0 if high < 256 else 4 if high < 4096 else 8)
        pixels = pixels.astype(np.uint8)
    return np.repeat(pixels[..., None], 3, axis=2) if pixels.ndim == 2 else pixels


def is_dicom(path: Path) -> bool:
    """Scanners often name their files with no suffix, or with a dotted number."""
    suffix = path.suffix.lower()
    if suffix and not suffix[1:].isdigit():
        return suffix in DICOM_SUFFIXES
    with path.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def _too_large(path: Path) -> UnreadableImage:
    return UnreadableImage(f"{path} has over {MAX_PIXELS:,} pixels, the limit; cut it into tiles")


def _check_extent(path: Path, pixels: int, pages: int) -> None:
    if pixels > MAX_PIXELS:
        raise _too_large(path)
    if pages > 1:
        raise UnreadableImage(f"{path} is a stack or slide of {pages} pages; save each wanted page as its own file")


def _read_plain_jpeg(path: Path) -> np.ndarray | None:
    """Pillow's pixels in half its time, which decides how soon a large data set starts. Odd files are left to it."""
    content = path.read_bytes()
    with contextlib.suppress(ValueError):
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
        upright = b"Exif" not in content and b"tiff:Orientation" not in content
        if colours == "YCbCr" and upright and height * width <= MAX_PIXELS:
            return simplejpeg.decode_jpeg(content)
    return None


def _read_picture(path: Path, palette_indices: bool) -> np.ndarray:
    if path.suffix.lower() in (".jpg", ".jpeg") and (plain := _read_plain_jpeg(path)) is not None:
        return plain
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning), Image.open(path) as file:
        # A camera's MPO file is one JPEG with previews attached.
        _check_extent(path, file.width * file.height, 1 if file.format == "MPO" else getattr(file, "n_frames", 1))
        tags = getattr(file, "tag_v2", {})
        if file.mode in ("RGB", "RGBA") and tags.get(PLANAR_CONFIGURATION) == 2 and max(tags[BITSPERSAMPLE]) > 8:
            import tifffile  # Pillow and OpenCV both scramble 16-bit colour that is stored plane by plane

            return np.dstack(list(tifffile.imread(path)[:3]))
        deep_colour = file.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in file.tile)
        file.load()
        if deep_colour:
            return _read_deep_colour(path)
        ImageOps.exif_transpose(file, in_place=True)
        return np.asarray(file) if file.mode == "P" and palette_indices else pixels_of(file)


def pixels_of(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        fits = image.mode != "F" and pixels.min() >= 0 and pixels.max() <= 65535
        return pixels.astype(np.uint16 if fits else np.float32)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:  # what is cut away is bright glass
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _read_deep_colour(path: Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour."""
    import cv2

    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if pixels is None:
        raise OSError("its 16-bit colour cannot be decoded")
    return np.ascontiguousarray(pixels[..., ::-1])


def _read_dicom(path: Path) -> np.ndarray:
    """Grey images come as a viewer shows them: rescaled, windowed, and with white as the highest value."""
    import pydicom
    from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

    file = pydicom.dcmread(path, force=True)
    if "Rows" not in file:
        raise UnreadableImage(f"{path} is not a DICOM image; replace or remove it")
    _check_extent(path, file.Rows * file.Columns, int(file.get("NumberOfFrames") or 1))
    pixels = file.pixel_array
    if file.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(pixels, file)
    if pixels.ndim == 3:
        return pixels
    inverted = file.PhotometricInterpretation == "MONOCHROME1"
    windowed = bool(file.get("VOILUTSequence")) or None not in (file.get("WindowCenter"), file.get("WindowWidth"))
    if not windowed and pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return (2**file.BitsStored - 1) - pixels if inverted else pixels
    # A table over the stored values spares a float copy of a large film.
    if pixels.itemsize > 2:
        stored, place = np.unique(pixels, return_inverse=True)
    else:
        stored = np.arange(2 ** (8 * pixels.itemsize)).astype(pixels.dtype)
        place = pixels.view(f"u{pixels.itemsize}")
    shown = apply_modality_lut(stored, file)
    shown = (apply_voi_lut(shown, file) if windowed else shown).astype(np.float64)
    used = shown if windowed else shown[(stored >= pixels.min()) & (stored <= pixels.max())]
    share = np.clip((shown - used.min()) / max(np.ptp(used), 1e-12), 0, 1)
    return np.rint((1 - share if inverted else share) * 65535).astype(np.uint16)[place]
