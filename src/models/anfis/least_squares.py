"""Consequents by least squares, in one batch or a row at a time, and the step from class scores to logits."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import CytolabError
from ..tabular.learner import clearly_better
from ..tabular.learning_rule import Rows
from ..tabular.scaling import row_chunks
from .network import ANFIS

MOST_MATRIX_BYTES = 2**29  # solving holds about four matrices of this size
SINGULAR = "the least squares of the consequents is singular; raise model.ridge"
_LARGEST_VARIANCE = 1e9


class Design:
    """The linear problem that the consequents pose once the premises are fixed.

    Its unknowns are penalised by a plain ridge. With `sharing` s, consequents are in effect a part common to all rules,
    penalised by ridge / s, plus each rule's own: a rule with few rows then falls back on the common model, not on 0.
    """

    def __init__(self, layer: ANFIS, sharing: float = 0.0) -> None:
        self.layer = layer
        rules, per_rule, _ = layer.consequents.shape
        self.unknowns = rules * per_rule
        self.common = (math.sqrt(1 + sharing * rules) - 1) / rules

    @torch.no_grad()
    def rows(self, x: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        x = x.to(self.layer.consequents.device)
        shares = self.layer.shares(x)
        if dtype == torch.float64 and x.device.type != "cuda":  # Apple's GPUs lack it
            x, shares = x.cpu(), shares.cpu()
        shares = shares.to(dtype) + self.common
        if not self.layer.order:
            return shares
        return (shares.T[:, None] * torch.cat([x.T, x.new_ones(1, len(x))]).to(dtype)).flatten(0, 1).T

    @torch.no_grad()
    def apply(self, solution: Tensor) -> None:
        own = solution.reshape(self.layer.consequents.shape)
        self.layer.consequents.copy_((own + self.common * own.sum(0)).to(self.layer.consequents.dtype))

    def precision(self, rows: int, ridge: float) -> torch.dtype:
        """Single, where the ridge is a hundred times its rounding."""
        return torch.float32 if ridge > 1e-5 * rows * self.unknowns else torch.float64

    def require_room(self, rows: int) -> None:
        if 8 * rows * self.unknowns > MOST_MATRIX_BYTES:
            raise CytolabError(
                f"{len(self.layer.premises):,} rules have {self.unknowns:,} consequents for each output, too many for "
                "least squares in memory; use fewer rules or inputs, model.order=0, or model.learning=adam"
            )


class BatchLeastSquares:
    """Normal equations summed over chunks of rows, or their dual where there are fewer rows than unknowns."""

    def __init__(self, design: Design, train: Rows, ridge: float = 0.0) -> None:
        """Given the least `ridge` that it will be solved with, it may work in single precision."""
        x, self.targets = train
        design.require_room(min(len(x), design.unknowns))
        dtype = design.precision(len(x), ridge)
        self.wide = design.rows(x, dtype) if len(x) < design.unknowns else None
        if self.wide is not None:
            self.gram, self.moments = self.wide @ self.wide.T, self.targets.to(self.wide.device).to(dtype)
            return
        for chunk in row_chunks(len(x), min(design.unknowns, 2048)):
            rows = design.rows(x[chunk], dtype)
            gram, moments = rows.T @ rows, rows.T @ self.targets[chunk].to(rows.device).to(dtype)
            self.gram, self.moments = (self.gram + gram, self.moments + moments) if chunk.start else (gram, moments)

    def solve(self, ridge: float) -> Tensor:
        system = self.gram.clone()
        system.diagonal().add_(ridge)
        factor, failed = torch.linalg.cholesky_ex(system)
        if failed:
            raise CytolabError(SINGULAR)
        solution = torch.cholesky_solve(self.moments, factor)
        return solution if self.wide is None else self.wide.T @ solution

    def choose_ridge(self, ridges: list[float]) -> tuple[float, float]:
        """The first within a tenth of the best by generalised cross-validation, and a row's mean leverage under it."""
        values, vectors = torch.linalg.eigh(self.gram)
        values, ridge = values.clamp(min=0), values.new_tensor(ridges)[:, None]
        energies = (vectors.T @ self.moments).square().sum(1) * (1 if self.wide is None else values)
        explained = (energies * (values + 2 * ridge) / (values + ridge).square()).sum(1)
        errors = (float(self.targets.square().sum(dtype=torch.float64)) - explained).clamp(min=1e-12)
        leverages = (values / (values + ridge)).sum(1) / len(self.targets)
        # Plain GCV now and then prefers to interpolate; counting each degree of freedom as 1.4 cures that.
        scores = errors / (1 - 1.4 * leverages).clamp(min=1e-12).square()
        best = int((scores <= 1.1 * scores.min()).nonzero()[0])
        return ridges[best], float(leverages[best])


