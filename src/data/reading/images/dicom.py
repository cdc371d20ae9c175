"""DICOM images, as a viewer shows them. This is also a decoding plugin of pydicom's, for imagecodecs."""

import warnings
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut, apply_windowing, get_decoder, pixel_array

from .depth import stretched, value_range
from .picture import Picture, UnreadableImage, check_extent, slide_error

_PLUGIN = "cytolab"
_DECODERS = {
    # The colours stay as they are stored, since pydicom converts them.
    **dict.fromkeys(
        (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1),
        lambda frame, space: imagecodecs.jpeg_decode(frame, colorspace=space, outcolorspace=space),
    ),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, lambda frame, _: imagecodecs.jpegls_decode(frame)),
    **dict.fromkeys(
        (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K),
        lambda frame, _: imagecodecs.jpeg2k_decode(frame),
    ),
}


def read_dicom(path: Path) -> Picture:
    with warnings.catch_warnings(action="ignore"):  # of the many small breaches of the standard
        file = pydicom.dcmread(path, force=True)
        if "Rows" not in file:
            raise UnreadableImage(f"{path} is not a DICOM image; replace or remove it")
        frames = int(file.get("NumberOfFrames") or 1)
        if frames > 1 and file.get("SOPClassUID") == uid.VLWholeSlideMicroscopyImageStorage:
            raise slide_error(path)
        check_extent(path, file.Rows * file.Columns, frames)
        plugin = _PLUGIN if file.file_meta.get("TransferSyntaxUID") in _DECODERS else ""
        pixels = pixel_array(file, decoding_plugin=plugin)
        profile = _holder(file, "ICCProfile").get("ICCProfile")
        if file.PhotometricInterpretation == "PALETTE COLOR":
            return Picture.of(apply_color_lut(pixels, file), file.RedPaletteColorLookupTableDescriptor[2], profile)
        depth = None if file.get("BitsStored") in (16, 32) else file.get("BitsStored")
        return Picture.of(pixels, depth, profile) if pixels.ndim == 3 else _grey(file, pixels, depth)


def _grey(file: Dataset, pixels: np.ndarray, depth: int | None) -> Picture:
    """The standard's steps: modality, values of interest, and white as the highest value."""
    inverted = file.PhotometricInterpretation == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE"
    rescale, window = _holder(file, "RescaleSlope"), _holder(file, "WindowWidth")
    modality, interest = file.get("ModalityLUTSequence"), _holder(file, "VOILUTSequence").get("VOILUTSequence")
    slope = float(rescale.get("RescaleSlope") or 1)
    windowed = window.get("WindowWidth") and window.get("WindowCenter") is not None
    if not (modality or interest or windowed):
        inverted ^= slope < 0
        if pixels.dtype.kind == "u" and inverted:
            return Picture.of(2**file.BitsStored - 1 - pixels, file.BitsStored)
        if not inverted and pixels.min() >= 0:
            return Picture.of(pixels, depth if pixels.dtype.kind == "u" else None)
    # A table over the stored values spares a float copy of a large film.
    if pixels.itemsize > 2:
        stored, place = np.unique(pixels, return_inverse=True)
    else:
        stored = np.arange(2 ** (8 * pixels.itemsize)).astype(pixels.dtype)
        place = pixels.view(f"{pixels.dtype.byteorder}u{pixels.itemsize}")
    values = _look_up(stored, modality[0]) if modality else stored * slope + float(rescale.get("RescaleIntercept") or 0)
    if interest:
        shown = stretched(_look_up(values, interest[0]), 0, 2 ** interest[0].LUTDescriptor[2] - 1, 65535)
    elif windowed:
        screen = Dataset()  # pydicom windows to the range of the stored values
        screen.PhotometricInterpretation, screen.BitsStored, screen.PixelRepresentation = "MONOCHROME2", 16, 0
        screen.WindowCenter, screen.WindowWidth = window.WindowCenter, window.WindowWidth
        screen.VOILUTFunction = window.get("VOILUTFunction") or "LINEAR"
        shown = np.rint(apply_windowing(values, screen))
    elif modality:
        shown = stretched(values, 0, 2 ** modality[0].LUTDescriptor[2] - 1, 65535)
    else:
        shown = stretched(stored, *value_range(pixels), 65535)
    return Picture((65535 - shown if inverted else shown).astype(np.uint16)[place], 16)


def _holder(file: Dataset, keyword: str) -> Dataset:
    """Enhanced and microscopy images nest what others keep at the top."""
    groups = [*file.get("PerFrameFunctionalGroupsSequence", ()), *file.get("SharedFunctionalGroupsSequence", ())]
    nested = [item for group in groups for element in group if element.VR == "SQ" for item in element.value]
    return next((own for own in (file, *nested, *file.get("OpticalPathSequence", ())) if own.get(keyword)), file)


def _look_up(values: np.ndarray, item: Dataset) -> np.ndarray:
    """pydicom's own functions wrap round in a table of over 256 bytes, and refuse some depths."""
    (entries, first, _), table = item.LUTDescriptor, item.LUTData
    if isinstance(table, bytes):
        order = ">" if item.original_encoding[1] is False else "<"
        table = np.frombuffer(table, f"{order}u2" if len(table) >= 2 * (entries or 2**16) else "u1")
    return np.take(table, np.rint(values).astype(np.int64) - first, mode="clip").astype(np.float64)


def is_available(syntax: str) -> bool:
    return syntax in _DECODERS


def decode_frame(frame: bytes, runner: Any) -> bytearray:
    pixels = _DECODERS[runner.transfer_syntax](frame, "RGB" if runner.samples_per_pixel == 3 else None)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    runner.set_option("planar_configuration", 0)
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # JPEG 2000 undoes these itself
        runner.set_option("photometric_interpretation", "RGB")
    return bytearray(pixels.tobytes())


for _syntax in _DECODERS:
    get_decoder(_syntax).add_plugin(_PLUGIN, (__name__, "decode_frame"))
