import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.pixels import set_pixel_data

from cytolab import CytolabError
from cytolab.data.reading import images
from cytolab.data.reading.images import read_pixels, read_rgb

RGB = np.random.default_rng(0).integers(0, 256, (21, 30, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def save_with_opencv(path, rgb):
    import cv2

    path.write_bytes(cv2.imencode(path.suffix, rgb[..., ::-1])[1].tobytes())


def save_dicom(path, pixels, interpretation, bits=8):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    set_pixel_data(file, pixels, interpretation, bits)
    file.save_as(path, enforce_file_format=True)


def save_turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(path, exif=exif)


COLOUR_FORMS = {
    "a.BMP": lambda path: Image.fromarray(RGB).save(path),
    "a.Tiff": lambda path: Image.fromarray(RGB).save(path, compression="tiff_lzw"),
    "a.webp": lambda path: Image.fromarray(RGB).save(path, lossless=True),
    "rgba.png": lambda path: Image.fromarray(RGB).convert("RGBA").save(path),
    "cmyk.tif": lambda path: Image.fromarray(RGB).convert("CMYK").save(path),
    "16.tif": lambda path: tifffile.imwrite(path, RGB * np.uint16(257), photometric="rgb"),
    "12.tif": lambda path: tifffile.imwrite(path, RGB * np.uint16(16), photometric="rgb"),
    "planes.tif": lambda path: tifffile.imwrite(path, RGB.transpose(2, 0, 1) * np.uint16(257), photometric="rgb"),
    "16.png": lambda path: save_with_opencv(path, RGB * np.uint16(257)),
    "12.png": lambda path: save_with_opencv(path, np.rint(RGB * (4095 / 255)).astype(np.uint16)),
    "turned.png": save_turned,
    "turned.tif": save_turned,
    "a.dcm": lambda path: save_dicom(path, RGB, "RGB"),
    "IM0001": lambda path: save_dicom(path, RGB, "RGB"),
    "tế bào [1], 细胞.png": lambda path: Image.fromarray(RGB).save(path),
}
GREY_FORMS = {
    "a.pgm": lambda path: Image.fromarray(GREY).save(path),
    "palette.png": lambda path: Image.fromarray(GREY).convert("P").save(path),
    "16.png": lambda path: Image.fromarray(GREY * np.uint16(257)).save(path),
    "12.tif": lambda path: tifffile.imwrite(path, GREY * np.uint16(16), byteorder=">"),
    "float.tif": lambda path: tifffile.imwrite(path, GREY / np.float32(255)),
    "inverted.dcm": lambda path: save_dicom(path, 4095 - GREY * np.uint16(16), "MONOCHROME1", 12),
}


@pytest.mark.parametrize("name", COLOUR_FORMS)
def test_each_lossless_colour_form_reads_the_same(name, tmp_path):
    COLOUR_FORMS[name](tmp_path / name)
    np.testing.assert_array_equal(read_rgb(tmp_path / name), RGB)


@pytest.mark.parametrize("name", GREY_FORMS)
def test_each_lossless_grey_form_reads_the_same(name, tmp_path):
    GREY_FORMS[name](tmp_path / name)
    np.testing.assert_array_equal(read_rgb(tmp_path / name), np.dstack([GREY] * 3))


@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_a_jpeg_reads_as_its_lossless_copy_and_is_turned_upright(subsampling, tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", subsampling=subsampling)
    Image.open(tmp_path / "a.jpg").save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.jpg"), read_rgb(tmp_path / "a.png"))
    save_turned(tmp_path / "turned.jpg")
    assert read_rgb(tmp_path / "turned.jpg").shape == RGB.shape


def test_sixteen_bit_colour_keeps_its_depth(tmp_path):
    deep = np.random.default_rng(1).integers(0, 65536, (8, 9, 3), dtype=np.uint16)
    save_with_opencv(tmp_path / "a.png", deep)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), deep)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "webp"])
def test_a_cut_off_file_is_named(suffix, tmp_path):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.tile(RGB, (4, 4, 1))).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(CytolabError, match=rf"cut\.{suffix}.*replace or remove"):
        read_rgb(path)


def test_stacks_slides_and_huge_images_are_refused(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([GREY] * 5))
    with pytest.raises(CytolabError, match="5 pages"):
        read_rgb(tmp_path / "stack.tif")
    with pytest.raises(CytolabError, match="whole-slide"):
        read_rgb(tmp_path / "slide.svs")
    Image.fromarray(RGB).save(tmp_path / "a.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 600)
    with pytest.raises(CytolabError, match="over 600 pixels"):
        read_rgb(tmp_path / "a.png")
