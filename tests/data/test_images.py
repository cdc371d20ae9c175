import io
import pickle
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import set_pixel_data

from cytolab import CytolabError
from cytolab.data.reading import images
from cytolab.data.reading.arrays import samples_of_images
from cytolab.data.reading.checking import check_images, depth_of, pixel_digest
from cytolab.data.reading.images import FORMAT_1, IMAGE_SUFFIXES, read_pixels, read_rgb
from cytolab.data.reading.masks import read_cell_mask

RGB = np.random.default_rng(0).integers(0, 256, (21, 30, 3), dtype=np.uint8)
RGB[0, 0] = 255
GREY = RGB[..., 0].copy()
BLUE_GREEN_RED = {"Color": [0xFFFF, 0xFF00FF, -0xFFFF01]}
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LINEAR = imagecodecs.cms_profile(
    "rgb", whitepoint=[0.3127, 0.329], primaries=[0.64, 0.33, 0.3, 0.6, 0.15, 0.06], gamma=1.0
)


def save_with_opencv(path, rgb):
    import cv2

    path.write_bytes(cv2.imencode(path.suffix, rgb[..., ::-1])[1].tobytes())


def at_depth(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def with_alpha(pixels, opaque):
    return np.dstack([pixels, np.full(pixels.shape[:2], opaque, pixels.dtype)])


def with_hot_pixel(pixels, value):
    """Where it was white already."""
    pixels = pixels.copy()
    pixels.flat[pixels.argmax()] = value
    return pixels


def save_dicom(path, pixels, interpretation, bits=8, syntax=None, frame=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    set_pixel_data(file, pixels, interpretation, bits)
    file.update(tags)
    if syntax:
        file.file_meta.TransferSyntaxUID, file.PixelData = syntax, encapsulate([bytes(frame)])
        file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
    file.save_as(path, enforce_file_format=True)


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


def lookup_table(values, first, bits):
    table = item()
    table[0].add_new("LUTDescriptor", "US", [len(values), first, bits])
    table[0].add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return table


def save_pages(path, *pages, **options):
    with tifffile.TiffWriter(path) as file:
        for page in pages:
            file.write(page, metadata=None, **options)


def save_channels(path, channels, **options):
    tifffile.imwrite(path, np.moveaxis(channels, 2, 0), photometric="minisblack", **options)


def jpeg2000(pixels, bits, container="j2k"):
    return imagecodecs.jpeg2k_encode(pixels, bitspersample=bits, reversible=True, codecformat=container)


def lossless_jpeg(pixels, bits):
    space = "RGB" if pixels.ndim == 3 else None
    return imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=bits, colorspace=space, outcolorspace=space)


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
    "10.tif": lambda path: tifffile.imwrite(path, at_depth(RGB, 10), compression="lzw"),
    "14.tif": lambda path: tifffile.imwrite(path, at_depth(RGB, 14), bigtiff=True),
    "hot.tif": lambda path: tifffile.imwrite(path, with_hot_pixel(at_depth(RGB, 12), 65535)),
    "float.tif": lambda path: tifffile.imwrite(path, with_hot_pixel(RGB / 255, 1.02), photometric="rgb"),
    "rgba16.tif": lambda path: tifffile.imwrite(path, with_alpha(at_depth(RGB, 12), 65535)),
    "rgba16.png": lambda path: path.write_bytes(imagecodecs.png_encode(with_alpha(at_depth(RGB, 12), 4095))),
    "16.ppm": lambda path: save_with_opencv(path, at_depth(RGB, 12)),
    "8.j2k": lambda path: Image.fromarray(RGB).save(path),
    "12.jp2": lambda path: path.write_bytes(jpeg2000(at_depth(RGB, 12), 12, "jp2")),
    "16.j2k": lambda path: path.write_bytes(jpeg2000(at_depth(RGB, 16), 16)),
    "a.avif": lambda path: path.write_bytes(imagecodecs.avif_encode(RGB, level=100, numthreads=1, speed=10)),
    "srgb.png": lambda path: Image.fromarray(RGB).save(path, icc_profile=SRGB),
    "damaged profile.png": lambda path: Image.fromarray(RGB).save(path, icc_profile=SRGB[:100]),
    "tiff.png": lambda path: tifffile.imwrite(path, at_depth(RGB, 12)),
    "thumbnail.tif": lambda path: save_pages(path, RGB, RGB[::2, ::2]),
    "thumbnail first.tif": lambda path: save_pages(path, RGB[:4, :4], RGB),
    "a.ome.tif": lambda path: save_channels(path, at_depth(RGB, 12), metadata={"axes": "CYX"}),
    "bgr.ome.tif": lambda path: save_channels(
        path, RGB[..., ::-1], metadata={"axes": "CYX", "Channel": BLUE_GREEN_RED}
    ),
    "imagej.tif": lambda path: save_channels(path, RGB, imagej=True, metadata={"axes": "CYX"}),
    "lossless.dcm": lambda path: save_dicom(path, RGB, "RGB", 8, uid.JPEGLosslessSV1, lossless_jpeg(RGB, 8)),
    "ls.dcm": lambda path: save_dicom(path, RGB, "RGB", 8, uid.JPEGLSLossless, imagecodecs.jpegls_encode(RGB)),
    "j2k.dcm": lambda path: save_dicom(
        path, deep := at_depth(RGB, 12), "RGB", 12, uid.JPEG2000Lossless, jpeg2000(deep, 12)
    ),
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
    "inverted.tif": lambda path: tifffile.imwrite(path, 255 - GREY, photometric="miniswhite"),
    "inverted16.tif": lambda path: tifffile.imwrite(path, ~at_depth(GREY, 16), photometric="miniswhite"),
    "signed.tif": lambda path: tifffile.imwrite(path, at_depth(GREY, 14).astype(np.int16)),
    "alpha16.png": lambda path: path.write_bytes(imagecodecs.png_encode(with_alpha(at_depth(GREY, 16), 65535))),
    "10.dcm": lambda path: save_dicom(path, at_depth(GREY, 10), "MONOCHROME2", 10),
    "lossless.dcm": lambda path: save_dicom(
        path, deep := at_depth(GREY, 14), "MONOCHROME2", 14, uid.JPEGLosslessSV1, lossless_jpeg(deep, 14)
    ),
    "inverse shape.dcm": lambda path: save_dicom(path, 255 - GREY, "MONOCHROME2", PresentationLUTShape="INVERSE"),
    "negative slope.dcm": lambda path: save_dicom(path, 255 - GREY, "MONOCHROME2", RescaleSlope=-1, RescaleIntercept=0),
    "inverted.dcm": lambda path: save_dicom(path, 4095 - GREY * np.uint16(16), "MONOCHROME1", 12),
}


