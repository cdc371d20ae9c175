"""`cytolab train`: hands the settings to the model's own workflow, or to a search over it."""

from collections.abc import Callable

from hydra.utils import get_method
from omegaconf import DictConfig


def run(cfg: DictConfig) -> float:
    """Gives the validation score, by which sweeps rank."""
    workflow: Callable[[DictConfig], float] = get_method(cfg.model.workflow)
    if cfg.get("search"):
        from .search import search

        return search(cfg, workflow)
    return workflow(cfg)
