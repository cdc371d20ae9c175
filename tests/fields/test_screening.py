"""From marks to a model, and from fields and slides to cells."""

import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from scipy.spatial import KDTree

from cytolab import load
from cytolab.data import CellDataModule
from cytolab.data.classes import Classes
from cytolab.data.fields.scenes import open_scene
from cytolab.errors import CytolabError
from cytolab.evaluation.detection import froc, match, of_marks
from cytolab.inference.fields import locating
from cytolab.inference.fields.pictures import class_colours
from cytolab.inference.fields.screener import Screener
from cytolab.training.workflows.screening import _threshold


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


@pytest.fixture(scope="module")
def mosaic(draw):
    """A slide's pixels, with a stretch of bare glass, and its marks."""
    rgb, marks = draw(np.random.default_rng(5), across=12)
    return np.hstack([rgb, np.full_like(rgb, 238)]), pd.DataFrame(marks, columns=["x", "y", "label"])


@pytest.fixture
def predict(cytolab, fields_run, tmp_path, monkeypatch):
    monkeypatch.setattr(locating, "_FINDER_TILE", 288)  # borders through the middles of cells

    def run(source, *words, name="out", model=fields_run):
        cytolab("predict", f"run={model}", f"input={source}", f"output={tmp_path / name}.csv", *words)
        return pd.read_csv(tmp_path / f"{name}.csv") if (tmp_path / f"{name}.csv").exists() else None

    return run


def assert_finds(cells, marks, zoom=1):
    apart, nearest = KDTree(cells[["x", "y"]] / zoom).query(marks[["x", "y"]])
    assert (apart < 8).mean() > 0.97 and len(cells) < 1.05 * len(marks)
    assert (cells["predicted"].to_numpy()[nearest] == marks["label"]).mean() > 0.9


def test_the_figures_are_those_of_a_plain_loop_over_what_predict_finds(fields_run, fields, predict):
    metrics, marks = metrics_of(fields_run), pd.read_csv(fields_run / "predictions.csv")
    split = pd.read_csv(fields_run / "split.csv")
    assert (split.groupby("group")["part"].nunique() == 1).all()
    cells, missed, alarms = predict(fields, "fields=true"), 0, []
    for name, own in marks.groupby("field"):
        flags = cells[(cells["image"] == name) & cells["flagged"]]
        abnormal = own[own["label"] != "Normal"]
        missed += sum(
            not (np.hypot(flags["x"] - x, flags["y"] - y) <= 12.8).any() for x, y in abnormal[["x", "y"]].to_numpy()
        )
        alarms += [len(flags)] * abnormal.empty
    assert (metrics["missed"], metrics["false_alarms"]) == (missed, pytest.approx(np.mean(alarms)))
    assert metrics["found"] > 0.95 and metrics["precision"] > 0.9 and "no cell" not in set(cells["predicted"])
    page = (fields_run / "report.html").read_text()
    assert "<h1>From the picture to the answer, the model misses" in page and "FROC" in page
    assert {file.stem for file in (fields_run / "figures").glob("*.svg")} >= {"froc", "roc", "confusion"}


def test_a_cell_that_was_never_found_is_a_miss_and_a_find_serves_one_box():
    classes = Classes(["Normal", "HSIL"], ["Normal"]).with_no_cell()
    marks = pd.DataFrame({"x": [10, 22, 90, 10], "y": 0, "field": list("aaab"), "label": "HSIL", "reach": 20})
    marks = marks.assign(image=list("1234"), group=marks["field"], side=40)
    finds = pd.DataFrame({"x": [20.0, 200], "y": 0, "field": "a", "predicted": "HSIL", "flagged": True})
    finds = finds.assign(p_Normal=[0.1, 0.4], p_HSIL=[0.9, 0.6])
    assert match(marks, finds).tolist() == [-1, 0, -1, -1]
    assert match(marks.assign(side=0), finds).tolist() == [0, 0, -1, -1]
    table = of_marks(marks, finds, classes)
    assert table["flagged"].tolist() == [False, True, False, False] and table["p_no cell"].tolist() == [1, 0, 1, 1]
    alarms, sensitivity = froc(table, finds.assign(in_normal_field=[False, True]), classes, fields=2)
    assert (alarms.tolist(), sensitivity.tolist()) == ([0, 0.5], [0.25, 0.25])


