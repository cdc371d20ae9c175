import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import cytolab as package
from cytolab import CytolabError
from cytolab.data.demo import write_cells


@pytest.mark.parametrize("form", ["folder", "zip"])
def test_predict_gives_the_runs_own_test_predictions(cytolab, resnet_run, cells, tmp_path, form):
    source = cells if form == "folder" else shutil.make_archive(tmp_path / "cells", "zip", cells)
    cytolab("predict", f"run={resnet_run}", f"input={source}", f"output={tmp_path}/p.csv")
    own, new = pd.read_csv(resnet_run / "predictions.csv").drop(columns="label"), pd.read_csv(tmp_path / "p.csv")
    assert len(new) == 96
    pd.testing.assert_frame_equal(own[["image"]].merge(new), own.drop(columns="group"), atol=1e-5)


def test_one_file_gives_the_same_answer_in_another_lossless_form(resnet_run, cells, tmp_path):
    own = pd.read_csv(resnet_run / "predictions.csv").iloc[0]
    Image.open(cells / own["image"]).convert("CMYK").save(tmp_path / "cell.TIF")
    assert package.load(resnet_run).predict(tmp_path / "cell.TIF")["p_HSIL"][0] == pytest.approx(
        own["p_HSIL"], abs=1e-5
    )


def test_groups_are_summed_up(cytolab, resnet_run, cells, tmp_path):
    cytolab("predict", f"run={resnet_run}", f"input={cells}", f"groups={cells}/labels.csv", f"output={tmp_path}/p.csv")
    each = pd.read_csv(tmp_path / "p.csv").merge(pd.read_csv(cells / "labels.csv")).groupby("group")
    summed = pd.read_csv(tmp_path / "p.groups.csv", index_col="group")
    assert summed["flagged"].equals(each["flagged"].sum()) and (summed.filter(like="n_").sum(axis=1) == 8).all()
    np.testing.assert_allclose(summed["highest_suspicion"], 1 - each["p_Normal"].min(), atol=1e-6)


def test_broken_images_stop_predict_unless_skipped_and_nothing_is_overwritten(cytolab, resnet_run, cells, tmp_path):
    (shutil.copytree(cells / "HSIL", tmp_path / "new") / "cut.jpg").touch()
    command = ["predict", f"run={resnet_run}", f"input={tmp_path}/new", f"output={tmp_path}/p.csv"]
    with pytest.raises(CytolabError, match=r"cut\.jpg"):
        cytolab(*command)
    cytolab(*command, "skip_broken=true")
    assert pd.read_csv(tmp_path / "p.skipped.csv")["image"].tolist() == ["cut.jpg"]
    with pytest.raises(CytolabError, match="overwrite=true"):
        cytolab(*command, "skip_broken=true")
    with pytest.raises(CytolabError, match="belongs to a run"):
        cytolab(*command, "overwrite=true", f"output={resnet_run}/predictions.csv")


def test_a_damaged_or_newer_model_is_named(resnet_run, tmp_path):
    (tmp_path / "cut.pt").write_bytes((resnet_run / "model.pt").read_bytes()[:2000])
    torch.save({"format_version": 99}, tmp_path / "new.pt")
    for name, message in (("cut.pt", "damaged"), ("new.pt", "upgrade"), ("", "not a finished run")):
        with pytest.raises(CytolabError, match=message):
            package.load(tmp_path / name)


def test_evaluate_leaves_out_what_the_model_has_seen(cytolab, resnet_run, cells, tmp_path):
    cytolab("evaluate", f"run={resnet_run}", f"data.root={cells}", f"output={tmp_path}")
    own, again = (json.loads((run / "metrics.json").read_text()) for run in (resnet_run, tmp_path))
    assert again["confusion"] == own["confusion"] and "Left out" in again["notes"][-1]


def test_evaluate_on_new_cells_of_one_class_in_another_spelling(cytolab, resnet_run, tmp_path):
    write_cells(tmp_path / "all", 16, seed=5)
    shutil.copytree(tmp_path / "all/Normal", tmp_path / "new/NILM")
    cytolab("evaluate", f"run={resnet_run}", f"data.root={tmp_path}/new", f"output={tmp_path}/out")
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["per_class"]["Normal"]["cells"], metrics["sensitivity"], metrics["auroc"]) == (4, None, None)
