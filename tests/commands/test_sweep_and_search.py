import json
import subprocess
import sys

import optuna
import pandas as pd
import pytest

from cytolab import CytolabError
from cytolab.training import search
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


def test_folds_sweeps_and_searches_give_side_by_side_what_they_give_in_turn(cytolab, table, tiny, tmp_path):
    commands = {
        "folds": [*table, "model=knn", "fold=all"],
        "networks": [*tiny, "trainer.max_epochs=1", "-m", "seed=0,1"],
        "sweep": [*table, "-m", "model=knn,svm,least_squares"],
        "search": [*table, "model=anfis", "search=anfis", "search.trials=11", "model.epochs=2"],
    }
    for name, words in commands.items():
        tables = []
        for jobs in (1, 2):
            cytolab("train", *words, f"jobs={jobs}", f"output={tmp_path / name / str(jobs)}")
            files = sorted((tmp_path / name / str(jobs)).rglob("*[ns].csv"))
            tables.append([file.read_bytes() for file in files])
        assert tables[0] == tables[1] and len(tables[0]) > 3


def test_the_commands_of_a_shared_search_try_each_trial_once(table, tmp_path):
    words = [*table, "model=anfis", "search=anfis", "search.trials=9", "model.epochs=2", "shared_search=true"]
    command = [sys.executable, "-m", "cytolab", "train", *words, f"output={tmp_path}"]
    tasks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    printed = "".join(task.communicate()[0] for task in tasks)
    assert [task.returncode for task in tasks] == [0, 0] and printed.count("wins") == 1
    assert sorted(pd.read_csv(tmp_path / "trials.csv")["number"]) == list(range(9)) and metrics_of(tmp_path)["winner"]


def test_a_hopeless_trial_is_given_up(cytolab, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("cytolab.training.search._RANDOM_TRIALS", 3)
    words = ["train", *tiny, "search=resnet", "trainer.max_epochs=6", "model.lr=0.01", f"output={tmp_path}"]
    run_trial = search._run_trial

    def with_rates(request):
        request.cfg.model.lr = 1e-9 if request.cfg.output.endswith("4") else 0.02
        return run_trial(request)

    monkeypatch.setattr(search, "_run_trial", with_rates)
    cytolab(*words, "search.trials=5")
    assert pd.read_csv(tmp_path / "trials.csv").sort_values("number")["state"].tolist() == ["COMPLETE"] * 4 + ["PRUNED"]
