import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from cytolab.data.reading.pixel_size import read_pixel_size

RGB = np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"PhysicalSizeX": 0.25}},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeXUnit": "µm"}, "resolution": (72, 72)},
        {"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"}},
        {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "um"}},
        {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "µm"}},
        {"imagej": True, "resolution": (4000, 4000), "metadata": {"unit": "mm"}},
        {"resolution": (40000, 40000), "resolutionunit": "CENTIMETER"},
    ],
)
def test_a_tiff_gives_its_pixel_size(options, tmp_path):
    tifffile.imwrite(tmp_path / "field.tif", RGB, **options)
    assert read_pixel_size(tmp_path / "field.tif") == pytest.approx(0.25)


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg"])
def test_only_a_microscopes_resolution_counts(suffix, tmp_path):
    path = tmp_path / f"field.{suffix}"
    for dpi, expected in ((50800, pytest.approx(0.5)), (72, None), (300, None), (9600, None), (None, None)):
        Image.fromarray(RGB).save(path, **{"dpi": (dpi, dpi)} if dpi else {})
        assert read_pixel_size(path) == expected


def test_dicom_gives_millimetres(tmp_path):
    inner, outer = pydicom.Dataset(), pydicom.Dataset()
    inner.PixelSpacing = [0.0005, 0.0005]
    outer.PixelMeasuresSequence = [inner]
    for file in (inner, outer):
        file.save_as(tmp_path / "field.dcm", implicit_vr=True)
        assert read_pixel_size(tmp_path / "field.dcm") == pytest.approx(0.5)


def test_uncalibrated_and_broken_files_give_none(tmp_path):
    tifffile.imwrite(tmp_path / "imagej.tif", RGB, imagej=True, metadata={"unit": "pixel"})
    tifffile.imwrite(tmp_path / "zero.tif", RGB, ome=True, metadata={"PhysicalSizeX": 0})
    (tmp_path / "broken.png").write_text("notes")
    assert [read_pixel_size(path) for path in tmp_path.iterdir()] == [None] * 3
