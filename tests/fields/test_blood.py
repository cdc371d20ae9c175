"""Finding the cells of blood, which needs no training."""

import cv2
import numpy as np
import pytest

from cytolab.data.demo import draw_cell
from cytolab.data.fields.scenes import Scene
from cytolab.data.reading.images import InMemory
from cytolab.inference.fields.locating import Locator, locator_for
from cytolab.segmentation.fields.crops import describe_crops, stain_of

GLASS, RED, CYTOPLASM, CHROMATIN = (235, 232, 230), (205, 150, 150), (200, 180, 225), (85, 35, 150)
CROPS = {"width": 100, "height": 100, "fitted": 0, "stain": "giemsa"}


def smear(*discs):
    rgb = np.full((400, 500, 3), GLASS, np.uint8)
    red_cells = [(RED, x, y, 22) for x in range(30, 500, 62) for y in (30, 200, 370)]
    for colour, x, y, radius in [*red_cells, (CHROMATIN, 450, 300, 6), *discs]:  # and a platelet
        cv2.circle(rgb, (x, y), radius, colour, -1)
    return cv2.GaussianBlur(rgb, (0, 0), 1)


def find(rgb):
    locator, scene = locator_for(CROPS, None, None, None), Scene(InMemory("field", rgb))
    return locator.joined([locator.cells(scene, tile, 1)[0] for tile in locator.tiles(scene.box())], 1)


@pytest.mark.parametrize("zoom", [0.5, 1, 2])
def test_touching_cells_are_split_lobes_are_joined_and_red_cells_ignored(zoom):
    pair = [(colour, x, 110, radius) for colour, radius in ((CYTOPLASM, 31), (CHROMATIN, 27)) for x in (100, 151)]
    lobed = [(CYTOPLASM, 300, 270, 46), *((CHROMATIN, x, y, 14) for x, y in ((282, 260), (318, 260), (300, 290)))]
    cells = find(cv2.resize(smear(*pair, *lobed), None, fx=zoom, fy=zoom)).sort_values("x")
    assert cells[["x", "y"]].to_numpy() / zoom == pytest.approx(np.array([(100, 110), (151, 110), (300, 270)]), abs=4)
    outline = cells["outline"].iloc[-1] / zoom
    assert [*outline.min(axis=0), *outline.max(axis=0)] == pytest.approx([254, 224, 346, 316], abs=6)
    assert all(cv2.isContourConvex(np.float32(own)) for own in cells["outline"])  # and so never crosses itself


def test_a_field_with_no_cells_gives_none():
    noise = np.random.default_rng(0).normal(220, 4, (200, 200, 3)).astype(np.uint8)
    assert all(find(rgb).empty for rgb in (smear(), noise, noise * 0, noise[:2], noise[..., 0]))


@pytest.mark.parametrize("shift", [0, 1, 9])
def test_tiles_lose_no_cell_and_count_one_on_a_border_once(shift, monkeypatch):
    monkeypatch.setattr(Locator, "tile", 200)
    monkeypatch.setattr(Locator, "margin", 60)
    places = [(x + shift, y - shift) for y in range(100, 400, 100) for x in range(100, 600, 100)]
    rgb = np.full((400, 600, 3), GLASS, np.uint8)
    for colour, radius in ((CYTOPLASM, 24), (CHROMATIN, 13)):
        for place in places:
            cv2.circle(rgb, place, radius, colour, -1)
    found = find(cv2.GaussianBlur(rgb, (0, 0), 1))[["x", "y"]].round().to_numpy().tolist()
    assert np.array(sorted(found)) == pytest.approx(np.array(sorted(places)), abs=1.5)


def test_the_stain_is_given_or_judged_once_from_the_crops():
    random = np.random.default_rng(0)
    pap = [draw_cell(grade % 4, np.zeros(3), random)[0] for grade in range(12)]
    blood = [smear((CYTOPLASM, 250, 110, 31), (CHROMATIN, 250, 110, 22))[60:160, 200:300]]
    assert [describe_crops(own)["stain"] for own in (pap, blood)] == ["pap", "giemsa"]
    given = describe_crops(blood, "pap", 0.2)
    assert (stain_of(given), given["pixel_size"]) == ("pap", 0.2)
    assert [stain_of({"giemsa": old}) for old in (0.0, 1.0)] == ["pap", "giemsa"]
