import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import RepeatedStratifiedKFold

from cytolab.models.baselines.learners import LeastSquaresLearner


@pytest.mark.parametrize(
    "model",
    [
        "model=anfis",
        "model=bp_mlp",
        "model=knn",
        "model=svm",
        "model=least_squares",
        "experiment=anfis_thesis",
        "experiment=bp_paper",
    ],
)
def test_a_table_trains_and_predicts_with_its_columns_reordered(model, cytolab, tmp_path):
    abnormal = np.arange(100) % 2
    noise = np.random.default_rng(0).normal(size=(2, 100))
    table = pd.DataFrame({"image": [f"cell{row}" for row in range(100)], "constant": 1.0})
    table = table.assign(Narea=20 + 100 * abnormal + 5 * noise[0], Ncol=90 + 9 * noise[1])
    table.assign(label=np.array(["normal", "abnormal"])[abnormal]).to_csv(tmp_path / "cells.csv", index=False)
    table.iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    run = tmp_path / "run"
    data = ("data=table", f"data.root={tmp_path / 'cells.csv'}")
    cytolab("train", model, *data, "trainer.max_epochs=20", "report=false", f"output={run}")
    assert json.loads((run / "metrics.json").read_text())["accuracy"] == 1

    cytolab("predict", f"run={run}", f"input={tmp_path / 'new.csv'}", f"output={tmp_path / 'out.csv'}")
    tested, again = (pd.read_csv(path, index_col="image") for path in (run / "predictions.csv", tmp_path / "out.csv"))
    np.testing.assert_allclose(again.loc[tested.index, "p_normal"], tested["p_normal"], atol=1e-5)
    assert ("rules" in again) == ("anfis" in model)


def test_least_squares_reproduces_the_2005_baseline(real_data):
    with zipfile.ZipFile(real_data / "herlev" / "smear2005.zip") as archive:
        sheet = pd.read_excel(archive.open("smear2005/new_database_results.xls"), engine="calamine")
    x, abnormal = sheet.iloc[:, 1:21], sheet["Class"] > 3
    errors = [
        np.mean(LeastSquaresLearner().fit(x.iloc[train], abnormal[train]).predict(x.iloc[test]) != abnormal[test])
        for train, test in RepeatedStratifiedKFold(n_splits=10, n_repeats=2, random_state=0).split(x, abnormal)
    ]
    assert np.mean(errors) == pytest.approx(0.064, abs=0.005)
