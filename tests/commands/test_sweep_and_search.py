import json

import optuna
import pandas as pd
import pytest

from cytolab import CytolabError
from cytolab.training.workflow import Workflow


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_a_sweep_outlives_a_failed_job_ranks_by_validation_and_continues(cytolab, table, tmp_path):
    command = ["train", "-m", *table, "model=knn", "model.k=1,9,0", "seed=0,1", f"output={tmp_path}/a sweep, (1)"]
    folder = tmp_path / "a sweep, (1)"
    with pytest.raises(CytolabError, match="2 of 6 jobs failed"):
        cytolab(*command)
    summary = pd.read_csv(folder / "summary.csv")
    done = summary[summary["problem"].isna()]
    assert len(done) == 4 and done["validation_score"].is_monotonic_decreasing
    assert done["validation_score"].tolist() == pytest.approx(
        [metrics_of(folder / run)["validation_score"] for run in done["run"]]
    )
    written = [path.stat().st_mtime_ns for path in sorted(folder.glob("*/model.pt"))]
    with pytest.raises(CytolabError, match="2 of 6"):
        cytolab(*command)
    assert written == [path.stat().st_mtime_ns for path in sorted(folder.glob("*/model.pt"))]
    with pytest.raises(CytolabError, match="holds a sweep of"):
        cytolab(*command, "fold=1")


def test_a_search_tests_only_its_winner_and_loses_no_trial_to_a_kill(cytolab, table, tmp_path, monkeypatch):
    command = [
        "train",
        *table,
        "model=anfis",
        "search=anfis",
        "search.trials=4",
        "model.epochs=2",
        f"output={tmp_path}",
    ]
    train, started = Workflow.run, []

    def killed_in_the_third(workflow):
        started.append(workflow.folder.name)
        if len(started) == 3:
            raise SystemExit(143)
        return train(workflow)

    monkeypatch.setattr(Workflow, "run", killed_in_the_third)
    with pytest.raises(SystemExit):
        cytolab(*command)
    cytolab(*command)
    assert started == ["0", "1", "2", "2", "3", "best"]
    study = optuna.load_study(study_name="search", storage=f"sqlite:///{tmp_path}/study.db")
    assert len({str(trial.params) for trial in study.trials}) == 4
    assert [path.parent.name for path in tmp_path.rglob("predictions.csv")] == ["best"]
    assert metrics_of(tmp_path / "best")["validation_score"] == study.best_value


def test_a_search_over_all_folds_or_of_another_model_is_refused(cytolab, table, tmp_path):
    with pytest.raises(CytolabError, match="its own search"):
        cytolab("train", *table, "model=anfis", "search=anfis", "fold=all", f"output={tmp_path}")
    with pytest.raises(CytolabError, match="model=svm lacks"):
        cytolab("train", *table, "model=svm", "search=anfis", f"output={tmp_path}")
