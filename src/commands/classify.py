"""The workflow of `cytolab train` for every classifier."""

from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ..errors import CytolabError
from ..evaluation.calibration import check_sensitivity
from ..evaluation.summary import HEADLINES, listed_figures, verdict
from ..hardware import is_distributed, is_follower
from ..models.batching import keep_freed_memory
from ..training import run_folder
from ..training.cross_validation import Experiment
from ..training.learning import MemberRecipe, Recipe
from .inputs import make_inputs, refuse_leaking_segmenter
from .outputs import announce_run
from .settings import build_data, build_model, load_splits, plain, run_path, trainer_arguments


def train(cfg: DictConfig) -> float:
    keep_freed_memory()
    recipe = build_recipe(cfg)
    following = is_follower(recipe.trainer)
    folder, settings = run_path(cfg, following), plain(cfg)
    if not following:
        run_folder.check_available(folder, settings)
    splits = load_splits(cfg)
    refuse_leaking_segmenter(cfg, splits)
    samples = next(iter(splits.values()))
    classes = build_data(cfg.data).vocabulary.describe(samples.table["label"].unique())
    experiment = Experiment(
        splits=splits, settings=settings, test=cfg.test, recipe=recipe, classes=classes, report=cfg.report
    )
    if following:
        experiment.follow(folder)
        return 0.0
    counts = samples.table["label"].value_counts()
    print(f"{cfg.model.name} on {cfg.data.name}: " + ", ".join(f"{counts[name]:,} {name}" for name in classes.names))
    with run_folder.claim(folder, settings):
        announce_run(folder, samples.notes)
        metrics = experiment.run(folder)
    print_results(metrics, folder, said=samples.notes)
    return metrics["validation_score"]


def member_configs(cfg: DictConfig) -> dict[str, DictConfig]:
    return {str(name): member for name, member in cfg.model.get("members", {"model": cfg.model}).items() if member}


def build_recipe(cfg: DictConfig) -> Recipe:
    check_sensitivity(cfg.sensitivity)
    members = [
        MemberRecipe(name, build_model(model), partial(make_inputs, cfg, model))
        for name, model in member_configs(cfg).items()
    ]
    recipe = Recipe(members, cfg.seed, cfg.sensitivity, trainer_arguments(cfg))
    spreads = len(members) == 1 and getattr(members[0].learner, "spreads_over_devices", False)
    if is_distributed(recipe.trainer) and not spreads:
        raise CytolabError(
            f"model={cfg.model.name} cannot be spread over devices; use trainer=gpu or trainer=cpu, "
            "and run folds side by side with -m fold=0,1,2,3,4 cluster=slurm"
        )
    return recipe


def print_results(metrics: dict[str, Any], folder: Path, said: list[str]) -> None:
    for note in metrics["notes"]:
        if note not in said:
            print(f"Note: {note}")
    if "accuracy" not in metrics:
        print(f"Validation balanced accuracy: {metrics['validation_score']:.1%}. The test cells were not scored.")
        return
    print(f"\nOn {metrics['cells']:,} test cells in {metrics['groups']:,} groups, with 95% intervals:")
    for title, figure in listed_figures(metrics, HEADLINES).items():
        print(f"  {title:40}{figure}")
    if metrics["unscored"]:
        print(f"{metrics['unscored']} cells could not be scored. They count as wrong; predictions.csv says why.")
    print(verdict(metrics))
    if not metrics["normal"]:
        print("No class is known to be normal, so no cell is flagged; data.normal=[CLASS] names one.")
    report = folder / "report.html"
    print(f"Report: {report}" if report.exists() else f"Results: {folder}")
