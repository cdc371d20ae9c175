"""The formats that Pillow opens. It keeps only eight bits of deep colour, which other decoders therefore read."""

import contextlib
import warnings
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps

from .picture import Picture, check_extent, to_srgb, upright

_NOT_PLAIN = (b"Exif", b"tiff:Orientation", b"ICC_PROFILE")
_CODESTREAM = b"\xff\x4f\xff\x51"


def read_plain_jpeg(path: Path) -> Picture | None:
    """Pillow's pixels in half its time, which decides how soon a large data set starts. Odd files are left to it."""
    content = path.read_bytes()
    with contextlib.suppress(ValueError):
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
        header = content[: content.rfind(b"\xff\xda")]  # up to the last scan
        if colours == "YCbCr" and not any(mark in header for mark in _NOT_PLAIN):
            check_extent(path, height * width)
            return Picture(simplejpeg.decode_jpeg(content))
    return None


def read_common(path: Path, stream: IO[bytes], palette_indices: bool, page: int | None = None) -> Picture:
    if (start := stream.read(12))[4:8] == b"ftyp" and start[8:] != b"avif":
        from pi_heif import register_heif_opener

        register_heif_opener()
    with warnings.catch_warnings(action="ignore"), Image.open(stream) as file:
        if page:
            file.seek(page)
        single = page is not None or file.format == "MPO"  # a camera's MPO file is one JPEG with previews attached
        check_extent(path, file.width * file.height, 1 if single else getattr(file, "n_frames", 1))
        if file.format == "JPEG2000" and file.mode not in ("P", "PA", "CMYK"):
            return _read_jpeg2000(path.read_bytes())
        layout = file.tile[0].args if file.format in ("PNG", "PPM") else None
        file.load()
        if layout in ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65535)):
            samples = upright(_read_deep_colour(path), file.getexif().get(ExifTags.Base.Orientation, 1))
            return Picture.of(samples, profile=file.info.get("icc_profile"))
        ImageOps.exif_transpose(file, in_place=True)
        if file.mode == "P" and palette_indices:
            return Picture(np.asarray(file))
        if file.format == "PPM" and file.mode == "I" and layout != "I;16B":  # Pillow has scaled its maximum to 65535
            return replace(picture_of(file), depth=16)
        return picture_of(file)


def picture_of(image: Image.Image) -> Picture:
    profile = image.info.get("icc_profile")
    if image.mode == "CMYK" and profile:
        with contextlib.suppress(RuntimeError):  # a damaged profile
            return Picture(to_srgb(np.asarray(image), profile, "cmyk"))
    if not image.mode.startswith(("I", "F")):
        mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
        image = image if image.mode == mode else image.convert(mode)
    return Picture.of(np.asarray(image), profile=profile)


def _read_deep_colour(path: Path) -> np.ndarray:
    import cv2

    samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise OSError("its 16-bit colour cannot be decoded")
    return samples[..., [2, 1, 0, 3][: samples.shape[2]]]


def _read_jpeg2000(content: bytes) -> Picture:
    from imagecodecs import jpeg2k_decode

    samples = jpeg2k_decode(content, applyicc=True)
    signed, precision = divmod(content[content.index(_CODESTREAM) + 42], 128)  # the first component's Ssiz
    if signed:
        samples = (samples.astype(np.int64) + 2**precision).astype(f"u{samples.itemsize}")
    return Picture.of(samples, precision + 1 if precision != 15 or signed else None)
