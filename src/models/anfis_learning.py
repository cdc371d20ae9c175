"""The learning rules of Jang (1993) and of the thesis, and ordinary end-to-end training."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from .anfis import ANFIS
from .anfis_least_squares import BatchLeastSquares, Design, SequentialLeastSquares
from .course import Course, Rows, usual_batch_size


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
    best: ANFIS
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
            weights -= part.view_as(weights)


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
