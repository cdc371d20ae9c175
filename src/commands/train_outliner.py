"""The workflow of `cytolab train model=unet`."""

from omegaconf import DictConfig

from ..errors import CytolabError
from ..hardware import is_distributed
from ..models.batching import keep_freed_memory
from ..training import run_folder
from ..training.unet_folds import OutlineExperiment
from .outputs import announce_run
from .settings import build_model, load_splits, plain, run_path, trainer_arguments


def train(cfg: DictConfig) -> float:
    keep_freed_memory()
    learner, trainer = build_model(cfg.model), trainer_arguments(cfg)
    if is_distributed(trainer):
        raise CytolabError(f"model={cfg.model.name} trains on one device; use trainer=gpu or trainer=cpu")
    folder, settings = run_path(cfg), plain(cfg)
    run_folder.check_available(folder, settings)
    splits = load_splits(cfg, labelled=False)
    with run_folder.claim(folder, settings):
        announce_run(folder, next(iter(splits.values())).notes)
        metrics = OutlineExperiment(
            splits=splits, settings=settings, test=cfg.test, learner=learner, trainer=trainer, seed=cfg.seed
        ).run(folder)
    if cfg.test:
        print(
            f"Mean Dice on {metrics['cells']:,} test cells: nucleus {metrics['dice_nucleus']:.3f}, "
            f"whole cell {metrics['dice_cell']:.3f}. Each cell's is in {folder / 'metrics.csv'}"
        )
        if metrics["not_outlined"]:
            print(f"{metrics['not_outlined']} cells could not be outlined; they count as 0.")
    else:
        print(f"Mean Dice on validation: {metrics['validation_score']:.3f}. The test cells were not scored.")
    return metrics["validation_score"]
