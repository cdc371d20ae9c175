"""`-m`: Hydra's multirun, in which a failed job ends nothing, a repeat continues, and a ranking comes last."""

import json
import os
import re
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf, open_dict

from .. import api
from ..config import SWEEP_FLAGS, compose, explained, plain, quoted
from ..errors import CytolabError
from ..evaluation.sweeps import JOBS, rank
from ..hardware import is_distributed
from ..outputs import MARKER, locked
from ..storage import write_text
from ..training.fingerprint import DataChanged
from ..training.jobs import is_slow, run_jobs
from ..training.run_folder import AlreadyFinished, is_occupied, new_name
from ..training.workflow import Request


class Job(NamedTuple):
    number: int
    record: dict[str, Any]
    cfg: DictConfig
    folder: Path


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
    placing = [quoted(f"output={folder}"), "hydra.sweep.dir=${output}", f"hydra.sweep.subdir={JOBS}"]
    with locked(folder / ".lock", folder), explained(verb, words):
        _claim(
            folder,
            sorted(own for own in overrides if not own.startswith(("cluster", "hydra", "search.trials", "jobs="))),
        )
        print(f"Sweep folder: {folder}", flush=True)
        # Hydra's multirun reads the command line itself, and passes errors on only under this variable.
        sys.argv[1:], os.environ["HYDRA_FULL_ERROR"] = ["-m", *overrides, *placing], "1"
        waiting: list[Job] = []  # Hydra's own launcher would run them in turn, so it only lists them
        hydra.main("pkg://cytolab.conf", verb)(lambda cfg: _launch(swept, cfg, waiting))()
        if waiting:
            slowest = max((plain(job.cfg) for job in waiting), key=is_slow)
            list(run_jobs(_run_job, waiting, slowest))
        rank(folder)


def _refuse_distributed(cfg: DictConfig) -> None:
    if is_distributed(plain(cfg.trainer)):
        raise CytolabError(
            "a sweep cannot use DDP; give each job one device (trainer=gpu cluster=slurm), "
            "or start one DDP run for each setting (docs/examples/ddp.sbatch)"
        )


def _claim(folder: Path, overrides: list[str]) -> None:
    record = folder / JOBS / "sweep.json"
    if not record.exists() and is_occupied(folder):
        raise CytolabError(f"{folder} exists and is not a sweep; set output to a new folder")
    if record.exists() and (before := json.loads(record.read_text(encoding="utf-8"))) != overrides:
        raise CytolabError(f"{folder} holds a sweep of {' '.join(before)}; repeat that, or set output to a new folder")
    if record.exists() and not (folder / MARKER).exists():
        raise CytolabError(f"{folder} holds a sweep that cannot be continued; set output to a new folder")
    (folder / MARKER).touch()
    write_text(record, json.dumps(overrides))


def _launch(swept: list[str], cfg: DictConfig, waiting: list[Job]) -> None:
    number, folder = HydraConfig.get().job.num, Path(cfg.output)
    values = dict(word.lstrip("+").split("=", 1) for word in HydraConfig.get().overrides.task if "=" in word)
    varied = {key.replace("/", "."): values[key].strip("'") for key in swept}
    name = re.sub(r"[^\w.=,-]+", "_", ",".join(f"{key}={value}" for key, value in varied.items()))[-100:]
    record: dict[str, Any] = {"run": f"{number}-{name}".rstrip("-"), "varied": varied, "problem": ""}
    own = OmegaConf.create(OmegaConf.to_container(cfg))
    assert isinstance(own, DictConfig)
    with open_dict(own):
        own.output = str(folder / record["run"])
        own.pop("cluster", None)  # where a job runs does not change what it is
    if HydraConfig.get().launcher._target_.endswith(".BasicLauncher"):
        waiting.append(Job(number, record, own, folder))
    else:
        _run_job(Job(number, record, own, folder))


def _run_job(job: Job) -> None:
    number, record, own, folder = job
    print(f"\nJob {record['run']}", flush=True)
    try:
        _refuse_distributed(own)
        api.run(Request(own, parents=[folder]))
    except AlreadyFinished:
        print("It is finished already.")
    except DataChanged:  # the sweep ends, and its ranking stays as it was
        raise
    except Exception as error:
        if not isinstance(error, CytolabError):
            traceback.print_exc()
        record["problem"] = " ".join(str(error).split()) or type(error).__name__
        print(f"Job {number} failed: {record['problem']}", file=sys.stderr, flush=True)
    write_text(folder / JOBS / f"{number}.json", json.dumps(record))
