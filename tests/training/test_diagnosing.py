"""Learning from a diagnosis for each patient, and counting a patient's cells."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from cytolab.data.demo import draw_cell
from cytolab.errors import CytolabError
from cytolab.inference.counts import class_shares, counting_rule


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def cohort(folder, seed, sizes=lambda ill, random: random.integers(20, 60), signal=4.0, patients=60):
    """A table of cells, in which a fifth of an ill patient's stand out, and a table of diagnoses."""
    random, tables = np.random.default_rng(seed), []
    for number in range(patients):
        rows = random.normal(size=(sizes(number % 2, random), 4))
        rows[:, 0] += signal * (number % 2) * (random.random(len(rows)) < 0.2)
        tables.append(pd.DataFrame(rows, columns=list("abcd")).assign(patient=f"S{seed}P{number}"))
    folder.mkdir(exist_ok=True)
    pd.concat(tables).to_csv(folder / "cells.csv", index=False)
    names = {
        "patient": [f"S{seed}P{number}" for number in range(patients)],
        "diagnosis": ["healthy", "ill"] * (patients // 2),
    }
    pd.DataFrame(names).to_csv(folder / "patients.csv", index=False)
    return [f"data.root={folder / 'cells.csv'}", f"data.labels={folder / 'patients.csv'}"]


MIL = ["data=table", "model=mil", "model.inputs=measurements", "model.lr=0.03", "model.steps=60", "model.penalty=0.001"]


@pytest.mark.parametrize("model", [MIL, ["data=table", "model=least_squares"]])
def test_the_figures_count_patients_and_predict_repeats_them(cytolab, tmp_path, model, capsys):
    cytolab("train", *model, *cohort(tmp_path, 0), "fold=all", f"output={tmp_path / 'r'}")
    metrics, patients = metrics_of(tmp_path / "r"), pd.read_csv(tmp_path / "r/groups.csv")
    assert (metrics["cells"], metrics["abnormal"]) == (60, 30) and "abnormal test patients" in capsys.readouterr().out
    assert metrics["auroc"] == pytest.approx(roc_auc_score(patients["label"] == "ill", patients["p_ill"]))
    assert metrics["auroc"] > 0.93 and any("may lie anywhere from" in note for note in metrics["notes"])
    assert set(pd.read_csv(tmp_path / "r/predictions.csv")["group"]) == set(patients["group"])
    assert "the cells that weighed most" in (tmp_path / "r/report.html").read_text()
    cytolab(
        "predict",
        f"run={tmp_path / 'r/fold0'}",
        f"input={tmp_path / 'cells.csv'}",
        "groups=column",
        f"output={tmp_path / 'p.csv'}",
    )
    again, tested = (pd.read_csv(tmp_path / name).set_index("group") for name in ("p.groups.csv", "r/fold0/groups.csv"))
    assert set(again.index[~again["learnt"]]) == set(tested.index)
    np.testing.assert_allclose(again.loc[tested.index, "p_ill"], tested["p_ill"], atol=1e-5)
    cytolab("evaluate", f"run={tmp_path / 'r'}", *cohort(tmp_path / "later", 1), f"output={tmp_path / 'e'}")
    assert metrics_of(tmp_path / "e")["cells"] == 60 and metrics_of(tmp_path / "e")["auroc"] > 0.93


def test_the_number_of_cells_gives_nothing_away(cytolab, tmp_path):
    data = cohort(tmp_path, 0, lambda ill, _: 400 if ill else 20, signal=0, patients=100)
    cytolab("train", *MIL, *data, "fold=all", "report=false", "patients.cells=100", f"output={tmp_path / 'r'}")
    assert 0.3 < metrics_of(tmp_path / "r")["auroc"] < 0.68
    assert set(pd.read_csv(tmp_path / "r/groups.csv")["cells"]) == {20, 100}


def test_runs_on_diagnoses_are_compared_by_patient(cytolab, tmp_path):
    for name in ("knn", "least_squares"):
        cytolab(
            "train", "data=table", f"model={name}", *cohort(tmp_path, 0), "report=false", f"output={tmp_path / name}"
        )
    cytolab("compare", f"runs=[{tmp_path / 'knn'},{tmp_path / 'least_squares'}]", f"output={tmp_path / 'c'}")
    table = pd.read_csv(next((tmp_path / "c").glob("*.csv"))).query("metric == 'auroc'")
    assert table["value"].tolist() == pytest.approx(
        [metrics_of(tmp_path / name)["auroc"] for name in ("knn", "least_squares")]
    )


def test_mil_refuses_labels_of_cells(cytolab, table, tmp_path):
    with pytest.raises(CytolabError, match="a diagnosis for each patient"):
        cytolab("train", *MIL, *table, f"output={tmp_path / 'r'}")


def test_a_network_learns_diagnoses_from_fields_through_the_finder(cytolab, tiny, tmp_path):
    random = np.random.default_rng(0)
    for number in range(15):
        (tmp_path / f"data/P{number}").mkdir(parents=True)
        cells = [draw_cell(3 * (number % 2), np.zeros(3), random)[0] for _ in range(9)]
        Image.fromarray(np.vstack([np.hstack(cells[at : at + 3]) for at in (0, 3, 6)])).save(
            tmp_path / f"data/P{number}/f.png"
        )
    rows = "".join(f"P{number},{('Normal', 'HSIL')[number % 2]}\n" for number in range(15))
    (tmp_path / "data/labels.csv").write_text(f"patient,diagnosis\n{rows}")
    own = [f"data.root={tmp_path / 'data'}", "fields=true", "finder.crop=64", "model.lr=0.01", "trainer.max_epochs=10"]
    cytolab("train", *tiny, *own, "patients.folds=2", "report=true", f"output={tmp_path / 'r'}")
    assert metrics_of(tmp_path / "r")["cells"] == 3
    words = [f"input={tmp_path / 'data'}", "fields=true", "groups=folder", f"output={tmp_path / 'p.csv'}"]
    cytolab("predict", f"run={tmp_path / 'r'}", *words)
    patients = pd.read_csv(tmp_path / "p.groups.csv")
    assert roc_auc_score(patients["group"].str[1:].astype(int) % 2, patients["p_HSIL"]) > 0.9
    assert patients["learnt"].sum() == 12 and patients["cells"].between(6, 11).all()


def test_intervals_of_counts_hold_the_true_shares_despite_confusions():
    random = np.random.default_rng(0)
    rates = np.array([[0.9, 0.1, 0], [0.3, 0.6, 0.1], [0.05, 0.05, 0.9]])
    held, errors = [], []
    for _ in range(6):
        labels = np.arange(300) % 3
        rule = counting_rule(labels, np.array([random.choice(3, p=rates[label]) for label in labels]), 3)
        for truth in random.dirichlet(np.ones(3), 10):
            called = random.multinomial(400, truth @ rates)
            share, low, high = class_shares(called, np.ones(3, bool), rule)
            held += list((low <= truth) & (truth <= high))
            errors.append([np.abs(own - truth).mean() for own in (share, called / 400)])
    assert np.mean(held) > 0.9 and np.mean(errors, axis=0)[0] < 0.8 * np.mean(errors, axis=0)[1]


def test_differential_counts_leave_out_named_classes_and_unfamiliar_cells(cytolab, tmp_path):
    random, kinds = np.random.default_rng(0), np.array(["lymphocyte", "monocyte", "platelet"])
    labels = np.arange(900) % 3
    rows = pd.DataFrame(random.normal(size=(900, 3)) + 12 * np.eye(3)[labels], columns=list("abc"))
    rows.assign(label=kinds[labels]).to_csv(tmp_path / "t.csv", index=False)
    cytolab(
        "train",
        "model=knn",
        "data=table",
        f"data.root={tmp_path / 't.csv'}",
        "report=false",
        f"output={tmp_path / 'r'}",
    )
    new = pd.DataFrame(np.repeat([*12 * np.eye(3), [90, 90, 90]], [30, 10, 50, 7], axis=0), columns=list("abc"))
    new.assign(patient="P1").to_csv(tmp_path / "new.csv", index=False)
    words = [f"run={tmp_path / 'r'}", f"input={tmp_path / 'new.csv'}", "groups=column", f"output={tmp_path / 'p.csv'}"]
    with pytest.raises(CytolabError, match="leave_out names dirt"):
        cytolab("predict", *words, "leave_out=[dirt]")
    cytolab("predict", *words, "leave_out=[Platelet]")
    (row,) = pd.read_csv(tmp_path / "p.groups.csv").to_dict("records")
    assert (row["cells"], row["unfamiliar"], row["counted"]) == (97, 7, 40) and "percent_platelet" not in row
    assert row["percent_lymphocyte_low"] < row["percent_lymphocyte"] == pytest.approx(75, abs=2)