class SequentialLeastSquares(nn.Module):
    """Recursive least squares from X = 0 and S = γI. With `forgetting` λ, a row that is t rows old weighs λ^t.

    It stays on the CPU wherever its model goes, since each row waits for the one before.
    """

    def __init__(self, unknowns: int, outputs: int, gamma: float = 1e6, forgetting: float = 1.0) -> None:
        super().__init__()
        self.forgetting = forgetting
        self.solution = torch.zeros(unknowns, outputs, dtype=torch.float64)
        self.covariance = gamma * torch.eye(unknowns, dtype=torch.float64)

    def get_extra_state(self) -> list[Tensor]:
        return [self.solution, self.covariance]

    def set_extra_state(self, state: list[Tensor]) -> None:
        self.solution, self.covariance = (matrix.cpu() for matrix in state)

    def update(self, rows: Tensor, targets: Tensor) -> None:
        solution, covariance, forgetting = self.solution, self.covariance, self.forgetting
        for row, target in zip(rows.cpu().double(), targets.cpu().double(), strict=True):
            direction = covariance @ row
            scale = forgetting + max(float(row @ direction), 0.0)
            solution.addr_(direction, target - row @ solution, alpha=1 / scale)
            direction /= math.sqrt(scale)
            covariance.sub_(direction.outer(direction))  # exactly symmetric, which a fused update is not
            if forgetting < 1:
                covariance /= forgetting
                # Along a direction that no row excites, S would grow by 1/λ a row until it overflowed.
                if covariance.diagonal().max() > _LARGEST_VARIANCE:
                    damping = torch.where(covariance.diagonal() > _LARGEST_VARIANCE / 2, 0.5, 1.0).to(covariance)
                    covariance *= damping.outer(damping)


def discriminant(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix and offset that turn least-squares class scores into logits, by linear discriminant analysis.

    The largest raw score is a poor guide: it is no probability, and a class that lies between two others seldom has it
    (Hastie, Tibshirani and Buja 1994). Discriminant directions that add nothing but noise are dropped.
    """
    classes = scores.shape[1]
    scores = scores.double()
    counts = labels.bincount(minlength=classes).double().clamp(min=0.5)
    priors = counts / counts.sum()
    middle = scores.mean(0)
    scores = scores - middle
    means = scores.new_zeros(classes, classes).index_add_(0, labels, scores) / counts[:, None]
    between = means.T @ (means * priors[:, None])
    within = scores.T @ scores / len(scores) - between + 1e-3 * torch.eye(classes)
    whiten = torch.linalg.inv(torch.linalg.cholesky(within)).T
    directions = whiten @ torch.linalg.eigh(whiten.T @ between @ whiten).eigenvectors.flip(1)
    centres, places = means @ directions, scores @ directions
    logits, hits = priors.log().repeat(len(scores), 1), []
    for place, centre in list(zip(places.T, centres.T, strict=True))[:-1]:
        logits.addr_(place, centre).sub_(centre.square() / 2)
        hits.append((logits.max(1).indices == labels).numpy())
    best = max(hits, key=np.count_nonzero)
    rank = next(at for at, each in enumerate(hits, 1) if not clearly_better(best, each))
    matrix, offset = directions[:, :rank] @ centres[:, :rank].T, priors.log() - centres[:, :rank].square().sum(1) / 2
    return matrix, offset - middle @ matrix