def test_a_slide_gives_each_cell_once_as_its_picture_does_and_skips_glass(
    predict, mosaic, write_slide, tmp_path, monkeypatch
):
    rgb, marks = mosaic
    seen, find = [], locating.LearntLocator._find
    monkeypatch.setattr(locating.LearntLocator, "_find", lambda *own: seen.append(1) or find(*own))
    cells = predict(write_slide(tmp_path / "slide.tif", rgb, 0.5))
    assert_finds(cells, marks)
    assert len(seen) == 9  # of 18 tiles
    monkeypatch.setattr(locating, "_FINDER_TILE", 4096)
    Image.fromarray(rgb).save(tmp_path / "whole.png")
    whole = predict(tmp_path / "whole.png", "fields=true", name="whole")
    assert len(whole) == len(cells) and KDTree(whole[["x", "y"]]).query(cells[["x", "y"]])[0].max() < 2
    features = json.loads((tmp_path / "out_fields/slide.tif.geojson").read_text())["features"]
    assert [own["properties"]["classification"]["name"] for own in features] == cells["predicted"].tolist()
    assert (
        cv2.pointPolygonTest(
            np.float32(features[0]["geometry"]["coordinates"][0]), cells[["x", "y"]].iloc[0].tolist(), False
        )
        > 0
    )
    assert {file.name for file in (tmp_path / "out_fields").iterdir()} == {
        ".cytolab",
        "review.html",
        "slide.tif.jpg",
        "slide.tif.geojson",
    }
    assert pd.read_csv(tmp_path / "out.counts.csv")["cells"].tolist() == [len(cells)]


def test_a_slide_is_brought_to_the_models_scale_or_says_that_it_cannot_be(
    predict, mosaic, write_slide, tmp_path, capsys
):
    rgb, marks = mosaic[0][:256, :256], mosaic[1].query("x < 256 and y < 256")
    large = np.asarray(Image.fromarray(rgb).resize((512, 512)))
    cells = predict(write_slide(tmp_path / "fine.tif", large, 0.25))
    assert_finds(cells, marks, zoom=2)
    assert set(cells["scale"]) == {0.5} and "pixel size in the file" in capsys.readouterr().out
    assert set(predict(write_slide(tmp_path / "bare.tif", rgb), name="bare")["scale"]) == {1}
    assert "states no pixel size" in capsys.readouterr().out
    assert_finds(predict(write_slide(tmp_path / "told.tif", large), "pixel_size=0.25", name="told"), marks, zoom=2)
    for word, cause in (
        ("scale=0", "scale is 0"),
        ("pixel_size=-1", "pixel_size is -1"),
        ("pixel_size=500", "is 1000"),
    ):
        with pytest.raises(CytolabError, match=cause):
            predict(tmp_path / "fine.tif", word, name="refused")
    assert not list(tmp_path.glob("refused*"))


def test_a_killed_search_goes_on_where_it_was(predict, mosaic, write_slide, tmp_path, monkeypatch):
    slide, searched, cells = write_slide(tmp_path / "slide.tif", mosaic[0], 0.5), [], Screener.cells
    expected = predict(slide, name="straight")

    def killed_once(*own):
        searched.append(1)
        if len(searched) == 8:
            raise KeyboardInterrupt
        return cells(*own)

    monkeypatch.setattr(Screener, "cells", killed_once)
    with pytest.raises(KeyboardInterrupt):
        predict(slide)
    with next((tmp_path / "out_fields/.progress").glob("*.jsonl")).open("a") as journal:
        journal.write('{"x": [1')
    pd.testing.assert_frame_equal(predict(slide), expected)
    assert len(searched) == 18 + 1


def test_shards_share_the_slides_and_a_broken_one_stops_no_other(predict, mosaic, write_slide, tmp_path):
    (slides := tmp_path / "slides").mkdir()
    for name, rgb in {
        "a": mosaic[0][:256, :256],
        "c": mosaic[0][256:512, :256],
        "glass": mosaic[0][:256, -256:],
    }.items():
        write_slide(slides / f"{name}.tif", rgb, 0.5)
    (slides / "b.svs").write_bytes(b"cut off")
    with pytest.raises(CytolabError, match=r"slide .*b\.svs cannot be read.*The rest is done"):
        predict(slides, name="whole")
    assert predict(slides, "shard=2/2", "skip_broken=true") is None
    pd.testing.assert_frame_equal(predict(slides, "shard=1/2", "skip_broken=true"), pd.read_csv(tmp_path / "whole.csv"))
    assert pd.read_csv(tmp_path / "out.skipped.csv")["image"].tolist() == ["b.svs"]
    counts = pd.read_csv(tmp_path / "out.counts.csv").set_index("image")["cells"]
    assert (counts > 0).to_dict() == {"a.tif": True, "c.tif": True, "glass.tif": False}
    assert (tmp_path / "out_fields/c.tif.review.html").exists()


def test_a_stack_says_that_one_plane_is_read(mosaic, tmp_path):
    with tifffile.TiffWriter(tmp_path / "stack.svs") as file:
        for _ in range(3):
            file.write(mosaic[0][:256, :256], tile=(128, 128), description="Aperio |MPP = 0.5", metadata=None)
    scene = open_scene(tmp_path / "stack.svs")
    assert scene.pixel_size == 0.5 and scene.notes == ["stack.svs is a stack of 3 focal planes, of which one is read."]


