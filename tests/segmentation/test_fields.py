import json

import cv2
import numpy as np
import pytest

from cytolab.data.demo import SIDE, draw_cell
from cytolab.errors import CytolabError
from cytolab.segmentation.fields.finding import cut_crops, describe_crops, field_scale, find_cells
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
    cells = find_cells(cv2.resize(smear(*pair, *lobed), None, fx=zoom, fy=zoom))
    places = np.array(sorted((cell.x, cell.y) for cell in cells)) / zoom
    assert places == pytest.approx(np.array([(100, 110), (151, 110), (300, 270)]), abs=4)
    assert np.array(cells[-1].box) / zoom == pytest.approx([254, 224, 346, 316], abs=6)


def test_a_field_with_no_cells_gives_none():
    noise = np.random.default_rng(0).normal(220, 4, (200, 200, 3)).astype(np.uint8)
    for rgb in (smear(), noise, noise * 0, noise[:2], noise[..., 0]):
        assert find_cells(rgb) == []
    assert find_cells(noise, "pap") == []
    assert geojson([], [], ["a"])["features"] == [] and np.array_equal(annotated_picture(noise, [], [], ["a"]), noise)


def test_pap_cells_are_found_where_they_were_put(field):
    tiles = np.array([(cell.x, cell.y) for cell in find_cells(field)]) / SIDE - 0.5
    assert len(np.unique(tiles.round() + 0.0, axis=0)) == len(tiles) == 12 and abs(tiles - tiles.round()).max() < 0.1


@pytest.mark.parametrize("zoom", [1, 3])
def test_crops_come_at_the_scale_of_training(crops, field, zoom):
    description, rgb = describe_crops(crops), cv2.resize(field, None, fx=zoom, fy=zoom)
    cells = find_cells(rgb)
    assert field_scale(cells, description) == (1 if zoom == 1 else pytest.approx(1 / zoom, rel=0.1))
    for scale in (None, 1 / zoom):
        cut = cut_crops(rgb, cells, description, scale)
        assert describe_crops(cut) == pytest.approx(description, rel=0.15)
    with pytest.raises(CytolabError, match="scale"):
        cut_crops(rgb, cells, description, 0)


def test_a_model_of_close_cut_cells_gets_close_cut_cells(crops, field):
    description = describe_crops([crop[place:, : SIDE - 12 + place] for place, crop in enumerate(crops)])
    cells = find_cells(field)
    for cell, crop in zip(cells, cut_crops(field, cells, description, 1), strict=True):
        left, top, right, bottom = cell.box
        assert np.array_equal(crop, field[top:bottom, left:right])


def test_geojson_and_picture_show_each_cell_in_the_colour_of_its_class(field):
    cells, classes = find_cells(field)[:2], ["Normal", "HSIL"]
    labels, colour = ["HSIL", "not scored"], class_colours(classes)["HSIL"]
    text = json.dumps(geojson(cells, labels, classes, [{"p": np.float32(0.5)}, {"p": np.nan}]), allow_nan=False)
    first, second = json.loads(text)["features"]
    (ring,) = first["geometry"]["coordinates"]
    assert ring[0] == ring[-1] and cv2.pointPolygonTest(np.float32(ring), (cells[0].x, cells[0].y), False) > 0
    assert first["properties"]["classification"] == {"name": "HSIL", "color": list(colour)}
    assert (first["properties"]["measurements"], second["properties"]["measurements"]) == ({"p": 0.5}, {})
    x, y = max(ring, key=lambda corner: corner[1])
    assert tuple(annotated_picture(field, cells, labels, classes)[int(y), int(x)]) == colour
