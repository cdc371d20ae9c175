"""The learning rules of Jang (1993) and of the thesis, and ordinary end-to-end training."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from scipy.linalg import get_lapack_funcs
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from ...errors import CytolabError
from ..tabular.learning_rule import Course, Rows, usual_batch_size
from ..tabular.scaling import CHUNK_VALUES
from .least_squares import SINGULAR, BatchLeastSquares, Design, SequentialLeastSquares
from .network import ANFIS


@dataclass(frozen=True)
class Lesson:
    """The settings of `ANFISLearner` that the learning rules read."""

    seed: int
    patience: int | None
    step: float
    adapt_step: bool
    batch_size: int | None
    shuffle: bool
    ridge: float
    sharing: float
    forgetting: float


def step_factor(errors: list[float]) -> float:
    """Jang's rule: k grows by 10% after four falls of the error, and shrinks by 10% after two rises and falls."""
    fell = [after < before for before, after in pairwise(errors[-5:])]
    return 1.1 if fell == [True] * 4 else 0.9 if fell == [False, True] * 2 else 1.0


class ANFISCourse(Course):
    model: ANFIS
    step: Tensor
    """The length k of a step."""
    solves_consequents = True
    usual_step = 0.1

    def __init__(self, layer: ANFIS, train: Rows, validation: Rows | None, lesson: Lesson) -> None:
        loss = nn.functional.mse_loss if train[1].is_floating_point() else nn.functional.cross_entropy
        rules, _, outputs = layer.consequents.shape
        width = max(layer.centres.numel(), rules * outputs)
        super().__init__(layer, loss, train, validation, lesson.seed, lesson.patience, width)
        self.lesson, self.design = lesson, Design(layer, lesson.sharing)
        self.register_buffer("step", torch.tensor(float(lesson.step)))
        self.moved = layer.premise_parameters() + ([] if self.solves_consequents else [layer.consequents])
        self.prepare()

    def prepare(self) -> None:
        """Makes the state that the rule needs."""

    def advance(self) -> dict[str, float]:
        losses = super().advance()
        if self.lesson.adapt_step:
            self.step.mul_(step_factor(self.train_losses))
        return losses

    def error_and_gradient(self, chunks: Iterable[Rows]) -> tuple[float, Tensor]:
        """Both summed over the rows."""
        error, total = 0.0, self.step.new_zeros(())
        for x, y in chunks:
            loss = self.loss(self.model(x), y) * len(x)
            total = total + torch.cat([part.flatten() for part in torch.autograd.grad(loss, self.moved)])
            error += float(loss.detach())
        return error, total

    @torch.no_grad()
    def take_step(self, gradient: Tensor) -> None:
        """η = k / ‖∇E‖."""
        change = gradient * (self.step / gradient.norm().clamp(min=1e-20))
        for weights, part in zip(self.moved, change.split([weights.numel() for weights in self.moved]), strict=True):
            weights.sub_(part.view_as(weights))


class Gradient(ANFISCourse):
    """Steps of length k on all parameters, after the whole table or after each batch."""

    solves_consequents = False

    def learn(self) -> float:
        size = self.lesson.batch_size
        for batch in self.batches(size, self.lesson.shuffle) if size else [self.rows]:
            self.take_step(self.error_and_gradient(self.chunks(batch))[1])
        return self.mean_loss(self.model, self.rows)


