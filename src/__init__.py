"""Train, test and use cell classifiers for cytology."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import CytolabError

if TYPE_CHECKING:
    from .api import adapt, audit, train
    from .inference.classifier import load

# OpenMP's threads spin while they wait for each other, which beside other jobs starves the very one that they wait for.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
os.environ.setdefault("KMP_BLOCKTIME", "0")

__all__ = ["CytolabError", "adapt", "audit", "load", "train"]
_HOMES = {"adapt": ".api", "audit": ".api", "load": ".inference.classifier", "train": ".api"}


def __getattr__(name: str) -> Any:
    """torch takes seconds to import, and the command's help needs none of it."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
