"""Every form of marks gives the same cells."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cytolab.config import configure, plain
from cytolab.data.fields.cutting import nucleus_radius
from cytolab.data.loading import load_samples
from cytolab.errors import CytolabError

BOXES = {"a": [("HSIL", 20, 30, 60, 80), ("Normal", 100, 90, 150, 130)], "b": [("Normal", 40, 40, 90, 84)]}
NAMES = ["Normal", "HSIL"]


def load(root, **settings):
    return load_samples(plain(configure({"data": "folder", "data.root": root, **settings})[0]))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "images").mkdir()
    for seed, name in enumerate(BOXES):
        rgb = np.random.default_rng(seed).integers(256, size=(160, 200, 3), dtype=np.uint8)
        Image.fromarray(rgb).save(tmp_path / f"images/{name}.png")
    return tmp_path


def as_table(root):
    rows = [(f"{name}.png", *box) for name, boxes in BOXES.items() for box in boxes]
    table = pd.DataFrame(rows, columns=["Filename", "Class", "XMin", "YMin", "XMax", "YMax"])
    table.to_csv(root / "_annotations.csv", sep=";", index=False)


def as_geojson(root):
    for name, boxes in BOXES.items():
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [[[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]]]},
                "properties": {"classification": {"name": label}} if label else {},
            }
            for label, x0, y0, x1, y1 in [*boxes, (None, 0, 0, 200, 160)]
        ]
        (root / f"images/{name}.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def as_coco(root):
    content = {
        "images": [{"id": number, "file_name": f"{name}.png"} for number, name in enumerate(BOXES)],
        "categories": [{"id": number + 1, "name": name} for number, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": number, "category_id": NAMES.index(label) + 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for number, boxes in enumerate(BOXES.values())
            for label, x0, y0, x1, y1 in boxes
        ],
    }
    (root / "instances.json").write_text(json.dumps(content))


def as_voc(root):
    (root / "Annotations").mkdir()
    for name, boxes in BOXES.items():
        objects = "".join(
            f"<object><name>{label}</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
            "</bndbox></object>"
            for label, x0, y0, x1, y1 in boxes
        )
        (root / f"Annotations/{name}.xml").write_text(f"<annotation><filename>old.jpg</filename>{objects}</annotation>")


def as_yolo(root):
    (root / "labels").mkdir()
    (root / "data.yaml").write_text(f"names: {NAMES}")
    (root / "README.txt").write_text("1 2 3 4 5")
    for name, boxes in BOXES.items():
        lines = [
            f"{NAMES.index(label)} {(x0 + x1) / 400} {(y0 + y1) / 320} {(x1 - x0) / 200} {(y1 - y0) / 160}"
            for label, x0, y0, x1, y1 in boxes
        ]
        (root / f"labels/{name}.txt").write_text("\r\n".join(lines) + "\r\n\r\n")


@pytest.mark.parametrize("form", [as_table, as_geojson, as_coco, as_voc, as_yolo])
def test_every_form_gives_the_same_marks_and_crops(root, form):
    form(root)
    table = load(root).table.sort_values(["field", "x"])
    assert table[["label", "x", "y", "side"]].round(6).to_numpy().tolist() == [
        ["HSIL", 40, 55, 50],
        ["Normal", 125, 110, 50],
        ["Normal", 65, 62, 50],
    ]
    assert table["group"].tolist() == ["images/a", "images/a", "images/b"] and set(table["width"]) == {71}
    assert np.array_equal(table["path"].iloc[1].pixels, np.asarray(Image.open(root / "images/a.png"))[74:145, 90:161])


def test_marks_may_lie_elsewhere_and_groups_in_a_labels_file(root, tmp_path_factory):
    as_voc(root)
    elsewhere = shutil.move(root / "Annotations", tmp_path_factory.mktemp("marks"))
    assert len(load(root, **{"data.labels": elsewhere})) == 3
    as_coco(root)
    (root / "labels.csv").write_text("image,patient\na.png,P1\nb.png,P1\n")
    assert set(load(root).table["group"]) == {"P1"}


def test_crops_that_say_where_they_were_cut_stay_crops(root):
    (root / "labels.csv").write_text("image,label,x,y\na.png,HSIL,50,50\nb.png,Normal,60,60\n")
    assert "reach" not in load(root).table and "reach" in load(root, fields=True).table
    (root / "labels.csv").write_text("image,label,x1,y1,x2,y2\na.png,HSIL,900,900,990,990\nb.png,Normal,,,,\n")
    assert "reach" not in load(root).table


def test_crops_in_class_folders_stay_crops_whatever_lies_beside_them(root):
    as_geojson(root)
    for name, label in zip(BOXES, NAMES, strict=True):
        (root / label).mkdir()
        for path in (root / "images").glob(f"{name}.*"):
            path.move_into(root / label)
    (root / "images").rmdir()
    (root / "notes.json").write_text("{not json")
    assert sorted(load(root).table["label"]) == sorted(NAMES)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.png,10,10,A\na.png,500,20,B", r"a\.png@500,20 does not fit .* 200×160"),
        ("a.png,0.2,0.5,A\na.png,0.9,0.1,B", "file's own pixels"),
        ("a.png,10,10,A\na.png,10,10,B", "marked twice"),
        ("a.png,10,10,A\nc.png,20,20,B", r"not in the data: c\.png"),
        ("a.png,10,10,A\na.png,left,20,B", "left"),
    ],
)
def test_bad_marks_get_one_error(root, rows, cause):
    (root / "labels.csv").write_text(f"image,x,y,label\n{rows}\n")
    with pytest.raises(CytolabError, match=cause):
        load(root, **{"finder.crop": 50})


def test_a_damaged_file_of_marks_is_named(root):
    as_voc(root)
    (root / "Annotations/b.xml").write_text("<annotation><object>")
    with pytest.raises(CytolabError, match=r"b\.xml cannot be read"):
        load(root)


def test_of_a_slide_only_the_squares_with_marks_count_at_one_scale(tmp_path, draw, write_slide):
    rgb, marks = draw(np.random.default_rng(0), across=24)
    marks = [mark for mark in marks if max(mark[:2]) < 200]
    write_slide(tmp_path / "fine.tif", np.asarray(Image.fromarray(rgb).resize((3072, 3072))), 0.25)
    write_slide(tmp_path / "coarse.tif", rgb, 0.5)
    rows = [(name, x * zoom, y * zoom, label) for name, zoom in (("fine", 2), ("coarse", 1)) for x, y, label in marks]
    pd.DataFrame(rows, columns=["image", "x", "y", "label"]).to_csv(tmp_path / "labels.csv", index=False)
    table = load(tmp_path, **{"finder.crop": 50, "data.pixel_size": 0.5}).table.sort_values(["field", "x", "y"])
    assert set(table["area"]) == {(0, 0, 700, 700)}
    coarse, fine = np.stack([own.pixels for own in table["path"]]).reshape(2, -1).astype(int)
    assert np.abs(coarse - fine).mean() < 3


@pytest.mark.parametrize("radius", [6, 12, 30])
def test_the_radius_of_drawn_nuclei_is_measured_within_their_cytoplasm(radius):
    distance = np.hypot(*np.indices((300, 300)) - 149.5)
    grey = np.select([distance < radius, distance < 4 * radius], [70, 170], 240).astype(np.uint8)
    assert nucleus_radius([np.dstack([grey] * 3)]) == pytest.approx(radius, abs=1)
