"""`cytolab audit`: doubtful labels, copies and bad images, with a page on which to correct them."""

from omegaconf import DictConfig

from ..config import plain
from ..review.audit import audit


def run(cfg: DictConfig) -> None:
    audit(plain(cfg))
