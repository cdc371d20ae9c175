"""`cytolab adapt`: a run for a new laboratory, from a few labelled cells; or the cells most worth labelling."""

from omegaconf import DictConfig

from .. import api
from ..config import plain


def run(cfg: DictConfig) -> None:
    api.run_adapt(plain(cfg))
