"""The figures of docs/anfis.md and docs/bp-and-baselines.md: python -m benchmarks.anfis_accuracy [PART ...]"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold

from benchmarks.harness import data_folder, run_cytolab
from cytolab.data.data_sets import table_in
from cytolab.data.reading.sources import open_root
from cytolab.data.reading.tables import numbers, read_table
from cytolab.models.anfis.learner import ANFISLearner
from cytolab.models.baselines.learners import LeastSquaresLearner


def herlev_sheet() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The 20 features, the classes 1 to 7, and the shared folds."""
    folder = data_folder() / "herlev"
    sheet = read_table(table_in(open_root(folder / "smear2005.zip"), "the sheet"), text=["ID"])
    folds = read_table(folder / "folds.csv", text=["image"]).set_index("image")["fold"]
    values = numbers(sheet, list(sheet.columns[1:]))
    return values[:, :20], values[:, 20].astype(int), folds[sheet["ID"]].to_numpy()


def mackey_glass() -> None:
    train, check = (np.loadtxt(data_folder() / "mackey_glass" / name) for name in ("train.txt", "check.txt"))
    learner = ANFISLearner(source="grid", terms=2, membership="bell", epochs=500, patience=None)
    network = learner.fit_regression(train[:, :4], train[:, 4])
    for name, rows in (("training", train), ("check", check)):
        print(f"Mackey-Glass {name} RMSE: {np.sqrt(np.mean((network.predict(rows[:, :4]) - rows[:, 4]) ** 2)):.5f}")


def baseline_2005() -> None:
    x, classes, _ = herlev_sheet()
    abnormal, wrong = classes > 3, np.zeros((50, len(x)), bool)
    for rerun, mistakes in enumerate(wrong):
        for train, test in StratifiedKFold(10, shuffle=True, random_state=rerun).split(x, abnormal):
            mistakes[test] = LeastSquaresLearner(0).fit(x[train], abnormal[train]).predict(x[test]) != abnormal[test]
    print(
        f"Least squares, 10 folds, 50 reruns: error {wrong.mean():.1%}, "
        f"false negatives {wrong[:, abnormal].mean():.1%}, false positives {wrong[:, ~abnormal].mean():.1%}"
    )


def marrow() -> None:
    for model in ("model=bp_mlp", "experiment=bp_paper"):
        with tempfile.TemporaryDirectory() as folder:
            data = ("data=bone_marrow", f"data.root={data_folder() / 'marrow'}")
            run_cytolab("train", model, *data, "fold=all", "report=false", f"output={folder}/run")
            print(f"Marrow, {model}: {json.loads(Path(folder, 'run', 'metrics.json').read_text())['accuracy']:.1%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mackey_glass, baseline_2005, marrow)}
    for part in sys.argv[1:] or parts:
        parts[part]()
