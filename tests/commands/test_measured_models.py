import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cytolab as package
from cytolab import CytolabError


@pytest.fixture(scope="module")
def rows(table):
    return pd.read_csv(table[1].partition("=")[2])


@pytest.fixture(scope="module")
def table_run(cytolab, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("anfis")
    cytolab("train", *table, "model=anfis", "report=true", f"output={folder}")
    return folder


def test_columns_are_matched_by_name_and_rules_are_shown(cytolab, table_run, rows, tmp_path):
    shuffled = rows[["roundness", "id", "darkness", "area"]].assign(note="text").rename(columns=str.upper)
    shuffled.to_excel(tmp_path / "new.xlsx", index=False)
    cytolab("predict", f"run={table_run}", f"input={tmp_path}/new.xlsx", f"output={tmp_path}/p.csv")
    own, new = pd.read_csv(table_run / "predictions.csv").drop(columns="label"), pd.read_csv(tmp_path / "p.csv")
    pd.testing.assert_frame_equal(own[["image"]].merge(new), own.drop(columns="group"), atol=1e-5)
    assert package.load(table_run).predict(rows)["predicted"].tolist() == new["predicted"].tolist()
    assert "IF " in (table_run / "report.html").read_text() and own["rules"].notna().all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.drop(columns="area"), "lacks the columns area"),
        (lambda rows: rows.assign(area=rows["area"].mask(rows.index == 3)), "row 5, column area is empty"),
        (lambda rows: rows.assign(area=rows["area"].astype(str).mask(rows.index == 0, "n/a")), "row 2, column area"),
    ],
)
def test_a_bad_row_is_named_and_never_called_normal(table_run, rows, tmp_path, spoil, message):
    spoil(rows).to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(CytolabError, match=message):
        package.load(table_run).predict(tmp_path / "bad.csv")


def test_labels_from_one_and_a_constant_column_train(cytolab, rows, tmp_path):
    numbered = rows.assign(label=rows["label"].map({"normal": 1, "low": 2, "high": 10}), constant=7)
    numbered.to_csv(tmp_path / "t.csv", index=False)
    cytolab(
        "train", "model=svm", "data=table", f"data.root={tmp_path}/t.csv", "data.normal=1", f"output={tmp_path}/run"
    )
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["classes"], metrics["normal"]) == (["1", "2", "10"], ["1"]) and metrics["accuracy"] > 0.7


def test_a_cell_with_no_outline_stays_in_the_score_and_is_flagged(cytolab, cells, resnet_run, tmp_path):
    root, split = shutil.copytree(cells, tmp_path / "cells"), pd.read_csv(resnet_run / "split.csv")
    blank = split.query("part == 'test' and label == 'Normal'")["image"].iloc[0]
    Image.new("RGB", (64, 64), "white").save(root / blank)
    cytolab("train", "model=least_squares", "data=tct", f"data.root={root}", f"output={tmp_path}/run")
    table = pd.read_csv(tmp_path / "run/predictions.csv", index_col="image")
    assert (
        table.loc[blank, ["predicted", "flagged"]].tolist() == ["not scored", True] and blank in table["problem"][blank]
    )
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["unscored"] == 1 and metrics["accuracy"] == (table["label"] == table["predicted"]).mean()


def test_a_model_of_given_masks_needs_them_in_use(cytolab, cells, tmp_path):
    cytolab(
        "train",
        "model=knn",
        "data=tct",
        f"data.root={cells}",
        "features.masks=given",
        "report=false",
        f"output={tmp_path}/run",
    )
    image = sorted(cells.glob("HSIL/*3.png"))[0]
    model = package.load(tmp_path / "run")
    assert model.predict(image)["problem"][0] == ""
    assert "has no mask" in model.predict(shutil.copy(image, tmp_path))["problem"][0]


def test_a_segmenter_that_saw_the_test_cells_is_refused(cytolab, cells, tmp_path):
    data = ["data=tct", f"data.root={cells}"]
    unet = ["model=unet", "model.pretrained=false", "model.size=32", "trainer.max_epochs=1", "test=false"]
    cytolab("train", *data, *unet, "fold=1", f"output={tmp_path}/unet")
    with pytest.raises(CytolabError, match="test cells of fold 0, which leaks"):
        cytolab("train", *data, "model=knn", f"features.segmenter={tmp_path}/unet", f"output={tmp_path}/run")


def test_each_cell_of_a_field_is_labelled(cytolab, resnet_run, cells, tmp_path):
    (tmp_path / "fields").mkdir()
    field, corners = Image.new("RGB", (400, 300), (238, 238, 242)), [(20, 30), (170, 120), (300, 210)]
    field.save(tmp_path / "fields/empty.png")
    for corner, path in zip(corners, sorted(cells.glob("HSIL/*[0-9].png")), strict=False):
        field.paste(Image.open(path), corner)
    field.save(tmp_path / "fields/three.png")
    cytolab("predict", f"run={resnet_run}", f"input={tmp_path}/fields", "fields=true", f"output={tmp_path}/p.csv")
    found = pd.read_csv(tmp_path / "p.csv")
    np.testing.assert_allclose(found[["x", "y"]], np.array(corners) + 32, atol=6)
    assert pd.read_csv(tmp_path / "p.counts.csv")[["image", "cells"]].to_numpy().tolist() == [
        ["empty.png", 0],
        ["three.png", 3],
    ]
    shapes = json.loads((tmp_path / "p_fields/three.png.geojson").read_text())["features"]
    assert [shape["properties"]["classification"]["name"] for shape in shapes] == found["predicted"].tolist()
