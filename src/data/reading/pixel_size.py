"""The size of a pixel, where an image's file states it."""

import html
import re
import warnings
from pathlib import Path

from PIL import Image
from PIL.TiffImagePlugin import IMAGEDESCRIPTION, X_RESOLUTION

from .images import is_dicom

_MICRONS = {"nm": 1e-3, "mm": 1e3, **dict.fromkeys(("µm", "μm", "um", "micron", "microns", r"\u00B5m"), 1.0)}
# Resolution tags are mostly a screen's, printer's or flatbed scanner's, whose finest, 9,600 dpi, is 2.6 µm.
_MICROSCOPIC = 0.01, 2.5


def read_pixel_size(path: Path | str) -> float | None:
    """A pixel's width in µm. None if the file does not say, or is unreadable."""
    try:
        size = _of_dicom(Path(path)) if is_dicom(Path(path)) else _of_picture(Path(path))
    except Exception:  # readers raise every kind of error on odd tags, and `read_pixels` reports a broken file
        return None
    return size if size and 0 < size < float("inf") else None


def _of_dicom(path: Path) -> float | None:
    import pydicom

    elements = pydicom.dcmread(path, stop_before_pixels=True, force=True).iterall()  # a microscope's is nested
    return next((1e3 * float(element.value[1]) for element in elements if element.keyword == "PixelSpacing"), None)


def _of_picture(path: Path) -> float | None:
    with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
        tags, dpi = dict(getattr(file, "tag_v2", {})), file.info.get("dpi")
    raw = tags.get(IMAGEDESCRIPTION, "").encode("latin-1")  # as Pillow decoded it; OME is UTF-8
    text = html.unescape(raw.decode(errors="replace").replace("\ufffdm", "µm"))
    if ome := re.search(r"""\bPhysicalSizeX=["'](.+?)["']""", text):
        unit = re.search(r"""\bPhysicalSizeXUnit=["'](.+?)["']""", text)
        return float(ome[1]) * _MICRONS[unit[1] if unit else "µm"]
    if (unit := re.search(r"(?s)^ImageJ=.*\nunit=(\S+)", text)) and unit[1] in _MICRONS:
        return _MICRONS[unit[1]] / float(tags[X_RESOLUTION])
    size = 25400 / float(dpi[0]) if dpi and dpi[0] else 0
    return size if _MICROSCOPIC[0] <= size <= _MICROSCOPIC[1] else None