class Hybrid(ANFISCourse):
    """Forward, the consequents by least squares; backward, the premises by gradient."""

    gradient: Tensor
    """Its step waits for the next epoch, so that every epoch ends with consequents that suit the premises."""

    def prepare(self) -> None:
        self.register_buffer("gradient", torch.zeros(sum(weights.numel() for weights in self.moved)))

    def learn(self) -> float:
        self.take_step(self.gradient)
        self.design.apply(self.solve())
        error, self.gradient = self.error_and_gradient(self.chunks(self.rows))
        return error / len(self.rows[0])

    def solve(self) -> Tensor:
        return BatchLeastSquares(self.design, self.rows, self.lesson.ridge).solve(self.lesson.ridge)

    def recursion(self, forgetting: float) -> SequentialLeastSquares:
        self.design.require_room(self.design.unknowns)
        outputs = self.rows[1].shape[1]
        return SequentialLeastSquares(self.design.unknowns, outputs, 1 / self.lesson.ridge, forgetting).to(self.device)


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

    def prepare(self) -> None:
        super().prepare()
        x, y = (part.numpy().T for part in self.rows)
        single = self.design.precision(x.shape[1], self.lesson.ridge) == torch.float32
        # A column for each row: its inputs, 1, and its inputs squared.
        self.powers = np.vstack([x, np.ones_like(x[:1]), x * x]).astype(np.float32 if single else np.float64, "C")
        self.targets = y.astype(self.powers.dtype, "C")

    def learn(self) -> float:
        if self.step.device.type != "cpu":
            return super().learn()
        # NumPy and SciPy each bring a pool of BLAS threads, and taking turns they make an epoch ten times as slow.
        with _blas_pools().limit(limits=1):
            return self._learn_in_numpy()

    def _learn_in_numpy(self) -> float:
        centres, log_widths, _, consequents = (weights.detach().numpy() for weights in self.weights)
        rules, inputs = centres.shape
        gradient = self.gradient.numpy().reshape(2, rules, inputs)
        rate = float(self.step) / max(float(np.linalg.norm(gradient)), 1e-20)
        centres -= rate * gradient[0]
        log_widths -= rate * gradient[1]

        extended, precisions = self.powers[: inputs + 1], np.exp(-2 * log_widths)
        pulls = precisions * centres
        firing = np.hstack([2 * pulls, -(pulls * centres).sum(1, keepdims=True), -precisions]) @ self.powers
        shares = np.exp(firing - firing.max(0))
        shares /= shares.sum(0)

        design = ((shares + self.design.common)[:, None] * extended).reshape(self.design.unknowns, -1)
        system = design @ design.T
        system.flat[:: len(system) + 1] += self.lesson.ridge
        _, solution, failed = get_lapack_funcs("posv", [system])(system.T, design @ self.targets.T, overwrite_a=True)
        if failed:
            raise CytolabError(SINGULAR)
        own = solution.reshape(consequents.shape)
        consequents[:] = own + self.design.common * own.sum(0)

        errors = solution.T @ design - self.targets
        by_share = ((consequents.reshape(len(design), -1) @ errors).reshape(rules, inputs + 1, -1) * extended).sum(1)
        by_firing = shares * (by_share - (shares * by_share).sum(0))
        sums = 4 / len(errors) * (by_firing @ self.powers.T)
        first, count, second = sums[:, :inputs], sums[:, inputs, None], sums[:, inputs + 1 :]
        gradient[0] = precisions * first - pulls * count
        gradient[1] = precisions * second - pulls * (2 * first - centres * count)
        return float(np.vdot(errors, errors)) / errors.size


class Sequential(Hybrid):
    """The hybrid rule, with least squares taken a row at a time."""

    def solve(self) -> Tensor:
        squares = self.recursion(1.0)
        for x, y in self.chunks(self.rows):
            squares.update(self.design.rows(x), y)
        return squares.solution


class Online(Hybrid):
    """Consequents and premises both move after each row, or small batch, and old rows are forgotten."""

    usual_step = 0.001

    def prepare(self) -> None:
        self.squares = self.recursion(self.lesson.forgetting)

    def learn(self) -> float:
        for x, y in self.batches(self.lesson.batch_size or 1, self.lesson.shuffle):
            self.squares.update(self.design.rows(x), y)
            self.design.apply(self.squares.solution)
            self.take_step(self.error_and_gradient([(x, y)])[1])
        return self.mean_loss(self.model, self.rows)


class EndToEnd(ANFISCourse):
    """Adam on all parameters, with `step` as its learning rate."""

    solves_consequents = False
    usual_step = 0.01

    def prepare(self) -> None:
        self.optimiser = torch.optim.Adam(self.moved, self.lesson.step)

    def learn(self) -> float:
        size = self.lesson.batch_size or usual_batch_size(len(self.rows[0]))
        return self.descend(self.batches(size, self.lesson.shuffle))


LEARNING_RULES: dict[str, type[ANFISCourse]] = {
    "hybrid": Hybrid,
    "sequential": Sequential,
    "online": Online,
    "gradient": Gradient,
    "adam": EndToEnd,
}
