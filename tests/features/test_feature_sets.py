import math

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import pdist
from skimage.measure import regionprops

from cytolab.data.demo import draw_cell
from cytolab.errors import CytolabError
from cytolab.features import FEATURE_SETS

# Drawn to have the counts and lengths of the thesis's worked example.
WORKED_EXAMPLE = """
.............
....ccccc....
...cccNNNN...
...cNNNNNcc..
..ccNNNNNccc.
.ccNNNNccccc.
.cccNccccc...
.ccccccccc...
.....ccc.....
.....cc......
.............
"""
Y, X = np.mgrid[-100:101, -100:101]


def measure(mask, name="herlev20", rgb=None, pixel_size=None):
    mask = mask.astype(np.uint8)
    rgb = np.array([[240, 240, 240], [100, 150, 200], [80, 20, 120]], np.uint8)[mask] if rgb is None else rgb
    return dict(zip(FEATURE_SETS[name].names, FEATURE_SETS[name](rgb, mask, pixel_size).tolist(), strict=True))


def disc(radius, x=0, y=0):
    return (np.hypot(X - x, Y - y) <= radius) * 1


def agrees(found, expected, **tolerance):
    return {name: found[name] for name in expected} == pytest.approx(expected, **tolerance)


def test_the_worked_example_of_the_thesis():
    found = measure(np.array([[".cN".index(mark) for mark in row] for row in WORKED_EXAMPLE.split()]), pixel_size=0.201)
    assert agrees(found, {"Narea": 0.768, "Carea": 1.818, "N/C": 0.297, "Cperim": 5.225, "Clong": 2.1}, abs=0.002)
    assert agrees(found, {"Nlong": 1.35, "Nround": 0.54, "Cshort": 1.66, "Celong": 0.79}, abs=0.005)


def test_discs():
    mask = disc(80) + disc(30, x=20)
    offset = 20 + 20 * 30**2 / (80**2 - 30**2)  # the cytoplasm's centroid moves away from the hole
    shape = {"Narea": math.pi * 900, "Nlong": 60, "Nshort": 60, "Nround": 1, "Clong": 160, "Celong": 1}
    assert agrees(measure(mask), shape | {"Cround": 1 - 900 / 6400, "Npos": 2 * offset / 160}, rel=0.005)
    assert agrees(measure(mask), {"Ncol": 49.34, "Ccol": 140.75, "Nmax": 0, "Cmin": 0}, abs=1e-3)
    assert agrees(measure(mask, "marrow23"), {"Nlobes": 1, "Nthick": 60, "Nsolid": 1, "Nelong": 1}, rel=0.03)


def test_rectangles():
    found = measure(((abs(X) <= 60) & (abs(Y) <= 25)) * 1 + ((abs(X) <= 20) & (abs(Y) <= 15)))
    expected = {"Narea": 41 * 31, "Nlong": 50, "Nshort": 2 * 40 * 30 / 50, "Nperim": 140, "Clong": 130, "Cperim": 340}
    assert agrees(found, expected | {"Carea": 121 * 51 - 41 * 31, "Npos": 0})


@pytest.mark.parametrize("degrees", [0, 17, 45, 90, 130])
def test_an_ellipse_at_any_angle(degrees):
    turned = (X + 1j * Y) * np.exp(1j * math.radians(degrees))
    found = measure(disc(95) + (np.hypot(turned.real / 80, turned.imag / 40) <= 1))
    assert agrees(found, {"Nlong": 160, "Nshort": 80, "Nelong": 0.5, "Nround": 0.5}, rel=0.015)


@pytest.mark.parametrize("name", FEATURE_SETS)
def test_turning_and_mirroring_change_nothing(name):
    random = np.random.default_rng(0)
    for grade in range(4):
        rgb, mask = draw_cell(grade, np.zeros(3), random)
        upright = measure(mask, name, rgb)
        for change in (np.rot90, np.fliplr, np.flipud, lambda image: image.swapaxes(0, 1)):
            changed = measure(change(mask), name, change(rgb))
            assert changed == (upright if name == "herlev20" else pytest.approx(upright, rel=0.02, abs=0.01))


def test_random_shapes_agree_with_plain_definitions():
    random = np.random.default_rng(1)
    for _ in range(10):
        relief = ndimage.gaussian_filter(random.normal(size=(40, 50)), 4)
        mask = sum(ndimage.binary_fill_holes(relief > np.quantile(relief, q)) * 1 for q in (0.4, 0.85))
        rgb = random.integers(0, 256, (40, 50, 3), np.uint8)
        found, nucleus, luma = measure(mask, rgb=rgb), mask == 2, rgb @ [299, 587, 114]
        around = ndimage.maximum_filter(luma, footprint=np.arange(9).reshape(3, 3) != 4, mode="constant")
        expected = {
            "Narea": regionprops(nucleus * 1)[0].area,
            "Ccol": luma[mask == 1].mean() / 1000,
            "Nlong": pdist(np.argwhere(nucleus)).max(),
            "Nperim": (nucleus & ~ndimage.binary_erosion(nucleus)).sum(),
            "Nmax": (luma > around)[nucleus].sum(),
        }
        assert agrees(found, expected, rel=1e-5)


def test_a_nucleus_in_several_parts_is_measured_as_one():
    mask = disc(90) + disc(20, x=-40) + disc(20, x=40) + disc(15, y=40)
    assert agrees(measure(mask), {"Narea": (mask == 2).sum(), "Nlong": 120})
    found = measure(mask, "marrow23")
    assert found["Nlobes"] == 3 and found["Nsolid"] < 0.7 and found["Nindent"] > 0.3


@pytest.mark.parametrize("name", FEATURE_SETS)
def test_lengths_and_areas_scale_as_their_units_say(name):
    mask = disc(60) + disc(20, x=10)
    pixels, microns = measure(mask, name), measure(mask, name, pixel_size=0.5)
    factors = [{"": 1, "µm": 0.5, "µm²": 0.25}[unit] for unit in FEATURE_SETS[name].units(0.5)]
    assert len(pixels) == int(name[-2:])
    assert list(microns.values()) == pytest.approx(np.multiply(list(pixels.values()), factors))


def test_marrow_colours_ignore_the_lamp_and_tell_blue_cytoplasm_from_orange():
    mask = (disc(60) + disc(30)).astype(np.uint8)
    blue, orange = (np.array([[240] * 3, c, [80, 20, 120]])[mask] for c in ([100, 130, 220], [220, 130, 100]))
    usual, dim, eosinophil = (measure(mask, "marrow23", rgb.astype(np.uint8)) for rgb in (blue, blue * 0.7, orange))
    assert agrees(dim, {name: usual[name] for name in ("Nbaso", "Cbaso", "Nblue", "Ceosin")}, abs=0.04)
    assert usual["Cbaso"] > eosinophil["Cbaso"] and usual["Ceosin"] < 0 < eosinophil["Ceosin"]


@pytest.mark.parametrize("name", FEATURE_SETS)
@pytest.mark.parametrize("mask, reason", [(X * 0, "empty"), (disc(9), "no nucleus"), (2 * disc(9), "no cytoplasm")])
def test_what_cannot_be_measured_is_refused(name, mask, reason):
    with pytest.raises(CytolabError, match=reason):
        measure(mask, name)
