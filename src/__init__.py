"""Train, test and use cell classifiers for cytology."""

from pathlib import Path
from typing import TYPE_CHECKING

from .errors import CytolabError

if TYPE_CHECKING:
    from .inference.classifier import Classifier

__all__ = ["CytolabError", "load"]


def load(run: Path | str) -> Classifier:
    """A run's classifier: `cytolab.load("runs/first").predict("new_cells")`."""
    from .inference import classifier  # torch takes seconds to import, and the command's help needs none of it

    return classifier.load(run)