@pytest.mark.parametrize("name", COLOUR_FORMS)
def test_each_lossless_colour_form_reads_the_same(name, tmp_path):
    COLOUR_FORMS[name](tmp_path / name)
    np.testing.assert_array_equal(read_rgb(tmp_path / name), RGB)
    assert Path(name).suffix.lower() in {"", *IMAGE_SUFFIXES}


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


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "webp", "j2k", "avif"])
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
    with pytest.raises(CytolabError, match=r"whole-slide.*cytolab predict"):
        read_rgb(tmp_path / "slide.svs")
    Image.fromarray(RGB).save(tmp_path / "a.png")
    monkeypatch.setattr(images.picture, "MAX_PIXELS", 600)
    with pytest.raises(CytolabError, match="over 600 pixels"):
        read_rgb(tmp_path / "a.png")


def test_pages_that_are_no_thumbnails_or_colours_are_refused(tmp_path):
    save_pages(tmp_path / "cells.tif", RGB, RGB[:18, :14])
    save_channels(tmp_path / "z.ome.tif", RGB, metadata={"axes": "ZYX"})
    save_channels(tmp_path / "two.ome.tif", RGB[..., :2], metadata={"axes": "CYX"})
    save_pages(tmp_path / "pyramid.tif", RGB, RGB[::2, ::2], tile=(16, 16))
    for name, cause in {"cells": "2 pages", "z.ome": "3 pages", "two.ome": "2 channels", "pyramid": "slide"}.items():
        with pytest.raises(CytolabError, match=f"{name}.tif (is|has) .*{cause}"):
            read_rgb(tmp_path / f"{name}.tif")


