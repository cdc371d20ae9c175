import json

import cv2
import numpy as np
import pytest

from cytolab.data.demo import SIDE, draw_cell
from cytolab.errors import CytolabError
from cytolab.segmentation.fields import finding
from cytolab.segmentation.fields.finding import cut_crops, describe_crops, find_cells, stain_of
from cytolab.segmentation.fields.outputs import annotated_picture, class_colours, geojson

GLASS, RED, CYTOPLASM, CHROMATIN = (235, 232, 230), (205, 150, 150), (200, 180, 225), (85, 35, 150)


def smear(*discs):
    rgb = np.full((400, 500, 3), GLASS, np.uint8)
    red_cells = [(RED, x, y, 22) for x in range(30, 500, 62) for y in (30, 200, 370)]
    for colour, x, y, radius in [*red_cells, (CHROMATIN, 450, 300, 6), *discs]:  # and a platelet
        cv2.circle(rgb, (x, y), radius, colour, -1)
    return cv2.GaussianBlur(rgb, (0, 0), 1)


@pytest.fixture(scope="module")
def crops():
    random = np.random.default_rng(0)
    return [draw_cell(grade % 4, np.zeros(3), random)[0] for grade in range(12)]


@pytest.fixture(scope="module")
def field(crops):
    return np.vstack([np.hstack(crops[start : start + 4]) for start in (0, 4, 8)])


@pytest.mark.parametrize("zoom", [0.5, 1, 2])
def test_touching_cells_are_split_lobes_are_joined_and_red_cells_ignored(zoom):
    pair = [(colour, x, 110, radius) for colour, radius in ((CYTOPLASM, 31), (CHROMATIN, 27)) for x in (100, 151)]
    lobed = [(CYTOPLASM, 300, 270, 46), *((CHROMATIN, x, y, 14) for x, y in ((282, 260), (318, 260), (300, 290)))]
    cells = find_cells(cv2.resize(smear(*pair, *lobed), None, fx=zoom, fy=zoom), "giemsa")
    places = np.array(sorted((cell.x, cell.y) for cell in cells)) / zoom
    assert places == pytest.approx(np.array([(100, 110), (151, 110), (300, 270)]), abs=4)
    assert np.array(cells[-1].box) / zoom == pytest.approx([254, 224, 346, 316], abs=6)


def test_a_field_with_no_cells_gives_none():
    noise = np.random.default_rng(0).normal(220, 4, (200, 200, 3)).astype(np.uint8)
    for rgb in (smear(), noise, noise * 0, noise[:2], noise[..., 0]):
        assert find_cells(rgb, "giemsa") == find_cells(noise, "pap") == []
    assert geojson([], [], ["a"])["features"] == [] and np.array_equal(annotated_picture(noise, [], [], ["a"]), noise)


def test_pap_cells_are_found_where_they_were_put(field):
    tiles = np.array([(cell.x, cell.y) for cell in find_cells(field, "pap")]) / SIDE - 0.5
    assert len(np.unique(tiles.round() + 0.0, axis=0)) == len(tiles) == 12 and abs(tiles - tiles.round()).max() < 0.1


@pytest.mark.parametrize("zoom", [1, 3])
def test_crops_come_at_the_scale_of_training(crops, field, zoom):
    rgb = cv2.resize(field, None, fx=zoom, fy=zoom)
    cut = cut_crops(rgb, find_cells(rgb, "pap"), describe_crops(crops), 1 / zoom)
    assert {crop.shape for crop in cut} == {crops[0].shape}
    assert (np.array(cut)[..., 1] < 120).mean() == pytest.approx((np.array(crops)[..., 1] < 120).mean(), rel=0.1)


def test_the_stain_is_given_or_judged_once_from_the_crops(crops):
    blood = [smear((CYTOPLASM, 250, 110, 31), (CHROMATIN, 250, 110, 22))[60:160, 200:300]]
    assert [describe_crops(own)["stain"] for own in (crops, blood)] == ["pap", "giemsa"]
    given = describe_crops(blood, "pap", 0.2)
    assert (stain_of(given), given["pixel_size"]) == ("pap", 0.2)
    assert [stain_of({"giemsa": old}) for old in (0.0, 1.0)] == ["pap", "giemsa"]
    with pytest.raises(CytolabError, match="pap or giemsa"):
        find_cells(blood[0], "auto")


@pytest.mark.parametrize("stain", ["pap", "giemsa"])
@pytest.mark.parametrize("shift", [0, 1, 9])
def test_tiles_lose_no_cell_and_count_one_on_a_border_once(stain, shift, monkeypatch):
    monkeypatch.setattr(finding, "_TILE", 320)  # borders at 200 and 400
    monkeypatch.setattr(finding, "_MARGIN", 60)
    places = [(x + shift, y - shift) for y in range(100, 400, 100) for x in range(100, 600, 100)]
    rgb = np.full((400, 600, 3), GLASS, np.uint8)
    for colour, radius in ((CYTOPLASM, 24), (CHROMATIN, 13)):
        for place in places:
            cv2.circle(rgb, place, radius, colour, -1)
    cells = find_cells(cv2.GaussianBlur(rgb, (0, 0), 1), stain)
    assert np.array(sorted((cell.x, cell.y) for cell in cells)) == pytest.approx(np.array(sorted(places)), abs=1.5)
    assert all(44 <= cell.box[2] - cell.box[0] <= 54 and 44 <= cell.box[3] - cell.box[1] <= 54 for cell in cells)


def test_a_field_of_over_16_megapixels_keeps_its_smallest_cells():
    rgb = np.full((4004, 4004, 3), GLASS, np.uint8)
    places = [(x, y) for x in (30, 2002, 3970) for y in (30, 2002, 3970)]
    for colour, radius in ((CYTOPLASM, 9), (CHROMATIN, 5)):
        for place in places:
            cv2.circle(rgb, place, radius, colour, -1)
    found = sorted((cell.x, cell.y) for cell in find_cells(rgb, "giemsa"))
    assert np.array(found) == pytest.approx(np.array(places), abs=1.5)


def test_a_model_of_close_cut_cells_gets_close_cut_cells(crops, field):
    description = describe_crops([crop[place:, : SIDE - 12 + place] for place, crop in enumerate(crops)])
    cells = find_cells(field, "pap")
    for cell, crop in zip(cells, cut_crops(field, cells, description, 1), strict=True):
        left, top, right, bottom = cell.box
        assert np.array_equal(crop, field[top:bottom, left:right])


def test_geojson_and_picture_show_each_cell_in_the_colour_of_its_class(field):
    cells, classes = find_cells(field, "pap")[:2], ["Normal", "HSIL"]
    labels, colour = ["HSIL", "not scored"], class_colours(classes)["HSIL"]
    text = json.dumps(geojson(cells, labels, classes, [{"p": np.float32(0.5)}, {"p": np.nan}]), allow_nan=False)
    first, second = json.loads(text)["features"]
    (ring,) = first["geometry"]["coordinates"]
    assert ring[0] == ring[-1] and cv2.pointPolygonTest(np.float32(ring), (cells[0].x, cells[0].y), False) > 0
    assert first["properties"]["classification"] == {"name": "HSIL", "color": list(colour)}
    assert (first["properties"]["measurements"], second["properties"]["measurements"]) == ({"p": 0.5}, {})
    x, y = max(ring, key=lambda corner: corner[1])
    assert tuple(annotated_picture(field, cells, labels, classes)[int(y), int(x)]) == colour