def test_every_real_slide_opens(predict, real_data, capsys, tmp_path):
    for name in ("small.svs", "boxes.tiff", "boxes_dicom", "cmu-1-small-region.svs", "tcga-cr-7395-01a-01-ts1.svs"):
        predict(real_data / "slides" / name, "overwrite=true", *["scale=0.1"] * name.startswith(("cmu", "tcga")))
        assert len(pd.read_csv(tmp_path / "out.counts.csv")) == 1
    assert open_scene(real_data / "slides/tcga-cr-7395-01a-01-ts1.svs").pixel_size is None
    assert open_scene(real_data / "slides/cmu-1-small-region.svs").pixel_size == 0.499


def test_the_review_pages_download_trains_again(predict, fields, tmp_path):
    cells = predict(fields, "fields=true")
    page = (tmp_path / "out_fields/review.html").read_text()
    content = json.JSONDecoder().raw_decode(page[page.index('{"cards"') :])[0]
    labels = pd.DataFrame(content["rows"], columns=content["header"])
    assert list(labels) == ["image", "x", "y", "label"] and labels["label"].iloc[0] == "HSIL"
    assert (labels["label"] == "HSIL").sum() == (cells["predicted"] == "HSIL").sum()
    labels.to_csv(tmp_path / "download.csv", index=False)
    again = CellDataModule(fields, "tct", settings={"data.labels": tmp_path / "download.csv"})
    assert len(again.fold.samples) == len(labels)


def test_a_run_on_crops_takes_another_runs_finder_or_the_shipped_one(
    cytolab, predict, resnet_run, fields_run, fields, tmp_path, capsys
):
    marks = pd.read_csv(fields / "labels.csv").query("image == 'field0.png'")
    for name, words in {"given": [f"finder={fields_run}"], "shipped": []}.items():
        cells = predict(fields / "field0.png", "fields=true", *words, name=name, model=resnet_run)
        assert (KDTree(cells[["x", "y"]]).query(marks[["x", "y"]])[0] < 10).mean() > 0.85
    assert "ships with cytolab" in capsys.readouterr().out and locating.PAP_FINDER.stat().st_size < 2e6
    with pytest.raises(CytolabError, match="has no finder"):
        predict(fields, "fields=true", f"finder={resnet_run}", model=resnet_run)
    cytolab("evaluate", f"run={resnet_run}", f"finder={fields_run}", f"data.root={fields}", f"output={tmp_path / 'e'}")
    learnt = pd.read_csv(fields_run / "split.csv").query("part == 'train'")["group"]
    assert metrics_of(tmp_path / "e")["fields"] == 20 - learnt.nunique() and metrics_of(tmp_path / "e")["found"] > 0.9


def test_evaluate_on_the_runs_own_fields_repeats_its_test(cytolab, fields_run, fields, tmp_path):
    copied = shutil.copytree(fields, tmp_path / "copied")
    cytolab("evaluate", f"run={fields_run}", f"data.root={copied}", f"output={tmp_path / 'e'}")
    for key in ("cells", "missed", "false_alarms", "found"):
        assert metrics_of(tmp_path / "e")[key] == metrics_of(fields_run)[key]


def test_a_model_of_close_cut_cells_gets_close_cut_cells(fields_run, fields):
    model = load(fields_run)
    model.crops |= {"fitted": 1.0, "width": 24.0, "height": 24.0}
    scene = open_scene(fields / "field1.png")
    finds, crops = Screener(model).locator.cells(scene, scene.box(), 1)
    sides = [crop.shape[0] for crop, sure in zip(crops, finds["is_cell"] > 0, strict=True) if sure]
    assert 44 < np.median(sides) < 60 and len(set(sides)) > 1  # these cells are drawn about 50 pixels across


def test_one_lost_or_dismissed_mark_does_not_get_every_normal_cell_flagged():
    classes = Classes(["Normal", "HSIL"], ["Normal"]).with_no_cell()
    normal = np.linspace(0.001, 0.3, 300)

    def threshold(*lowest):
        scores = np.concatenate([lowest, np.linspace(0.25, 1, 100 - len(lowest)), normal])
        table = pd.DataFrame({"label": ["HSIL"] * 100 + ["Normal"] * 300, "group": range(400), "p_HSIL": scores})
        return _threshold(table.assign(p_Normal=1 - scores, **{"p_no cell": 0.0}), classes, 0.95)

    assert threshold()[0] > 0.25 and not threshold()[1]
    assert threshold(0, 0, 0, 1e-4, 0.1)[0] == pytest.approx(0.1, rel=1e-3)
    limit, (note,) = threshold(*[0] * 8)
    assert (normal >= limit).mean() == pytest.approx(1 / 3, abs=0.01) and "8.0% were never found" in note


def test_graver_classes_are_darker_and_normal_ones_green():
    colours = class_colours(Classes(["Normal", "ASCUS", "LSIL", "HSIL"], ["Normal"]))
    greens = [colours[name][1] for name in ("ASCUS", "LSIL", "HSIL")]
    assert greens == sorted(set(greens), reverse=True) and colours["Normal"][0] == 0
