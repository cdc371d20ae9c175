"""ANFIS's settings, and the start of its training, for classes or for values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...defaults import defaults
from ...errors import CytolabError
from ..checks import as_tensor, require, require_count, require_number
from ..network import seeded
from ..tabular.learner import IterativeLearner, TrainingRows
from ..tabular.learning_rule import LearningRule
from ..tabular.scaling import Scaler, checked_rows
from .learning_rules import LEARNING_RULES, AsWritten, Hybrid, SmallHybrid
from .network import ANFIS, ANFISNetwork, ANFISRegressor
from .rule_base import RuleBase, clustered_rules, expert_rules, grid_rules

_ANFIS = defaults("model/anfis")


@dataclass(frozen=True, kw_only=True)
class ANFISLearner(IterativeLearner[ANFISNetwork]):
    """conf/model/anfis.yaml describes the settings."""

    source: str = _ANFIS["source"]
    rules: int | None = None
    terms: int = _ANFIS["terms"]
    order: int = _ANFIS["order"]
    membership: str = _ANFIS["membership"]
    learn_slope: bool = _ANFIS["learn_slope"]
    learning: str = _ANFIS["learning"]
    epochs: int = _ANFIS["epochs"]
    patience: int | None = _ANFIS["patience"]
    step: float | None = None
    adapt_step: bool = _ANFIS["adapt_step"]
    batch_size: int | None = None
    shuffle: bool = _ANFIS["shuffle"]
    forgetting: float = _ANFIS["forgetting"]
    ridge: float | None = None
    sharing: float = _ANFIS["sharing"]
    compress: bool = _ANFIS["compress"]
    discriminant: bool = _ANFIS["discriminant"]

    def __post_init__(self) -> None:
        require(self.learning in LEARNING_RULES, "learning", self.learning, f"one of {', '.join(LEARNING_RULES)}")
        require_count("epochs", self.epochs, 0)
        require_count("terms", self.terms)
        for name in ("rules", "patience", "batch_size"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        require_number("step", self.step, zero=True, optional=True)
        require_number("ridge", self.ridge, optional=True)
        require_number("sharing", self.sharing, zero=True)
        require_number("forgetting", self.forgetting, most=1)

    def fit_regression(
        self,
        X: Any,
        y: Any,
        validation: tuple[Any, Any] | None = None,
        input_names: Sequence[str] | None = None,
        seed: int = 0,
    ) -> ANFISNetwork:
        """Like `fit`, for one value or several for each row."""
        targets = _values(y)
        outputs = ["y"] if targets.shape[1] == 1 else [f"y{column}" for column in range(targets.shape[1])]
        held = validation and (validation[0], checked_rows(_values(validation[1]), outputs))
        return self.solve(TrainingRows.of((X, targets), held, input_names, outputs, seed))

    def start(self, data: TrainingRows) -> LearningRule:
        # A grid's and an expert's terms are laid out in the inputs' own units.
        scaler, train, _ = data.scaled(compress=self.compress and self.source == "fcm")
        base = self._rule_base(data, scaler, train[0])
        layer = self._layer(base, len(data.classes), data.seed)
        kind = ANFISRegressor if train[1].is_floating_point() else ANFISNetwork
        network = kind(data.input_names, data.classes, layer, base.term_names)
        network.scaler, network.span = scaler, torch.stack([train[0].amin(0), train[0].amax(0)])
        if not self.epochs and len(base.conclusions or ()) < len(base.premises):
            raise CytolabError("with no epochs, every rule needs a `then` from an expert's file; set model.epochs")
        rule = LEARNING_RULES[self.learning] if self.epochs else AsWritten
        if rule is Hybrid and SmallHybrid.suits(layer, len(train[0])):
            rule = SmallHybrid
        return rule(network, train, data.seed, self)

    def _rule_base(self, data: TrainingRows, scaler: Scaler, scaled: Tensor) -> RuleBase:
        if self.source == "fcm":
            return clustered_rules(scaled, self.rules, data.seed)
        if self.source == "grid":
            return grid_rules(scaled, self.terms)
        return expert_rules(str(self.source), scaled, scaler, data.input_names, list(data.classes))

    @torch.no_grad()
    def _layer(self, base: RuleBase, outputs: int, seed: int) -> ANFIS:
        (rules, inputs), bell = base.premises.shape, self.membership == "bell"
        fixed_slope = not (self.learn_slope or bell or base.slopes is not None)
        with seeded(seed):
            layer = ANFIS(inputs, outputs, rules, self.order, self.membership, len(base.centres), fixed_slope)
        layer.premises.copy_(base.premises)
        layer.centres.copy_(base.centres)
        layer.log_widths.copy_(base.widths.log())
        # Jang's bells start at b = 2. The terms of a cluster are wide, and would be flat with that.
        slope = 2.0 if bell and base.term_names else 1.0
        layer.log_slopes.copy_((torch.tensor(slope) if base.slopes is None else base.slopes.nan_to_num(slope)).log())
        layer.consequents.zero_()
        for rule, classes in (base.conclusions or {}).items():
            layer.consequents[rule, -1, classes] = 1 / len(classes)
        return layer


def _values(y: Any) -> Tensor:
    values = as_tensor(y).cpu()
    return checked_rows(values[:, None] if values.ndim == 1 else values)
