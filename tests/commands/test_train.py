import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch

import cytolab as package
from cytolab import CytolabError


def predictions(run):
    return pd.read_csv(run / "predictions.csv")


def probabilities(table):
    return table.filter(regex="^p_").to_numpy()


def test_a_run_folder_holds_what_the_docs_say_and_the_model_has_learnt(resnet_run):
    table, split = predictions(resnet_run), pd.read_csv(resnet_run / "split.csv")
    metrics = json.loads((resnet_run / "metrics.json").read_text())
    assert list(table) == [
        "image",
        "label",
        "predicted",
        "p_Normal",
        "p_ASCUS",
        "p_LSIL",
        "p_HSIL",
        "flagged",
        "strangeness",
        "unfamiliar",
        "group",
    ]
    assert set(table["image"]) == set(split["image"][split["part"] == "test"])
    assert split.groupby("group")["part"].nunique().max() == 1
    assert metrics["accuracy"] == (table["label"] == table["predicted"]).mean() and metrics["auroc"] > 0.8
    assert table["flagged"].equals((1 - table["p_Normal"] >= metrics["threshold"]) | (table["predicted"] != "Normal"))
    assert torch.load(resnet_run / "model.pt", weights_only=True)["format_version"] == 2
    assert list(resnet_run.glob("tensorboard/*/events.*")) and not (resnet_run / "checkpoints").exists()


def test_a_finished_run_and_a_folder_of_other_files_are_never_overwritten(cytolab, tiny, resnet_run, cells):
    before = (resnet_run / "model.pt").read_bytes()
    with pytest.raises(CytolabError, match="finished run"):
        cytolab("train", *tiny, f"output={resnet_run}")
    with pytest.raises(CytolabError, match="not a run"):
        cytolab("train", *tiny, f"output={cells}")
    assert (resnet_run / "model.pt").read_bytes() == before


def test_only_the_seed_changes_the_result_and_not_the_folders_names_or_order(cytolab, tiny, cells, tmp_path):
    names = {"Normal": "NILM", "ASCUS": "asc-us", "LSIL": "lsil", "HSIL": "0_HSIL"}
    for old, new in names.items():
        shutil.copytree(cells / old, tmp_path / "first" / old)
        shutil.copytree(cells / old, tmp_path / "renamed" / new)
    results = []
    for root, seed in (("first", 0), ("renamed", 0), ("first", 1)):
        run = tmp_path / f"{root}{seed}"
        cytolab("train", *tiny, f"data.root={tmp_path / root}", f"seed={seed}", f"output={run}")
        results.append(probabilities(predictions(run).sort_values("image", key=lambda image: image.str[-9:])))
    assert (results[0] == results[1]).all() and (results[0] != results[2]).any()


def test_the_test_cells_shape_nothing(cytolab, tiny, cells, resnet_run, tmp_path):
    split = pd.read_csv(resnet_run / "split.csv")[["image", "label", "group", "fold"]]
    models = []
    for name, labels in (("true", split["label"]), ("false", split["label"].mask(split["fold"] == 0, "HSIL"))):
        split.assign(label=labels).to_csv(tmp_path / f"{name}.csv", index=False)
        cytolab("train", *tiny, f"data.labels={tmp_path / name}.csv", f"output={tmp_path / name}")
        models.append(package.load(tmp_path / name).predict(cells / "HSIL"))
    assert models[0].equals(models[1])


def test_all_folds_test_each_cell_once_and_predict_together(cytolab, tiny, cells, tmp_path):
    cytolab("train", *tiny, "fold=all", "trainer.max_epochs=1", "data.binary=true", "report=true", f"output={tmp_path}")
    pooled = predictions(tmp_path)
    folds = pd.concat([predictions(tmp_path / f"fold{fold}") for fold in range(5)])
    assert len(pooled) == 96 and pooled.equals(folds.sort_values("image", ignore_index=True))
    together = package.load(tmp_path).predict(cells / "HSIL")
    assert list(together) == ["image", "predicted", "p_normal", "p_abnormal", "flagged", "strangeness", "unfamiliar"]
    np.testing.assert_allclose(probabilities(together).sum(1), 1, atol=1e-6)


@pytest.mark.parametrize(
    "setting", ["model.loss=focal", "model.loss=expected_cost", "model.loss=class_distance", "model.rules=3"]
)
def test_other_losses_and_an_anfis_head_train(cytolab, tiny, tmp_path, setting):
    cytolab("train", *tiny, setting, "model.lr=0.01", f"output={tmp_path}")
    losses = pd.read_csv(tmp_path / "history.csv")["train_loss"]
    assert losses.iloc[-1] < losses.iloc[0]


def test_local_weights_are_used_and_their_first_stages_stay_frozen(cytolab, tiny, tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    torch.save(weights, tmp_path / "weights.pth")
    cytolab("train", *tiny, f"model.weights={tmp_path}/weights.pth", f"output={tmp_path}/run")
    (tmp_path / "weights.pth").unlink()
    trained = package.load(tmp_path / "run").members[0].network.backbone.state_dict()
    unchanged = {name.split(".")[0] for name in trained if torch.equal(trained[name], weights[name])}
    assert unchanged == {"conv1", "bn1", "layer1"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["data=folder"], r"data\.severity="),
        (["model.lrr=1"], r"no setting model\.lrr.*model\.lr"),
        (["model=resnett"], "no model called 'resnett'.*resnet_weighted"),
        (["model.lr=fast"], "a number"),
        (["model.backbone=resnet19"], "no backbone called resnet19"),
        (["model.weights=gone.pth"], "gone.pth does not exist"),
        (["fold=7"], "no fold 7"),
        (["seed=0,1"], "add -m"),
        (["sensitivity=95"], "between 0 and 1"),
        (["data.severity=[0,0.5,1]"], "data.severity lacks Normal.*name every class"),
        (["data=folder", "data.severity={Normal:low}"], "no number"),
        (["trainer.devices=two"], "trainer.devices is 'two'"),
        (["model.augmentation=gone.yaml"], "gone.yaml is not a pipeline"),
        (["model.augmentation={_target_:albumentations.Normalize}"], "leave out Normalize"),
        (["model.backbone={_target_:nowhere.Net}"], "nowhere.Net cannot be built"),
        (["trainer.precision=7"], "Lightning refuses"),
    ],
)
def test_bad_settings_give_one_line_and_leave_no_folder(cytolab, tiny, tmp_path, settings, message):
    with pytest.raises(CytolabError, match=message) as error:
        cytolab("train", *tiny, *settings, f"output={tmp_path}/run")
    assert "\n" not in str(error.value) and not (tmp_path / "run").exists()


def test_weights_that_learnt_the_test_cells_are_refused(cytolab, tiny, resnet_run, tmp_path):
    for weights in (resnet_run, resnet_run / "model.pt"):
        with pytest.raises(CytolabError, match="test cells of fold 1, which leaks"):
            cytolab("train", *tiny, f"model.weights={weights}", "fold=1", f"output={tmp_path}")


def test_no_network_for_the_weights_is_one_line_and_a_failing_exit(tmp_path, cells):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "cytolab", "train", "data=tct", f"data.root={cells}", f"output={tmp_path}/run"]
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "model.weights" in result.stderr
