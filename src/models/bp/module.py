"""The BP network under Lightning."""

from collections.abc import Iterable
from typing import Any

from ...data.classes import Classes
from ..tabular.module import TabularModule
from .learner import BPLearner


class BPModule(TabularModule):
    """`settings` are those of conf/model/bp_mlp.yaml."""

    def __init__(self, classes: Classes | Iterable[object], seed: int = 0, **settings: Any) -> None:
        super().__init__(classes, BPLearner(**settings), seed)
