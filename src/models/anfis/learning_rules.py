"""The learning rules of Jang (1993) and of the thesis, and ordinary end-to-end training."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.linalg import get_lapack_funcs
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from ...errors import CytolabError
from ..tabular.learner import SCORE_TO_LOGIT
from ..tabular.learning_rule import LearningRule, Rows, usual_batch_size
from ..tabular.scaling import CHUNK_VALUES
from .least_squares import SINGULAR, BatchLeastSquares, Design, SequentialLeastSquares, discriminant
from .network import ANFIS, ANFISNetwork

if TYPE_CHECKING:
    from .learner import ANFISLearner

_RIDGES = [10 ** (power / 2) for power in range(-12, 11)]
_LEAST_CLASS_RIDGE = 3.0


def step_factor(errors: list[float]) -> float:
    """Jang's rule: k grows by 10% after four falls of the error, and shrinks by 10% after two rises and falls."""
    fell = [after < before for before, after in pairwise(errors[-5:])]
    return 1.1 if fell == [True] * 4 else 0.9 if fell == [False, True] * 2 else 1.0


class ANFISRule(LearningRule):
    """Learns centred targets, which for classes are indicators, then folds the way back into the consequents."""

    mean: Tensor
    spread: Tensor
    solves_consequents = False
    usual_step = 0.1

    def __init__(self, network: ANFISNetwork, train: Rows, seed: int, settings: ANFISLearner) -> None:
        rules, _, outputs = network.layer.consequents.shape
        super().__init__(network, train, seed, settings.patience, max(network.layer.centres.numel(), rules * outputs))
        self.settings, self.train_rows, self.design = settings, train, Design(self.layers, settings.sharing)
        self.regression = train[1].is_floating_point()
        values = train[1] if self.regression else torch.eye(outputs)[train[1]]
        self.register_buffer("mean", values.mean(0))
        self.register_buffer("spread", values.std(0, correction=0).clamp(min=1e-30) ** self.regression)
        # Many steps an epoch must each be shorter.
        usual = min(self.usual_step, 0.01) if settings.batch_size else self.usual_step
        self.step_length = usual if settings.step is None else settings.step
        self.ridge, self.leverage = 0.0, 0.0
        """The leverage is that of a row on its own fitted value."""
        self.shuffle = settings.shuffle and bool(settings.batch_size)
        self.prepare()

    @property
    def layers(self) -> ANFIS:
        return self.network.layer  # type: ignore[return-value]

    @property
    def moved(self) -> list[nn.Parameter]:
        return self.layers.premise_parameters() + ([] if self.solves_consequents else [self.layers.consequents])

    def prepare(self) -> None:
        """Makes the state that the rule needs."""
        if not self.regression:  # an expert's conclusions are centred like the targets
            self.layers.map_outputs(torch.eye(len(self.mean)), -self.mean)

    def targets(self, labels: Tensor) -> Tensor:
        values = labels if self.regression else torch.eye(len(self.mean), device=labels.device)[labels]
        return (values - self.mean.to(values)) / self.spread.to(values)

    def end_epoch(self) -> float:
        loss = super().end_epoch()
        self.step_length *= step_factor(self.train_losses) if self.settings.adapt_step else 1
        return loss

    @torch.no_grad()
    def trained(self) -> ANFISNetwork:
        network, (x, labels), mean = super().trained(), self.train_rows, self.mean.cpu()
        if self.regression:
            network.layer.map_outputs(self.spread.cpu().diag(), mean)
        elif self.settings.discriminant:
            scores = torch.cat([network.layer(chunk) for chunk in x.split(2048)])
            # Roughly what each row would score had it been left out; its own fitted score flatters it.
            left_out = (scores - self.leverage * self.targets(labels)) / (1 - self.leverage)
            network.layer.map_outputs(*discriminant(left_out, labels))
        else:
            network.layer.map_outputs(SCORE_TO_LOGIT * torch.eye(len(mean)), SCORE_TO_LOGIT * mean)
        return network

    def error_and_gradient(self, chunks: Iterable[Rows]) -> tuple[Tensor, Tensor]:
        """Both summed over the rows."""
        error, total = self.mean.new_zeros(()), self.mean.new_zeros(())
        for x, y in chunks:
            loss = self.loss(self.layers(x), y) * len(x)
            total = total + torch.cat([part.flatten() for part in torch.autograd.grad(loss, self.moved)])
            error += loss.detach()
        return error, total

    @torch.no_grad()
    def descend(self, gradient: Tensor) -> None:
        """η = k / ‖∇E‖."""
        moved, change = self.moved, gradient * (self.step_length / gradient.norm().clamp(min=1e-20))
        for weights, part in zip(moved, change.split([weights.numel() for weights in moved]), strict=True):
            weights.sub_(part.view_as(weights))

    def portions(self, x: Tensor, y: Tensor) -> Iterator[Rows]:
        """A rule that steps after every few rows takes many steps from one batch."""
        size = self.settings.batch_size or 1
        return zip(x.split(size), y.split(size), strict=True)

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"step_length": self.step_length}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.step_length = state["step_length"]


