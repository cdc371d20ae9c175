"""`search=NAME`: Optuna over validation scores. Only the winner is tested."""

import contextlib
import copy
import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
from filelock import FileLock
from omegaconf import DictConfig, OmegaConf
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from ..config import plain
from ..data.reading.tables import read_table, write_table
from ..errors import CytolabError
from ..hardware import is_distributed
from ..outputs import Busy, is_finished, read_metrics
from . import run_folder
from .fingerprint import DataChanged
from .jobs import run_jobs
from .workflow import Request, Workflow

_ABSENT = object()
_RANDOM_TRIALS, _ROUND = 8, 4


def search(request: Request) -> Path:
    cfg = request.cfg
    if is_distributed(plain(cfg.trainer)):
        raise CytolabError("a search cannot use DDP; search with trainer=gpu, then train its winner with trainer=ddp")
    if cfg.fold in ("all", "labs"):
        raise CytolabError(
            "one fold's validation cells are another's test cells, so each fold needs its own search; "
            "use -m fold=0,1,2,3,4"
        )
    space = _distributions(plain(cfg.search.space))
    if unknown := [key for key in space if OmegaConf.select(cfg, key, default=_ABSENT) is _ABSENT]:
        raise CytolabError(f"the search varies {unknown[0]}, which model={cfg.model.name} lacks; choose its own search")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    workflow = Workflow.of(request)
    folder, shared = workflow.folder, cfg.shared_search
    print(f"Search folder: {folder}", flush=True)
    request = replace(request, parents=[*request.parents, folder])
    if workflow.samples.values is not None and all(key.startswith(("model.", "trainer.")) for key in space):
        request = replace(request, loaded=workflow.samples)  # reading a table can take longer than a trial's fit
    if not shared:
        with workflow.claim():
            _test_winner(_run_trials(request, space, folder, contextlib.nullcontext()), request, folder)
        return folder
    if not cfg.output:
        raise CytolabError("the commands of a shared search find each other by its folder; set output")
    folder.mkdir(parents=True, exist_ok=True)
    with (turn := FileLock(folder / ".study.lock")):
        if not (folder / "study.db").exists():
            with workflow.claim():
                _study(folder)
    study = _run_trials(request, space, folder, turn)
    with turn:  # the last to end finds no trial running
        if not study.get_trials(states=[TrialState.RUNNING]) and not is_finished(folder):
            with workflow.claim():
                _test_winner(study, request, folder)
    return folder


def _study(folder: Path) -> optuna.Study:
    storage = f"sqlite:///{(folder / 'study.db').absolute()}"
    return optuna.create_study(storage=storage, study_name="search", direction="maximize", load_if_exists=True)


def _run_trials(request: Request, space: dict[str, BaseDistribution], folder: Path, turn: Any) -> optuna.Study:
    """In rounds whose size does not depend on the machine, so that the trials do not. `turn` guards the study."""
    cfg, tried, warm = request.cfg, set[int](), False
    settings = plain(cfg) | ({"jobs": 1} if request.objects else {})
    with turn:
        study = _study(folder)
    while True:
        with turn:
            trials = _next_round(study, space, cfg, tried)
            bars = _bars(study, folder) if "backbone" in cfg.model else {}
        if not trials:
            return study
        requests = [
            replace(_with(request, own.params, folder / "trials" / str(own.number), False), hopeless=bars)
            for own in trials
        ]
        for trial, (state, score, problem) in zip(
            trials, run_jobs(_run_trial, requests, settings, warm=warm), strict=True
        ):
            tried.add(trial.number)
            if state == TrialState.RUNNING:  # another command has it
                continue
            with turn:
                study.tell(trial.number, score, state, skip_if_finished=True)
                if state == TrialState.FAIL:
                    study.set_user_attr("last_problem", problem)
            drawn = " ".join(
                f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
                for key, value in trial.params.items()
            )
            outcome = f"{score:.4f}" if score is not None else "failed" if state == TrialState.FAIL else "pruned"
            print(f"Trial {trial.number}: {outcome} with {drawn}" + f" ({problem})" * bool(problem), flush=True)
        warm = True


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


def _next_round(
    study: optuna.Study, space: dict[str, BaseDistribution], cfg: DictConfig, tried: set[int]
) -> list[FrozenTrial]:
    """Trials that a kill cut short come first."""
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        if trial.params.keys() != space.keys():  # killed while its settings were being drawn
            study.tell(trial.number, state=TrialState.PRUNED)
    if left := [trial for trial in study.get_trials(states=[TrialState.RUNNING]) if trial.number not in tried]:
        return left
    drawn, numbers = sum(trial.params.keys() == space.keys() for trial in study.trials), []
    size = 1 if cfg.shared_search else _ROUND if drawn else _RANDOM_TRIALS + 1
    for count in range(drawn, min(drawn + size, cfg.search.trials)):
        # Seeded for each trial, so that a search that is continued does not draw its first trials again.
        seed = hash((cfg.seed, count)) % 2**32
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
        numbers.append(study.ask(space).number)
    return [study.trials[number] for number in numbers]


def _bars(study: optuna.Study, folder: Path) -> dict[int, float]:
    """From a third of the way on, a trial is hopeless if it lies below three quarters of the finished ones."""
    files = [
        folder / "trials" / str(own.number) / "history.csv" for own in study.get_trials(states=[TrialState.COMPLETE])
    ]
    if len(files := [file for file in files if file.exists()]) < _ROUND:
        return {}
    history = (
        pd.concat([read_table(file, ["model"]) for file in files]).reindex(columns=["epoch", "val_accuracy"]).dropna()
    )
    bars = history.groupby("epoch")["val_accuracy"].quantile(0.25)
    return bars[(bars.index >= bars.index.max() / 3) & (bars.index < bars.index.max())].to_dict()


def _run_trial(request: Request) -> tuple[TrialState, float | None, str]:
    folder = Path(request.cfg.output)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(run_folder.AlreadyFinished):
            Workflow.of(request).run()
    except Busy:
        return TrialState.RUNNING, None, ""
    except run_folder.Hopeless as reason:
        run_folder.drop_checkpoints(folder)
        return TrialState.PRUNED, None, str(reason)
    except OSError, DataChanged:  # a full disk or other data is not the trial's fault
        raise
    except Exception as error:
        return TrialState.FAIL, None, " ".join(str(error).split())
    (folder / "model.pt").unlink(missing_ok=True)
    score = read_metrics(folder)["validation_score"]
    return (TrialState.FAIL, None, "it has no score") if math.isnan(score) else (TrialState.COMPLETE, score, "")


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
