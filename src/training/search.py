"""`search=NAME`: Optuna over validation scores. Only the winner is tested."""

import contextlib
import copy
import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from omegaconf import DictConfig, OmegaConf
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from ..config import plain
from ..data.reading.tables import write_table
from ..errors import CytolabError
from ..hardware import is_distributed
from ..outputs import read_metrics
from . import run_folder
from .fingerprint import DataChanged
from .workflow import Request, Workflow

_ABSENT = object()


def search(request: Request) -> Path:
    cfg = request.cfg
    if is_distributed(plain(cfg.trainer)):
        raise CytolabError("a search cannot use DDP; search with trainer=gpu, then train its winner with trainer=ddp")
    if cfg.fold == "all":
        raise CytolabError(
            "one fold's validation cells are another's test cells, so each fold needs its own search; "
            "use -m fold=0,1,2,3,4"
        )
    space = _distributions(plain(cfg.search.space))
    if unknown := [key for key in space if OmegaConf.select(cfg, key, default=_ABSENT) is _ABSENT]:
        raise CytolabError(f"the search varies {unknown[0]}, which model={cfg.model.name} lacks; choose its own search")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with Workflow.of(request).claim() as folder:
        print(f"Search folder: {folder}", flush=True)
        request = replace(request, parents=[*request.parents, folder])
        study = optuna.create_study(
            storage=f"sqlite:///{(folder / 'study.db').absolute()}",
            study_name="search",
            direction="maximize",
            load_if_exists=True,
        )
        while trial := _next_trial(study, space, cfg):
            _run_trial(study, trial, _with(request, trial.params, folder / "trials" / str(trial.number), False))
        _test_winner(study, request, folder)
    return folder


def _distributions(space: dict[str, Any], prefix: str = "") -> dict[str, BaseDistribution]:
    """A list is a choice, and {low, high, log} a range: of integers, if both ends are."""
    found: dict[str, BaseDistribution] = {}
    for key, value in space.items():
        if isinstance(value, list):
            found[prefix + key] = CategoricalDistribution(value)
        elif isinstance(value, dict) and {"low", "high"} <= value.keys():
            whole = isinstance(value["low"], int) and isinstance(value["high"], int)
            found[prefix + key] = (IntDistribution if whole else FloatDistribution)(**value)
        elif isinstance(value, dict):
            found |= _distributions(value, f"{prefix}{key}.")
        elif value is not None:
            raise CytolabError(f"search.space.{prefix}{key} is {value}; give a list of choices, or low and high")
    return found


def _with(request: Request, parameters: dict[str, Any], output: Path, test: bool) -> Request:
    own = copy.deepcopy(request.cfg)
    for key, value in (parameters | {"output": str(output), "test": test, "search": None}).items():
        OmegaConf.update(own, key, value)
    return replace(request, cfg=own)


def _next_trial(study: optuna.Study, space: dict[str, BaseDistribution], cfg: DictConfig) -> FrozenTrial | None:
    """A trial that a kill cut short comes first."""
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        if trial.params.keys() == space.keys():
            return trial
        study.tell(trial.number, state=TrialState.PRUNED)  # killed while its settings were being drawn
    done = study.get_trials(states=[TrialState.COMPLETE, TrialState.FAIL])
    if len(done) >= cfg.search.trials:
        return None
    # Seeded for each trial, so that a search that is continued does not draw its first trials again.
    study.sampler = optuna.samplers.TPESampler(seed=hash((cfg.seed, len(done))) % 2**32, n_startup_trials=8)
    number = study.ask(space).number
    return study.trials[number]


def _run_trial(study: optuna.Study, trial: FrozenTrial, request: Request) -> None:
    folder = Path(request.cfg.output)
    settings = " ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in trial.params.items()
    )
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            score = read_metrics(Workflow.of(request).run())["validation_score"]
    except run_folder.AlreadyFinished:
        score = read_metrics(folder)["validation_score"]
    except OSError, DataChanged:  # a full disk or other data is not the trial's fault
        raise
    except Exception as error:
        score = math.nan
        study.set_user_attr("last_problem", " ".join(str(error).split()))
        settings += f" ({error})"
    if math.isnan(score):
        study.tell(trial.number, state=TrialState.FAIL)
    else:
        study.tell(trial.number, score)
        (folder / "model.pt").unlink(missing_ok=True)
    print(f"Trial {trial.number}: {'failed' if math.isnan(score) else f'{score:.4f}'} with {settings}", flush=True)


def _test_winner(study: optuna.Study, request: Request, folder: Path) -> None:
    if not study.get_trials(states=[TrialState.COMPLETE]):
        raise CytolabError(f"every trial failed, the last with: {study.user_attrs.get('last_problem')}")
    trials = study.trials_dataframe(attrs=("number", "value", "state", "params"))
    trials = trials.rename(columns=lambda name: {"value": "validation_score"}.get(name, name.removeprefix("params_")))
    write_table(trials.sort_values("validation_score", ascending=False, kind="stable"), folder / "trials.csv")
    print(f"\nTrial {study.best_trial.number} wins. Training it again, to test it.", flush=True)
    with contextlib.suppress(run_folder.AlreadyFinished):
        Workflow.of(_with(request, study.best_params, folder / "best", request.cfg.test)).run()
    run_folder.finish(folder, read_metrics(folder / "best") | {"winner": study.best_params})
