"""The jobs of a sweep, read back and ranked."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from ..data.reading.tables import write_table
from ..errors import CytolabError
from ..outputs import read_metrics

JOBS = ".jobs"
_REPEATS = ("seed", "fold")
_TEST_FIGURES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity")


def read_jobs(folder: Path) -> list[dict[str, Any]]:
    files = sorted((folder / JOBS).glob("[0-9]*.json"), key=lambda file: int(file.stem))
    return [json.loads(file.read_text(encoding="utf-8")) for file in files]


def setting_of(job: dict[str, Any]) -> str:
    """What sets the job apart, other than being a repeat."""
    return " ".join(f"{key}={value}" for key, value in job["varied"].items() if key not in _REPEATS) or "all"


def rank(folder: Path) -> None:
    """By validation: choosing by the test figures would make them too high."""
    jobs, rows = read_jobs(folder), []
    for job in jobs:
        metrics = {} if job["problem"] else read_metrics(folder / job["run"])
        score = metrics.get("validation_score")
        tested = {f"test_{name}": metrics[name] for name in _TEST_FIGURES if metrics.get(name) is not None}
        rows.append(
            {"run": job["run"], **job["varied"], "validation_score": score, **tested, "problem": job["problem"]}
        )
    table = pd.DataFrame(rows).astype({"validation_score": float})
    table["problem"] = table.pop("problem")
    write_table(table.sort_values("validation_score", ascending=False, kind="stable"), folder / "summary.csv")
    settings = table.select_dtypes("number").groupby(pd.Index(map(setting_of, jobs), name="setting"), sort=False)
    means = (
        settings.mean()
        .assign(runs=settings["validation_score"].count())
        .sort_values("validation_score", ascending=False)
    )
    print(f"\nRanked by validation, as means over seeds and folds:\n{means.to_markdown(floatfmt='.4g')}")
    print(f"Every job: {folder / 'summary.csv'}")
    if failed := [job for job in jobs if job["problem"]]:
        raise CytolabError(f"{len(failed)} of {len(jobs)} jobs failed, the first with: {failed[0]['problem']}")
