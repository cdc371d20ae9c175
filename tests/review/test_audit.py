import json
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image, ImageFilter, ImageOps
from sklearn.kernel_ridge import KernelRidge

import cytolab as package
from cytolab import CytolabError
from cytolab.review import doubts
from cytolab.review.looks import BACKGROUND, shortcuts

SWAPPED, BLURRED, EMPTY = "Normal/generated_00000.png", "ASCUS/generated_00009.png", "LSIL/generated_00018.png"
ALIEN, SOURCE, COPY = "HSIL/generated_00027.png", "Normal/generated_00032.png", "Normal/generated_00036.png"


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "tiny.pt"
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), path)
    return {"embeddings.backbone": "test_resnet", "embeddings.weights": str(path), "embeddings.depth": 1.0}


@pytest.fixture(scope="module")
def spoilt(cells, tmp_path_factory):
    root = shutil.copytree(cells, tmp_path_factory.mktemp("spoilt") / "cells")
    Image.open(root / BLURRED).filter(ImageFilter.GaussianBlur(2.5)).save(root / BLURRED)
    Image.new("RGB", (64, 64), (236, 236, 240)).save(root / EMPTY)
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (8, 8, 3), np.uint8)).resize((64, 64), 0).save(
        root / ALIEN
    )
    ImageOps.mirror(Image.open(root / SOURCE)).save(root / COPY)
    labels = pd.read_csv(root / "labels.csv")
    labels.assign(label=labels["label"].mask(labels["image"] == SWAPPED, "HSIL")).to_csv(
        root / "labels.csv", index=False
    )
    return root


@pytest.fixture(scope="module")
def audited(cytolab, spoilt, backbone):
    settings = [f"{key}={value}" for key, value in backbone.items()]
    cytolab("audit", "data=tct", f"data.root={spoilt}", *settings, f"output={spoilt.parent / 'audit'}")
    return spoilt.parent / "audit"


def test_each_planted_problem_ranks_first(audited):
    found = pd.read_csv(audited / "audit.csv")
    first = found.loc[found.groupby("problem")["score"].idxmax()].set_index("problem")
    assert first["image"].to_dict() == {
        "label": SWAPPED,
        "copy": SOURCE,
        "blurred": BLURRED,
        "empty": EMPTY,
        "outlier": ALIEN,
    }
    assert first["suggestion"][["label", "copy"]].tolist() == ["Normal", COPY]
    assert found["problem"].value_counts()[["copy", "empty"]].tolist() == [2, 1]


def test_correct_download_train_again_and_compare(cytolab, audited, spoilt, browser, tmp_path, capsys):
    browser.get((audited / "review.html").as_uri())
    for problem in ("label", "empty"):
        browser.find_element("css selector", f".card[data-category={problem}] button").click()
    common = ["data=tct", f"data.root={spoilt}", "model=knn", "fold=all", "report=false", "jobs=1"]
    cytolab("train", *common, f"output={tmp_path}/before")
    cytolab("train", *common, f"data.labels={browser.download()}", f"output={tmp_path}/after")
    before, after = (pd.read_csv(tmp_path / run / "split.csv", index_col="image") for run in ("before", "after"))
    before.loc[SWAPPED, "label"] = "Normal"
    assert after.equals(before.drop(EMPTY))
    cytolab("compare", f"runs=[{tmp_path}/before,{tmp_path}/after]", f"output={tmp_path}/compared")
    assert "compared on the 94 test cases" in capsys.readouterr().out


def test_arrays_are_audited_and_merged_labels_are_downloaded_as_written(cells, backbone, tmp_path):
    listed = pd.read_csv(cells / "labels.csv")[:24]
    arrays = [np.asarray(Image.open(cells / name)) for name in listed["image"]]
    settings = backbone | {"data.binary": True, "measure": False}
    found = package.audit("tct", output=tmp_path, images=arrays, labels=listed["label"], settings=settings)
    assert list(found) == list(pd.read_csv(tmp_path / "audit.csv")) and {*found["label"]} <= {"normal", "abnormal"}
    page = json.loads((tmp_path / "review.html").read_text().split('application/json">')[1].split("</script>")[0])
    assert page["header"] == ["image", "label", "fold"]
    assert {int(image): label for image, label, _ in page["rows"]} == listed["label"].to_dict()


def test_a_table_and_a_used_folder_are_refused(cytolab, table, audited, tmp_path):
    with pytest.raises(CytolabError, match="no cell images"):
        cytolab("audit", *table[:2], f"output={tmp_path}/out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(CytolabError, match="not empty"):
        cytolab("audit", "data=demo", f"output={audited}")


@pytest.mark.parametrize("references", [4000, 50])
def test_scores_are_those_of_a_model_refitted_without_each_unit(monkeypatch, references):
    random, seen = np.random.default_rng(0), []
    labels, units = random.integers(3, size=90), random.integers(20, size=90)
    vectors = random.normal(0, 0.4, (90, 6)) + np.eye(6)[labels]
    fit = doubts.LogisticRegression.fit
    monkeypatch.setattr(doubts.LogisticRegression, "fit", lambda *a, **k: seen.append(a[1]) or fit(*a, **k))
    monkeypatch.setattr(doubts, "_REFERENCES", references)
    assert (doubts.class_probabilities(vectors, labels, units).argmax(axis=1) == labels).mean() > 0.8
    known = doubts._references(labels)
    for unit in np.unique(units):
        rest = known[units[known] != unit]
        peer = KernelRidge(0.4, kernel="rbf", gamma=0.5).fit(vectors[rest], np.eye(3)[labels[rest]])
        assert seen[0][units == unit] == pytest.approx(peer.predict(vectors[units == unit]), abs=1e-6)


@pytest.mark.parametrize(
    ("clue", "column"), [("image size", "width"), ("file format", "image"), ("background", "rim G")]
)
def test_only_the_clue_that_gives_the_class_away_is_named(clue, column):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(100, 5, (120, 8)), columns=["width", "height", *BACKGROUND])
    table = table.assign(image=random.choice(["a.png", "a.jpg"], 120), label=["a", "b"] * 60, unit=range(120))
    table.loc[table["label"] == "a", column] = "a.tif" if column == "image" else 130
    told, rest = shortcuts(table)
    assert f"can be told from {clue} alone" in told and "cannot" in rest and clue not in rest