class AsWritten(ANFISRule):
    """An expert's rules, with no learning."""

    def prepare(self) -> None:
        pass

    def trained(self) -> ANFISNetwork:
        network, outputs = LearningRule.trained(self), len(self.mean)
        network.layer.map_outputs(SCORE_TO_LOGIT * torch.eye(outputs), torch.zeros(outputs))
        return network


class Gradient(ANFISRule):
    """Steps of length k on all parameters, after the whole table or after each `batch_size` rows."""

    def step(self, x: Tensor, y: Tensor) -> Tensor | None:
        for portion in self.portions(x, y) if self.settings.batch_size else ():
            self.descend(self.error_and_gradient(self.chunks(portion))[1])
        return super().step(x, y)

    def finish(self, rows: Rows) -> float:
        if not self.settings.batch_size:
            self.descend(self.error_and_gradient(self.chunks(rows))[1])
        return super().finish(rows)


class Hybrid(ANFISRule):
    """Forward, the consequents by least squares; backward, the premises by gradient."""

    gradient: Tensor
    """Its step waits for the next epoch, so that every epoch ends with consequents that suit the premises."""
    solves_consequents = True

    def prepare(self) -> None:
        self.register_buffer("gradient", torch.zeros(sum(weights.numel() for weights in self.moved)))
        (x, labels), given = self.train_rows, self.settings.ridge
        ridges = [given] if given else [r for r in _RIDGES if self.regression or r >= _LEAST_CLASS_RIDGE]
        self.ridge, leverage = BatchLeastSquares(self.design, (x, self.targets(labels))).choose_ridge(ridges)
        self.leverage = leverage if leverage < 0.9 else 0.0  # a fit through every row says nothing of rows left out

    def finish(self, rows: Rows) -> float:
        self.descend(self.gradient)
        self.design.apply(self.solve(rows))
        error, self.gradient = self.error_and_gradient(self.chunks(rows))
        return float(error) / len(rows[0])

    def solve(self, rows: Rows) -> Tensor:
        return BatchLeastSquares(self.design, rows, self.ridge).solve(self.ridge)

    def recursion(self, forgetting: float) -> SequentialLeastSquares:
        self.design.require_room(self.design.unknowns)
        return SequentialLeastSquares(self.design.unknowns, len(self.mean), 1 / self.ridge, forgetting)


