"""A folder for each family of models. Names load on first use, so that none costs another's imports."""

from importlib import import_module
from typing import Any

_HOMES = {
    "ANFIS": "anfis.network",
    "ANFISLearner": "anfis.learner",
    "ANFISModule": "anfis.module",
    "BPLearner": "bp.learner",
    "BPModule": "bp.module",
    "BPNetwork": "bp.network",
    "FuzzyART": "art.estimator",
    "FuzzyCMeans": "fcm.estimator",
    "ImageNetwork": "resnet.network",
    "KNNLearner": "baselines.learners",
    "LeastSquaresLearner": "baselines.learners",
    "ResNetModule": "resnet.module",
    "SVMLearner": "baselines.learners",
    "anfis_head": "anfis.network",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
