"""Training an ANFIS on measurements, for classes or for values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...errors import CytolabError
from ..checks import as_tensor, require, require_count, require_number
from ..tabular.learner import SCORE_TO_LOGIT, Problem, RowLearner, problem_of, seeded
from ..tabular.learning_rule import Rows
from ..tabular.scaling import Scaler, checked_rows
from .learning_rules import LEARNING_RULES, EndToEnd, Hybrid, Lesson, SmallHybrid
from .least_squares import BatchLeastSquares, Design, discriminant
from .network import ANFIS, ANFISNetwork, ANFISRegressor
from .rule_base import RuleBase, clustered_rules, expert_rules, grid_rules

_RIDGES = [10 ** (power / 2) for power in range(-12, 11)]
_LEAST_CLASS_RIDGE = 3.0


@dataclass(frozen=True)
class ANFISLearner(RowLearner[ANFISNetwork]):
    """conf/model/anfis.yaml describes the settings."""

    source: str = "fcm"
    rules: int | None = None
    terms: int = 2
    order: int = 1
    membership: str = "gaussian"
    learn_slope: bool = False
    learning: str = "hybrid"
    epochs: int = 30
    patience: int | None = 5
    step: float | None = None
    adapt_step: bool = True
    batch_size: int | None = None
    shuffle: bool = True
    forgetting: float = 0.999
    ridge: float | None = None
    sharing: float = 3.0
    compress: bool = True
    discriminant: bool = True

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
        return self.solve(problem_of((X, targets), held, input_names, outputs, seed)).eval()

    def solve(self, problem: Problem) -> ANFISNetwork:
        regression, outputs = problem.train[1].is_floating_point(), len(problem.classes)
        # A grid's and an expert's terms are laid out in the inputs' own units.
        scaler, train, validation = problem.scaled(compress=self.compress and self.source == "fcm")
        base = self._rule_base(problem, scaler, train[0])
        layer = self._layer(base, outputs, problem.seed)
        if not self.epochs:
            if len(base.conclusions or ()) < len(base.premises):
                raise CytolabError("with no epochs, every rule needs a `then` from an expert's file; set model.epochs")
            layer.map_outputs(SCORE_TO_LOGIT * torch.eye(outputs), torch.zeros(outputs))
        elif LEARNING_RULES[self.learning] is EndToEnd and not regression:
            layer, _ = self._train(problem, layer, train, validation)
        else:
            layer = self._train_on_squares(problem, layer, train, validation)
        kind = ANFISRegressor if regression else ANFISNetwork
        network = kind(problem.input_names, problem.classes, layer, base.term_names)
        network.scaler, network.span = scaler, torch.stack([train[0].amin(0), train[0].amax(0)])
        return network

    def _rule_base(self, problem: Problem, scaler: Scaler, scaled: Tensor) -> RuleBase:
        if self.source == "fcm":
            return clustered_rules(scaled, self.rules, problem.seed)
        if self.source == "grid":
            return grid_rules(scaled, self.terms)
        return expert_rules(str(self.source), scaled, scaler, problem.input_names, problem.classes)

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

    def _train_on_squares(self, problem: Problem, layer: ANFIS, train: Rows, validation: Rows | None) -> ANFIS:
        """Learns centred targets, which for classes are indicators, then folds the way back into the consequents."""
        labels, identity = train[1], torch.eye(len(problem.classes))
        regression = labels.is_floating_point()
        values = labels if regression else identity[labels]
        mean = values.mean(0)
        spread = values.std(0, correction=0).clamp(min=1e-30) if regression else identity.diagonal()
        targets = (values - mean) / spread
        if validation is not None:
            validation = validation[0], ((validation[1] if regression else identity[validation[1]]) - mean) / spread
        if not regression:
            layer.map_outputs(identity, -mean)
        layer, leverage = self._train(problem, layer, (train[0], targets), validation)
        if regression:
            layer.map_outputs(spread.diag(), mean)
        elif self.discriminant:
            with torch.no_grad():
                scores = torch.cat([layer(chunk) for chunk in train[0].split(2048)])
            # Roughly what each row would score had it been left out; its own fitted score flatters it.
            layer.map_outputs(*discriminant((scores - leverage * targets) / (1 - leverage), labels))
        else:
            layer.map_outputs(SCORE_TO_LOGIT * identity, SCORE_TO_LOGIT * mean)
        return layer

    def _train(self, problem: Problem, layer: ANFIS, train: Rows, validation: Rows | None) -> tuple[ANFIS, float]:
        """The best epoch's layer, and the mean leverage of a row on its own fitted value."""
        rule = LEARNING_RULES[self.learning]
        if rule is Hybrid and SmallHybrid.suits(layer, len(train[0])):
            rule = SmallHybrid
        ridge, leverage = 0.0, 0.0
        if rule.solves_consequents:
            least = 0 if problem.train[1].is_floating_point() else _LEAST_CLASS_RIDGE
            ridges = [self.ridge] if self.ridge else [ridge for ridge in _RIDGES if ridge >= least]
            ridge, leverage = BatchLeastSquares(Design(layer, self.sharing), train).choose_ridge(ridges)
        step = self.step
        if step is None:  # many steps an epoch must each be shorter
            step = min(rule.usual_step, 0.01) if self.batch_size else rule.usual_step
        lesson = Lesson(
            problem.seed,
            self.patience,
            step,
            self.adapt_step,
            self.batch_size,
            self.shuffle,
            ridge,
            self.sharing,
            self.forgetting,
        )
        course = rule(layer, train, validation, lesson)
        problem.run(course, self.epochs)
        # A fit through every row says nothing about rows left out.
        return course.keep_best(), leverage if leverage < 0.9 else 0.0


def _values(y: Any) -> Tensor:
    values = as_tensor(y).cpu()
    return checked_rows(values[:, None] if values.ndim == 1 else values)
