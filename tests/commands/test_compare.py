import json
import shutil

import pandas as pd
import pytest

from cytolab import CytolabError


@pytest.fixture(scope="module")
def sweep(cytolab, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    cytolab("train", "-m", *table, "model=least_squares,knn", "fold=0,1", f"output={folder}")
    return folder


def accuracy(run):
    return json.loads((run / "metrics.json").read_text())["accuracy"]


def test_differences_are_paired(cytolab, sweep, tmp_path):
    first, second = sorted(sweep.glob("*fold=0"))
    cytolab("compare", f"runs=['{first}','{second}','{first}']", f"output={tmp_path}")
    rows = pd.read_csv(tmp_path / "comparison.csv").query("metric == 'accuracy'").to_dict("records")
    assert rows[1]["difference"] == pytest.approx(accuracy(second) - accuracy(first))
    assert rows[1]["difference_low"] < rows[1]["difference"] < rows[1]["difference_high"]
    assert rows[2]["difference_low"] == rows[2]["difference_high"] == 0  # unpaired, it would be wide
    assert "| Accuracy" in (tmp_path / "comparison.md").read_text()


def test_a_sweeps_folds_are_pooled(cytolab, sweep, tmp_path):
    cytolab("compare", f"runs={sweep}", f"output={tmp_path}")
    values = pd.read_csv(tmp_path / "comparison.csv").query("metric == 'accuracy'").set_index("run")["value"]
    assert values["model=knn"] == pytest.approx(sum(map(accuracy, sweep.glob("*knn*"))) / 2)


def test_runs_with_different_test_cells_are_refused(cytolab, sweep, tmp_path):
    first, second = sorted(sweep.glob("*knn*"))
    with pytest.raises(CytolabError, match="different test cells"):
        cytolab("compare", f"runs=['{first}','{second}']", f"output={tmp_path}/out")
    assert not (tmp_path / "out").exists()


def test_a_folder_with_only_a_hidden_file_is_not_written_to(cytolab, sweep, tmp_path):
    (tmp_path / ".notes").write_text("mine")
    with pytest.raises(CytolabError, match="not empty"):
        cytolab("compare", f"runs={sweep}", f"output={tmp_path}")
    assert [file.name for file in tmp_path.iterdir()] == [".notes"]


def test_runs_before_and_after_a_correction_are_compared_on_the_cells_that_they_share(cytolab, table, tmp_path):
    before = pd.read_csv(table[1].partition("=")[2]).assign(fold=lambda rows: rows["group"] % 5)
    after = before.assign(label=before["label"].mask(before["id"] == 0, "high")).drop([1, 2])
    for name, rows in (("before", before), ("after", after)):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        cytolab("train", *table, f"data.root={tmp_path}/{name}.csv", "model=knn", f"output={tmp_path}/{name}")
    cytolab("compare", f"runs=[{tmp_path}/before,{tmp_path}/after]", f"output={tmp_path}/out")
    values = pd.read_csv(tmp_path / "out/comparison.csv").query("metric == 'accuracy'").set_index("run")["value"]
    for name in ("before", "after"):
        shared = pd.read_csv(tmp_path / name / "predictions.csv").query("image > 2")
        assert values[name] == pytest.approx((shared["label"] == shared["predicted"]).mean())
    assert (
        "the 57 test cases that they share with the same label; they have 60, 58"
        in (tmp_path / "out/comparison.md").read_text()
    )


def test_runs_with_the_same_data_but_another_split_are_refused(cytolab, table, sweep, tmp_path):
    cytolab("train", *table, "model=knn", "split.seed=1", f"output={tmp_path}/other")
    with pytest.raises(CytolabError, match="different test cells"):
        cytolab("compare", f"runs=['{min(sweep.glob('*fold=0'))}',{tmp_path}/other]", f"output={tmp_path}/out")


def test_runs_on_diagnoses_are_compared_by_patient(cytolab, sweep, tmp_path):
    run = shutil.copytree(min(sweep.glob("*fold=0")), tmp_path / "run")
    patients = pd.read_csv(run / "predictions.csv").drop_duplicates("group").drop(columns="image")
    patients.to_csv(run / "groups.csv", index=False)
    (run / "metrics.json").write_text(json.dumps(json.loads((run / "metrics.json").read_text()) | {"unit": "patients"}))
    cytolab("compare", f"runs=[{run},{run}]", f"output={tmp_path}/out")
    values = pd.read_csv(tmp_path / "out/comparison.csv").query("metric == 'accuracy'")["value"]
    assert values.tolist() == pytest.approx([(patients["label"] == patients["predicted"]).mean()] * 2)
