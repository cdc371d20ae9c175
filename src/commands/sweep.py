"""`-m`: Hydra's multirun, in which a failed job ends nothing, a repeat continues, and a ranking comes last."""

import json
import os
import re
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
import pandas as pd
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf, open_dict

from ..config import SWEEP_FLAGS, compose, explained, quoted
from ..data.reading.tables import write_table
from ..errors import CytolabError
from ..evaluation.results import read_metrics
from ..storage import write_text
from ..training.run_folder import AlreadyFinished, is_occupied, new_name

_JOBS = ".jobs"
_REPEATS = ("seed", "fold")
_TEST_FIGURES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity")


def run(verb: str, words: list[str]) -> None:
    if verb != "train":
        raise CytolabError(f"only train can sweep; use `cytolab train -m`, which takes segmenters too, not {verb}")
    words = [word for word in words if word not in SWEEP_FLAGS]
    if any(word.startswith("cluster=") for word in words) and not find_spec("submitit"):
        raise CytolabError("cluster jobs need submitit; run `pip install '.[slurm]'` in cytolab's folder")
    overrides = [quoted(word, sweeping=True) for word in words if not word.startswith("output=")]
    with explained(verb, words):
        parsed = OverridesParser.create().parse_overrides(overrides)
        swept = [own.key_or_group for own in parsed if own.is_sweep_override()]
        firsts = [
            f"{own.get_key_element()}={next(own.sweep_string_iterator())}"
            if own.is_sweep_override()
            else own.input_line or ""
            for own in parsed
        ]
    _refuse_distributed(compose(verb, firsts))
    named = [word.partition("=")[2] for word in words if word.startswith("output=")]
    folder = Path(named[-1]).expanduser().absolute() if named else new_name("sweep").absolute()
    _claim(folder, sorted(own for own in overrides if not own.startswith(("cluster", "hydra", "search.trials"))))
    print(f"Sweep folder: {folder}", flush=True)
    placing = [quoted(f"output={folder}"), "hydra.sweep.dir=${output}", f"hydra.sweep.subdir={_JOBS}"]
    # Hydra's multirun reads the command line itself, and passes errors on only under this variable.
    command_line = patch.object(sys, "argv", [sys.argv[0], "-m", *overrides, *placing])
    with explained(verb, words), command_line, patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
        hydra.main("pkg://cytolab.conf", verb)(lambda cfg: _run_job(swept, cfg))()
    _rank(folder)


def read_jobs(folder: Path) -> list[dict[str, Any]]:
    files = sorted((folder / _JOBS).glob("[0-9]*.json"), key=lambda file: int(file.stem))
    return [json.loads(file.read_text(encoding="utf-8")) for file in files]


def setting_of(job: dict[str, Any]) -> str:
    """What sets the job apart, other than being a repeat."""
    return " ".join(f"{key}={value}" for key, value in job["varied"].items() if key not in _REPEATS) or "all"


def _refuse_distributed(cfg: DictConfig) -> None:
    from ..hardware import is_distributed
    from .settings import trainer_arguments

    if is_distributed(trainer_arguments(cfg)):
        raise CytolabError(
            "a sweep cannot use DDP; give each job one device (trainer=gpu cluster=slurm), "
            "or start one DDP run for each setting (docs/examples/ddp.sbatch)"
        )


def _claim(folder: Path, overrides: list[str]) -> None:
    record = folder / _JOBS / "sweep.json"
    if not record.exists() and is_occupied(folder):
        raise CytolabError(f"{folder} exists and is not a sweep; set output to a new folder")
    if record.exists() and (before := json.loads(record.read_text(encoding="utf-8"))) != overrides:
        raise CytolabError(f"{folder} holds a sweep of {' '.join(before)}; repeat that, or set output to a new folder")
    write_text(record, json.dumps(overrides))


def _run_job(swept: list[str], cfg: DictConfig) -> None:
    from . import train

    number, folder = HydraConfig.get().job.num, Path(cfg.output)
    values = dict(word.lstrip("+").split("=", 1) for word in HydraConfig.get().overrides.task if "=" in word)
    varied = {key.replace("/", "."): values[key].strip("'") for key in swept}
    name = re.sub(r"[^\w.=,-]+", "_", ",".join(f"{key}={value}" for key, value in varied.items()))[-100:]
    record: dict[str, Any] = {"run": f"{number}-{name}".rstrip("-"), "varied": varied, "score": None, "problem": ""}
    own = OmegaConf.create(OmegaConf.to_container(cfg))
    assert isinstance(own, DictConfig)
    with open_dict(own):
        own.output = str(folder / record["run"])
        own.pop("cluster", None)  # where a job runs does not change what it is
    print(f"\nJob {record['run']}", flush=True)
    try:
        _refuse_distributed(own)
        record["score"] = train.run(own)
    except AlreadyFinished as finished:
        print("It is finished already.")
        record["score"] = finished.score
    except Exception as error:
        if not isinstance(error, CytolabError):
            traceback.print_exc()
        record["problem"] = " ".join(str(error).split()) or type(error).__name__
        print(f"Job {number} failed: {record['problem']}", file=sys.stderr, flush=True)
    write_text(folder / _JOBS / f"{number}.json", json.dumps(record))


def _rank(folder: Path) -> None:
    """By validation: choosing by the test figures would make them too high."""
    jobs, rows = read_jobs(folder), []
    for job in jobs:
        metrics = {} if job["problem"] else read_metrics(folder / job["run"])
        tested = {f"test_{name}": metrics[name] for name in _TEST_FIGURES if metrics.get(name) is not None}
        rows.append(
            {"run": job["run"], **job["varied"], "validation_score": job["score"], **tested, "problem": job["problem"]}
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
