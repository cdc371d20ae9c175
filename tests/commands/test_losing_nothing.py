"""cytolab deletes only what it wrote, writes over no input, and never reads its own output as data."""

import shutil

import pandas as pd
import pytest

from cytolab import CytolabError
from cytolab.outputs import new_file, new_folder
from cytolab.storage import cache_folder
from cytolab.training import callbacks


@pytest.fixture
def own_cells(cells, tmp_path):
    return shutil.copytree(cells, tmp_path / "c")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_refused_run_leaves_the_folder_as_it_was_and_the_corrected_one_works(cytolab, table, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/HEAD").write_text("ref")
    (tmp_path / ".partial-notes").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(CytolabError, match="k is 999"):
        cytolab("train", *table, "model=knn", "model.k=999", f"output={tmp_path}")
    assert contents(tmp_path) == before
    cytolab("train", *table, "model=knn", f"output={tmp_path}")
    assert before.items() < contents(tmp_path).items()


def test_an_image_that_goes_missing_costs_neither_the_training_nor_the_users_files(
    cytolab, tiny, own_cells, resnet_run, tmp_path, monkeypatch
):
    run, image = tmp_path / "run", own_cells / pd.read_csv(resnet_run / "predictions.csv")["image"][0]
    command, epochs = ["train", *tiny, f"data.root={own_cells}", f"output={run}"], []

    def meddle(*_):
        if not epochs:
            image.rename(tmp_path / "moved.png")
            (run / "checkpoints").mkdir(exist_ok=True)
            (run / "notes.txt").touch(), (run / "checkpoints/mine.ckpt").touch()
        epochs.append(1)

    monkeypatch.setattr(callbacks.History, "on_train_epoch_start", meddle)
    with pytest.raises(CytolabError, match="does not exist"):
        cytolab(*command)
    assert (run / "model.pt").exists() and (run / "checkpoints/model.progress.ckpt").exists()
    (tmp_path / "moved.png").rename(image)
    cytolab(*command)
    assert len(epochs) == 3 and (run / "notes.txt").exists() and (run / "metrics.json").exists()
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["mine.ckpt"]


@pytest.mark.parametrize(
    "command",
    [
        "predict run={run} input=c groups=p.groups.csv output=p.csv",
        "predict run={run} input=c groups=link.csv output=p.groups.csv",
        "predict run={run} input=c output=c/labels.csv",
        "predict run={run} input=c output=c/HSIL/generated_00003.png",
        "predict run={run}/model.pt input=c output={run}/report.html",
        "features input=c output=c/labels.csv",
        "features input=c/HSIL output=c/HSIL/Labels.csv",
        "features input=c masks=c output=c/HSIL/generated_00003_mask.png",
        "features input=c labels=p.groups.csv output=link.csv",
        "export run={run} output={run}/model.pt",
    ],
)
def test_no_command_writes_over_its_input(cytolab, resnet_run, own_cells, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    shutil.copy("c/labels.csv", "p.groups.csv")
    (tmp_path / "link.csv").symlink_to("p.groups.csv")
    before = contents(tmp_path) | contents(resnet_run)
    with pytest.raises(CytolabError, match=r"an input of this command|labels file|belongs to a run"):
        cytolab(*command.format(run=resnet_run).split(), "overwrite=true")
    assert contents(tmp_path) | contents(resnet_run) == before


def test_own_output_inside_the_data_is_passed_over(cytolab, resnet_run, own_cells, tmp_path, capsys):
    (own_cells / "labels.csv").unlink()
    cytolab("segment", "model=otsu", f"input={own_cells}/HSIL", f"output={own_cells}/outlines")
    fields = [f"input={own_cells}/HSIL/generated_00003.png", "fields=true", f"output={own_cells}/p.csv"]
    cytolab("predict", f"run={resnet_run}", *fields)
    train = ["train", "model=knn", "data=folder", "features.masks=given", f"data.root={own_cells}", "report=false"]
    for run in ("first", "second"):
        cytolab(*train, f"output={own_cells}/runs/{run}")
        assert pd.read_csv(own_cells / f"runs/{run}/split.csv")["label"].value_counts().tolist() == [24] * 4
    assert f"passed over {own_cells}/outlines" in capsys.readouterr().out
    with pytest.raises(CytolabError, match="own output"):
        cytolab("features", f"input={own_cells}/outlines", f"output={tmp_path}/f.csv")


def test_overwriting_leaves_nothing_of_the_earlier_prediction(cytolab, resnet_run, own_cells, tmp_path):
    command = ["predict", f"run={resnet_run}", f"output={tmp_path}/out/p.csv", "overwrite=true"]
    cytolab(*command, f"input={own_cells}/HSIL/generated_00003.png", "fields=true", "groups=folder")
    (tmp_path / "out/p_fields/notes.jpg").touch()
    (tmp_path / "out/p.skipped.csv").write_text("my own list")
    cytolab(*command, f"input={own_cells}/LSIL")
    assert {path.name for path in contents(tmp_path / "out")} == {"p.csv", "p.skipped.csv", "notes.jpg", ".cytolab"}


def test_of_two_jobs_on_one_output_one_fails(cytolab, resnet_run, cells, tmp_path):
    with new_file(tmp_path / "p.csv", True), new_folder(tmp_path / "out"):
        for command in (
            ["predict", f"run={resnet_run}", f"input={cells}", f"output={tmp_path}/p.csv", "overwrite=true"],
            ["features", f"input={cells}", f"output={tmp_path}/p.csv"],
            ["export", f"run={resnet_run}", f"output={tmp_path}/p.csv"],
            ["segment", f"input={cells}", f"output={tmp_path}/out"],
            ["train", "-m", "seed=0,1", f"output={tmp_path}/out"],
            ["compare", f"runs=[{resnet_run},{resnet_run}]", f"output={tmp_path}/out"],
        ):
            with pytest.raises(CytolabError, match="another job"):
                cytolab(*command)
    assert not list(tmp_path.iterdir())


def test_files_lost_from_an_unpacked_zip_are_unpacked_again(cytolab, resnet_run, cells, tmp_path):
    archive = shutil.make_archive(tmp_path / "cells", "zip", cells / "HSIL")
    cytolab("predict", f"run={resnet_run}", f"input={archive}", f"output={tmp_path}/first.csv")
    cut, *lost = sorted(cache_folder().glob("zips/*/generated_0000*.png"))
    cut.write_bytes(b"")
    for path in lost:
        path.unlink()
    cytolab("predict", f"run={resnet_run}", f"input={archive}", f"output={tmp_path}/second.csv")
    assert lost and (tmp_path / "second.csv").read_text() == (tmp_path / "first.csv").read_text()


def test_a_run_of_all_folds_is_used_whole_or_not_at_all(cytolab, table, tmp_path):
    cytolab("train", *table, "model=knn", "fold=all", f"output={tmp_path}/run")
    shutil.rmtree(tmp_path / "run/fold1")
    (tmp_path / "run/fold3/model.pt").unlink()
    source = table[1].partition("=")[2]
    for verb, *rest in (["predict", f"input={source}"], ["evaluate", f"data.root={source}"], ["export"]):
        with pytest.raises(CytolabError, match=r"lacks .*fold1/model.pt, .*fold3/model.pt"):
            cytolab(verb, f"run={tmp_path}/run", *rest, f"output={tmp_path}/out")
