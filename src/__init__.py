"""Train, test and use cell classifiers for cytology."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import CytolabError

if TYPE_CHECKING:
    from .api import adapt, train
    from .inference.classifier import load

__all__ = ["CytolabError", "adapt", "load", "train"]
_HOMES = {"adapt": ".api", "load": ".inference.classifier", "train": ".api"}


def __getattr__(name: str) -> Any:
    """torch takes seconds to import, and the command's help needs none of it."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
