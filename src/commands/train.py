"""`cytolab train`: one run, or a search."""

from omegaconf import DictConfig

from .. import api
from ..training.workflow import Request


def run(cfg: DictConfig) -> None:
    api.run(Request(cfg))