@cache
def _blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class SmallHybrid(Hybrid):
    """The same epoch for the usual case, written out in NumPy: torch spends longer on its calls than on the sums."""

    @staticmethod
    def suits(layer: ANFIS, rows: int) -> bool:
        """Plain Gaussians that each belong to one rule, linear consequents, and a table that fits one chunk."""
        unknowns = Design(layer).unknowns
        own_terms = len(layer.centres) == len(layer.premises) and bool(
            layer.premises.T.eq(torch.arange(len(layer.centres))).all()
        )
        plain = layer.membership == "gaussian" and layer.fixed_slope and layer.order == 1
        return plain and own_terms and unknowns <= rows <= CHUNK_VALUES // unknowns

    def finish(self, rows: Rows) -> float:
        if self.gradient.device.type != "cpu":
            return super().finish(rows)
        x, y = (part.numpy().T for part in rows)
        single = self.design.precision(x.shape[1], self.ridge) == torch.float32
        # A column for each row: its inputs, 1, and its inputs squared.
        powers = np.vstack([x, np.ones_like(x[:1]), x * x]).astype(np.float32 if single else np.float64, "C")
        # NumPy and SciPy each bring a pool of BLAS threads, and taking turns they make an epoch ten times as slow.
        with _blas_pools().limit(limits=1):
            return self._finish_in_numpy(powers, y.astype(powers.dtype, "C"))

    def _finish_in_numpy(self, powers: np.ndarray, targets: np.ndarray) -> float:
        centres, log_widths, _, consequents = (weights.detach().numpy() for weights in self.layers.parameters())
        rules, inputs = centres.shape
        gradient = self.gradient.numpy().reshape(2, rules, inputs)
        rate = self.step_length / max(float(np.linalg.norm(gradient)), 1e-20)
        centres -= rate * gradient[0]
        log_widths -= rate * gradient[1]

        extended, precisions = powers[: inputs + 1], np.exp(-2 * log_widths)
        pulls = precisions * centres
        firing = np.hstack([2 * pulls, -(pulls * centres).sum(1, keepdims=True), -precisions]) @ powers
        shares = np.exp(firing - firing.max(0))
        shares /= shares.sum(0)

        design = ((shares + self.design.common)[:, None] * extended).reshape(self.design.unknowns, -1)
        system = design @ design.T
        system.flat[:: len(system) + 1] += self.ridge
        _, solution, failed = get_lapack_funcs("posv", [system])(system.T, design @ targets.T, overwrite_a=True)
        if failed:
            raise CytolabError(SINGULAR)
        own = solution.reshape(consequents.shape)
        consequents[:] = own + self.design.common * own.sum(0)

        errors = solution.T @ design - targets
        by_share = ((consequents.reshape(len(design), -1) @ errors).reshape(rules, inputs + 1, -1) * extended).sum(1)
        by_firing = shares * (by_share - (shares * by_share).sum(0))
        sums = 4 / len(errors) * (by_firing @ powers.T)
        first, count, second = sums[:, :inputs], sums[:, inputs, None], sums[:, inputs + 1 :]
        gradient[0] = precisions * first - pulls * count
        gradient[1] = precisions * second - pulls * (2 * first - centres * count)
        return float(np.vdot(errors, errors)) / errors.size


class Sequential(Hybrid):
    """The hybrid rule, with least squares taken a row at a time."""

    def solve(self, rows: Rows) -> Tensor:
        squares = self.recursion(1.0)
        for x, y in self.chunks(rows):
            squares.update(self.design.rows(x), y)
        return squares.solution


class Online(Hybrid):
    """Consequents and premises both move after each row, or `batch_size` rows, and old rows are forgotten."""

    usual_step = 0.001

    def prepare(self) -> None:
        super().prepare()
        self.squares, self.shuffle = self.recursion(self.settings.forgetting), self.settings.shuffle

    def step(self, x: Tensor, y: Tensor) -> Tensor | None:
        for portion in self.portions(x, y):
            self.squares.update(self.design.rows(portion[0]), portion[1])
            self.design.apply(self.squares.solution)
            self.descend(self.error_and_gradient([portion])[1])
        return super().step(x, y)

    def finish(self, rows: Rows) -> float:
        return self.mean_loss(self.layers, rows)


class Adam(ANFISRule):
    """On all parameters, with `step` as its learning rate. Classes are learnt by cross-entropy, as logits."""

    has_optimiser = True
    usual_step = 0.01

    def prepare(self) -> None:
        self.batch_size = self.settings.batch_size or usual_batch_size(len(self.train_rows[0]))
        self.shuffle = self.settings.shuffle

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.moved, self.step_length)

    def targets(self, labels: Tensor) -> Tensor:
        return super().targets(labels) if self.regression else labels

    def trained(self) -> ANFISNetwork:
        return super().trained() if self.regression else LearningRule.trained(self)


LEARNING_RULES: dict[str, type[ANFISRule]] = {
    "hybrid": Hybrid,
    "sequential": Sequential,
    "online": Online,
    "gradient": Gradient,
    "adam": Adam,
}
