"""Nothing is continued, or ranked, across a change of what it reads."""

import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

from cytolab import CytolabError
from cytolab.training import run_folder

CHANGES = {
    "value": lambda rows: rows.assign(area=rows["area"].mask(rows.index == 5, 9.0)),
    "label": lambda rows: rows.assign(label=rows["label"].mask(rows.index == 0, "high")),
    "group": lambda rows: rows.assign(group=rows["group"].mask(rows.index == 0, 1)),
    "order of columns": lambda rows: rows.iloc[:, ::-1],
}


@pytest.fixture
def own_table(table, tmp_path):
    return shutil.copy(table[1].partition("=")[2], tmp_path / "t.csv")


def stopped(cytolab, command, after=0):
    """As by a kill, when `after` folds, jobs or trials are done."""
    finish, count = run_folder.finish, iter(range(100))

    def finish_or_stop(*arguments):
        if next(count) == after:
            raise KeyboardInterrupt
        finish(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run_folder, "finish", finish_or_stop)
        cytolab(*command)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    "kind", [["fold=all"], ["-m", "seed=0,1"], ["search=anfis", "search.trials=2"]], ids=["run", "sweep", "search"]
)
def test_a_changed_table_is_refused_and_the_restored_one_goes_on(cytolab, table, own_table, tmp_path, kind, change):
    command = ["train", *table, *kind, "model=anfis", "model.epochs=1", f"data.root={own_table}"]
    command, original = [*command, f"output={tmp_path}/out"], own_table.read_bytes()
    stopped(cytolab, command, after=1)
    CHANGES[change](pd.read_csv(own_table)).to_csv(own_table, index=False)
    with pytest.raises(CytolabError, match="data has changed"):
        cytolab(*command)
    assert len(list(tmp_path.rglob("metrics.json"))) == 1
    own_table.write_bytes(original)
    cytolab(*command)
    assert len(list(tmp_path.rglob("metrics.json"))) > 1


def test_a_finished_sweep_keeps_its_ranking_when_the_data_has_changed(cytolab, table, own_table, tmp_path):
    command = ["train", "-m", *table, "model=knn,svm", f"data.root={own_table}", f"output={tmp_path}/out"]
    cytolab(*command)
    ranking = (tmp_path / "out/summary.csv").read_text()
    CHANGES["value"](pd.read_csv(own_table)).to_csv(own_table, index=False)
    with pytest.raises(CytolabError, match="data has changed"):
        cytolab(*command)
    assert (tmp_path / "out/summary.csv").read_text() == ranking


def test_a_sweep_may_read_one_table_in_several_ways(cytolab, table, tmp_path):
    cytolab("train", "-m", *table, "model=knn", "data.binary=true,false", "split.seed=0,1", f"output={tmp_path}")
    assert pd.read_csv(tmp_path / "summary.csv")["validation_score"].count() == 4


@pytest.mark.parametrize(
    "model",
    [
        "model=knn features.masks=given",
        "model=otsu",
        "model=unet model.backbone=test_resnet model.pretrained=false model.size=32 trainer.max_epochs=1",
    ],
)
def test_a_changed_mask_is_refused(cytolab, cells, tmp_path, model):
    root = shutil.copytree(cells, tmp_path / "cells")
    command = ["train", *model.split(), "data=tct", f"data.root={root}", "report=false", f"output={tmp_path}/out"]
    stopped(cytolab, command)
    mask = root / "HSIL/generated_00003_mask.png"
    Image.fromarray(np.roll(Image.open(mask), 3)).save(mask)
    with pytest.raises(CytolabError, match=r"changed since .*: the masks"):
        cytolab(*command)


def test_changed_weights_are_refused(cytolab, tiny, tmp_path):
    command = ["train", *tiny, "trainer.max_epochs=1", f"model.weights={tmp_path}/w.pth", f"output={tmp_path}/out"]
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "w.pth")
    stopped(cytolab, command)
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "w.pth")
    with pytest.raises(CytolabError, match=r"changed since .*w\.pth"):
        cytolab(*command)


@pytest.mark.parametrize("name", ["model.fitted.pt", "model.progress.ckpt"])
@pytest.mark.parametrize("damage", [lambda old: old[:999], lambda old: old[:9000] + b"\xff" * 64 + old[9064:]])
def test_a_damaged_checkpoint_is_named_and_kept(cytolab, tiny, tmp_path, name, damage):
    command, file = ["train", *tiny, "trainer.max_epochs=2", f"output={tmp_path}"], tmp_path / "checkpoints" / name
    stopped(cytolab, command)
    file.write_bytes(damage(file.read_bytes()))
    if name.endswith("ckpt"):
        (tmp_path / "checkpoints/model.fitted.pt").unlink()
    with pytest.raises(CytolabError, match=f"{name} is damaged; delete it"):
        cytolab(*command)
    file.unlink()
    cytolab(*command)
