"""ANFIS under Lightning."""

from collections.abc import Iterable
from typing import Any

from ...data.classes import Classes
from ..tabular.module import TabularModule
from .learner import ANFISLearner


class ANFISModule(TabularModule):
    """`settings` are those of conf/model/anfis.yaml. The closed-form rules solve at an epoch's last batch."""

    def __init__(self, classes: Classes | Iterable[object], seed: int = 0, **settings: Any) -> None:
        super().__init__(classes, ANFISLearner(**settings), seed)
