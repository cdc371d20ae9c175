"""`cytolab evaluate`: a finished run's model on other labelled data."""

from pathlib import Path

from omegaconf import DictConfig

from ..config import plain
from ..evaluation.summary import in_words, notes_in_words
from ..transfer.evaluating import evaluate


def run(cfg: DictConfig) -> None:
    metrics = evaluate(plain(cfg))
    print(notes_in_words(metrics["notes"]) + in_words(metrics, Path(cfg.output).expanduser()))
