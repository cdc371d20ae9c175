"""Plain torch modules and tensor functions. Names load on first use, so that none costs another's imports."""

from importlib import import_module
from typing import Any

_HOMES = {
    "ANFIS": "anfis",
    "ANFISLearner": "anfis_learner",
    "BPLearner": "bp_learner",
    "BPNetwork": "bp",
    "FuzzyART": "fuzzy_art",
    "FuzzyCMeans": "fcm",
    "ImageNetwork": "image_network",
    "KNNLearner": "classical_learners",
    "LeastSquaresLearner": "classical_learners",
    "SVMLearner": "classical_learners",
    "anfis_head": "anfis",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