def test_heic_is_read_upright():
    """The file stores red above blue, 64 wide and 32 high, and asks for a quarter turn clockwise."""
    rgb = read_rgb(Path(__file__).with_name("turned.heic"))
    assert rgb.shape == (64, 32, 3)
    np.testing.assert_allclose(rgb[32, [4, 28]], [[40, 60, 200], [200, 60, 40]], atol=4)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns(orientation, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", at_depth(RGB, 16), extratags=[(274, "H", 1, orientation)])
    image = Image.fromarray(RGB)
    image.getexif()[274] = orientation
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.tif"), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("form", ["8.png", "16.png", "12.tif", "premultiplied.tif"])
def test_what_is_transparent_lies_on_white(form, tmp_path):
    rgba, path = np.dstack([RGB, GREY[::-1]]), tmp_path / form
    opacity = rgba[..., 3:] / 255
    if form == "premultiplied.tif":
        samples = at_depth(np.dstack([RGB * opacity, rgba[..., 3]]), 16)
        tifffile.imwrite(path, samples, extrasamples=["assocalpha"])
    elif form == "12.tif":
        tifffile.imwrite(path, at_depth(rgba, 12))
    else:
        path.write_bytes(imagecodecs.png_encode(rgba if form == "8.png" else at_depth(rgba, 16)))
    expected = Image.alpha_composite(Image.new("RGBA", (30, 21), "white"), Image.fromarray(rgba)).convert("RGB")
    np.testing.assert_allclose(read_rgb(path), expected, atol=form != "8.png")


DARK = RGB // 20
DECLARING = {
    "packed.tif": lambda path: tifffile.imwrite(path, at_depth(DARK, 12), bitspersample=12),
    "maximum.tif": lambda path: tifffile.imwrite(path, at_depth(DARK, 12), extratags=[(281, "H", 3, [4095] * 3)]),
    "a.ome.tif": lambda path: tifffile.imwrite(path, at_depth(DARK, 14), metadata={"SignificantBits": 14}),
    "a.j2k": lambda path: path.write_bytes(jpeg2000(at_depth(DARK, 12), 12)),
    "a.dcm": lambda path: save_dicom(path, at_depth(DARK, 14), "RGB", 14),
    "a.ppm": lambda path: path.write_bytes(b"P6 30 21 4095\n" + at_depth(DARK, 12).astype(">u2").tobytes()),
}


@pytest.mark.parametrize("name", DECLARING)
def test_a_dark_image_stays_dark_at_its_declared_depth(name, tmp_path):
    DECLARING[name](tmp_path / name)
    checked = check_images(samples_of_images(tmp_path / name), False, depth=10)
    np.testing.assert_array_equal(read_rgb(checked.table["path"][0]), DARK)
    assert not checked.notes


def checked_files(folder, arrays, depth=None):
    for number, pixels in enumerate(arrays):
        tifffile.imwrite(folder / f"{number}.tif", pixels, photometric="rgb")
    return check_images(samples_of_images([folder / f"{n}.tif" for n in range(len(arrays))]), False, depth=depth)


def assert_reads_as(samples, expected):
    for row, rgb in zip(samples.table.itertuples(), expected, strict=True):
        np.testing.assert_array_equal(read_rgb(pickle.loads(pickle.dumps(row.path))), rgb)
        assert row.digest == pixel_digest(rgb)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("held", ["in files", "in memory"])
def test_a_data_set_has_one_depth_whatever_its_dark_images_and_hot_pixels(bits, held, tmp_path):
    expected = [RGB, RGB, RGB // 4, DARK, RGB // 2]
    arrays = [at_depth(rgb, bits) for rgb in expected]
    arrays[1] = with_hot_pixel(arrays[1], 65535)
    samples = checked_files(tmp_path, arrays) if held == "in files" else check_images(samples_of_images(arrays), False)
    assert_reads_as(samples, expected)
    assert depth_of(samples.table["path"]) == bits
    assert f"5 as {bits}-bit" in samples.notes[0]


def test_one_cell_from_five_cameras_is_one_picture(tmp_path):
    samples = checked_files(tmp_path, [RGB, *(at_depth(RGB, bits) for bits in (10, 12, 14, 16))])
    assert_reads_as(samples, [RGB] * 5)
    assert depth_of(samples.table["path"]) is None


def test_a_models_depth_holds_for_the_images_that_fit_it(tmp_path):
    samples = checked_files(tmp_path, [at_depth(DARK, 12), at_depth(RGB, 16), RGB], depth=12)
    assert_reads_as(samples, [DARK, RGB, RGB])
    assert "do not fit the 12 bits" in samples.notes[1]


def test_format_1_goes_by_the_brightest_pixel(tmp_path):
    ten, hot = at_depth(RGB, 10), with_hot_pixel(at_depth(RGB, 12), 4096)
    assert_reads_as(checked_files(tmp_path, [ten, hot], FORMAT_1), [(ten >> 4).astype("u1"), (hot >> 8).astype("u1")])


def encoded_as_srgb(linear):
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "8.tif", "16.tif", "a.dcm", "a.jp2", "grey.png"])
def test_a_colour_profile_is_converted_to_srgb(name, tmp_path):
    path, stored = tmp_path / name, RGB
    if name == "16.tif":
        tifffile.imwrite(path, at_depth(RGB, 16), iccprofile=LINEAR)
    elif name == "a.dcm":
        save_dicom(path, RGB, "RGB", OpticalPathSequence=item(ICCProfile=LINEAR))
    elif name == "a.jp2":
        path.write_bytes(imagecodecs.jpeg2k_encode(RGB, reversible=True, codecformat="jp2", iccprofile=LINEAR))
    else:
        grey = name == "grey.png"
        profile = imagecodecs.cms_profile("gray", gamma=1.0) if grey else LINEAR
        Image.fromarray(GREY if grey else RGB).save(path, icc_profile=profile)
        stored = np.asarray(Image.open(io.BytesIO(path.read_bytes())).convert("RGB"))
        np.testing.assert_array_equal(read_rgb(samples_of_images(Image.open(path)).table["path"][0]), read_rgb(path))
        assert_reads_as(check_images(samples_of_images(path), False, depth=FORMAT_1), [stored])
    np.testing.assert_allclose(read_rgb(path), encoded_as_srgb(stored / 255), atol=2)


