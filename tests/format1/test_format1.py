"""Runs and files that the release of format 1 made from generated cells (make_runs.py) give its answers today."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cytolab.models import saving

NETWORKS = ["resnet_weighted", "resnet_anfis_head", "ensemble", "probe"]
TABULAR = ["anfis", "anfis_thesis", "bp_mlp", "bp_paper", "knn", "svm", "least_squares"]
SEGMENTERS = ["fcm_pso_ga", "fuzzy_art", "fuzzy_art_improved", "kmeans", "otsu", "watershed", "cell", "unet"]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1")
    shutil.unpack_archive(Path(__file__).with_name("runs.zip"), folder)
    assert {torch.load(file, weights_only=True)["format_version"] for file in folder.rglob("*.pt")} == {1}
    return folder


@pytest.mark.parametrize("name", NETWORKS + TABULAR)
def test_a_classifier_predicts_as_it_did(cytolab, old, tmp_path, name):
    source = old / ("table.csv" if name == "least_squares" else "cells")
    cytolab("predict", f"run={old}/runs/{name}", f"input={source}", f"output={tmp_path}/p.csv")
    expected = pd.read_csv(old / f"expected/{name}.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "p.csv")[list(expected)], expected, atol=2e-3)


@pytest.mark.parametrize("name", SEGMENTERS)
def test_a_segmenter_labels_as_it_did(cytolab, old, tmp_path, name):
    cytolab("segment", f"run={old}/runs/{name}", f"input={old}/cells/HSIL/generated_00003.png", f"output={tmp_path}")
    now, then = (np.asarray(Image.open(at / "generated_00003.png")) for at in (tmp_path, old / "expected" / name))
    assert (now == then).mean() > 0.999 and then.any()


def test_models_saved_from_python_answer_as_they_did(old):
    expected = dict(np.load(old / "expected/saved.npz"))
    x, layer = expected.pop("x"), expected.pop("layer")
    np.testing.assert_allclose(saving.load(old / "saved/layer.pt")(torch.tensor(x)).detach(), layer, atol=1e-6)
    np.testing.assert_allclose(saving.load(old / "saved/regressor.pt").predict(x), expected.pop("regressor"), rtol=1e-4)
    for name, answers in expected.items():
        np.testing.assert_array_equal(saving.load(old / f"saved/{name}.pt").predict(x), answers)


def test_runs_can_be_evaluated_compared_and_exported(cytolab, old, tmp_path):
    cytolab("evaluate", f"run={old}/runs/ensemble", f"data.root={old}/cells", f"output={tmp_path}/again")
    own, again = (json.loads((run / "metrics.json").read_text()) for run in (old / "runs/ensemble", tmp_path / "again"))
    assert again["confusion"] == own["confusion"]
    cytolab("compare", f"runs=[{old}/runs/knn,{old}/runs/svm]", f"output={tmp_path}/compared")
    cytolab("export", f"run={old}/runs/knn", f"output={tmp_path}/knn.onnx")
    assert "svm" in (tmp_path / "compared/comparison.md").read_text() and (tmp_path / "knn.onnx").stat().st_size
