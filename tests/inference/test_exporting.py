import json
import math

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

import cytolab as package


def framed(path, recipe):
    """Written from the metadata's steps, with nothing of cytolab's."""
    image, size = Image.open(path).convert("RGB"), recipe["size"]
    scale = recipe["zoom"] * size / math.sqrt(max(image.size) * max(*image.size, recipe["reference"]))
    w, h = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    square = Image.new("RGB", (size, size), tuple(recipe["padding"]))
    square.paste(image.resize((w, h), Image.BILINEAR), ((size - w) // 2, (size - h) // 2))
    return np.asarray(square)


def assert_onnx_agrees(cytolab, run, source, scratch):
    cytolab("export", f"run={run}", f"output={scratch}/model.onnx")
    session = onnxruntime.InferenceSession(scratch / "model.onnx", providers=["CPUExecutionProvider"])
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    model = package.load(run)
    model.exact = True
    expected, feeds = model.predict(source), {}
    for name, recipe in metadata["preprocessing"].items():
        if "columns" not in recipe:
            feeds[name] = np.stack([framed(source / image, recipe) for image in expected["image"]])
            continue
        if source.is_dir():
            cytolab("features", f"run={run}", f"input={source}", f"output={scratch}/features.csv")
        rows = pd.read_csv(scratch / "features.csv" if source.is_dir() else source)
        feeds[name] = rows[recipe["columns"]].to_numpy(np.float32)
    probabilities, predicted, flagged, strangeness, _ = session.run(None, feeds)
    np.testing.assert_allclose(strangeness, expected["strangeness"], rtol=0.01)
    np.testing.assert_allclose(probabilities, expected[[f"p_{name}" for name in metadata["classes"]]], atol=1e-3)
    assert np.array(metadata["classes"])[predicted].tolist() == expected["predicted"].tolist()
    assert flagged.tolist() == expected["flagged"].tolist()


def test_resnet_from_image_files_of_mixed_sizes(cytolab, resnet_run, cells, tmp_path):
    (tmp_path / "new").mkdir()
    for index, path in enumerate(sorted(cells.glob("*/*1.png"))[:5]):
        Image.open(path).resize((40 + 17 * index, 55)).save(tmp_path / "new" / path.name)
    Image.open(path).resize((400, 1)).save(tmp_path / "new/sliver.png")
    assert_onnx_agrees(cytolab, resnet_run, tmp_path / "new", tmp_path)


@pytest.mark.parametrize("model", ["anfis", "bp_mlp"])
def test_models_of_measurements(cytolab, table, tmp_path, model):
    cytolab("train", *table, f"model={model}", "model.epochs=3", f"output={tmp_path}/run")
    assert_onnx_agrees(cytolab, tmp_path / "run", type(tmp_path)(table[1].partition("=")[2]), tmp_path)


@pytest.fixture
def small_ensemble(cells, tmp_path):
    """With data=folder, which has no order of severity."""
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "weights.pth")
    network = ["backbone=test_vit", "size=32", f"weights={tmp_path}/weights.pth", "views=1"]
    small = [f"{home}.{setting}" for home in ("embeddings", "model.members.network") for setting in network]
    return ["model=ensemble", "data=folder", f"data.root={cells}", "trainer.max_epochs=1", *small]


def test_the_best_recipe_with_a_member_added_trains_reports_and_exports(cytolab, small_ensemble, cells, tmp_path):
    second = [
        f"model.members.convnext.{word}"
        for word in ("backbone=test_convnext", "pretrained=false", "size=32", "views=1")
    ]
    cytolab(
        "train",
        "experiment=best",
        *small_ensemble[1:],
        *second,
        "+model@model.members.measurements=svm",
        f"output={tmp_path}/run",
    )
    own = pd.read_csv(tmp_path / "run/predictions.csv")
    again = own[["image"]].merge(package.load(tmp_path / "run").predict(cells))
    np.testing.assert_allclose(again["p_HSIL"], own["p_HSIL"], atol=1e-4)
    assert (tmp_path / "run/report.html").exists()
    assert_onnx_agrees(cytolab, tmp_path / "run", cells / "LSIL", tmp_path)


def test_the_folds_of_a_run_share_their_frozen_backbone(cytolab, small_ensemble, cells, tmp_path):
    cytolab(
        "train", *small_ensemble, "model.members.network=null", "fold=all", "report=false", f"output={tmp_path}/run"
    )
    model = package.load(tmp_path / "run")
    assert (len(model.members), len(model.inputs)) == (5, 1)
    shared = model.predict(cells / "LSIL")
    model.members = [package.load(tmp_path / f"run/fold{fold}").members[0] for fold in range(5)]
    pd.testing.assert_frame_equal(model.predict(cells / "LSIL"), shared)
    assert_onnx_agrees(cytolab, tmp_path / "run", cells / "LSIL", tmp_path)