def test_a_profile_leaves_a_masks_codes_alone(tmp_path):
    codes = GREY % 3
    Image.fromarray(np.dstack([codes] * 3)).save(tmp_path / "mask.png", icc_profile=LINEAR)
    np.testing.assert_array_equal(read_cell_mask(tmp_path / "mask.png", codes.shape), codes)


STORED = at_depth(GREY, 10)
CURVE = np.rint(np.sqrt(np.arange(1024) / 1023) * 200)
WINDOW = {"WindowCenter": 500, "WindowWidth": 1001}
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -100}
WINDOWED = ((STORED * 2.0 - 100 - 499.5) / 1000 + 0.5).clip(0, 1)
SHOWN = {
    "window": (WINDOW | RESCALE, WINDOWED),
    "sigmoid": (WINDOW | {"VOILUTFunction": "SIGMOID"}, 1 / (1 + np.exp(-4 * (STORED - 500.0) / 1001))),
    "nested window": (
        {
            "SharedFunctionalGroupsSequence": item(
                FrameVOILUTSequence=item(**WINDOW), PixelValueTransformationSequence=item(**RESCALE)
            )
        },
        WINDOWED,
    ),
    "table of bytes": ({"VOILUTSequence": lookup_table(CURVE, 0, 8)}, CURVE[STORED] / 255),
    "table after rescale": (
        RESCALE | {"VOILUTSequence": lookup_table(CURVE * 16, 50, 12)},
        CURVE[(STORED.astype(int) * 2 - 150).clip(0, 1023)] * 16 / 4095,
    ),
    "modality table": ({"ModalityLUTSequence": lookup_table(CURVE * 257, 0, 16)}, CURVE[STORED] / 255),
}


@pytest.mark.parametrize("name", SHOWN)
def test_dicom_is_shown_by_the_standards_formulas(name, tmp_path):
    tags, expected = SHOWN[name]
    save_dicom(tmp_path / "a.dcm", STORED, "MONOCHROME2", 10, **tags)
    np.testing.assert_allclose(read_rgb(tmp_path / "a.dcm")[..., 0], expected * 255, atol=1)


@pytest.mark.parametrize(("bits", "white"), [(16, 65535), (8, 255)])
def test_a_dark_dicom_palette_stays_dark(bits, white, tmp_path):
    palette, tags = DARK.reshape(-1, 3)[:256], {}
    for colour, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, bits]
        tags[f"{colour}PaletteColorLookupTableData"] = (entries.astype("<u2") * (white // 255)).tobytes()
    save_dicom(tmp_path / "a.dcm", GREY, "PALETTE COLOR", **tags)
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.dcm"), palette[GREY])


@pytest.mark.parametrize(
    ("plain", "others"),
    [
        ("MR_small", ["MR_small_bigendian", "MR_small_jp2klossless", "MR_small_jpeg_ls_lossless"]),
        ("SC_rgb_rle", ["SC_rgb_jpeg_gdcm", "SC_rgb_rle_16bit"]),
    ],
)
def test_dicom_of_other_writers_reads_as_its_plain_copy(plain, others):
    folder = Path(pydicom.__file__).parent / "data/test_files"
    for other in others:
        np.testing.assert_array_equal(read_rgb(folder / f"{other}.dcm"), read_rgb(folder / f"{plain}.dcm"))
