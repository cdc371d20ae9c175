"""How a model of rows learns from batches, in a plain loop or under Lightning."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ...data.feeding.batches import PlainSampler
from ...errors import CytolabError
from .scaling import CHUNK_VALUES, ScaledNetwork, row_chunks

Rows = tuple[Tensor, Tensor]
"""Inputs, and their targets."""


class LearningRule(nn.Module):
    """Trains `layers` on scaled rows, and keeps in `best` the epoch of least validation loss (or training loss).

    A rule either has an optimiser, which descends the loss that `step` gives, or moves the weights itself: in `step`,
    or in `finish` if it needs all the epoch's rows. All that changes is in `state_dict`, and all chance comes from the
    seed and the epoch, so a rule that is loaded goes on exactly as an unbroken one.
    """

    best: Tensor
    has_optimiser = False
    shuffle = True

    def __init__(self, network: ScaledNetwork, train: Rows, seed: int, patience: int | None, width: int) -> None:
        """`train` is scaled. `width` is how many numbers the layers hold for a row while they work."""
        super().__init__()
        self.network, self.seed, self.patience, self.width = network, seed, patience, width
        self.register_buffer("best", nn.utils.parameters_to_vector(self.layers.parameters()).detach())
        self.batch_size = max(64, CHUNK_VALUES // train[0].shape[1])
        self.train_losses: list[float] = []
        self.best_loss, self.best_epoch = math.inf, 0
        self.seen: list[Any] = []
        """This epoch's batches or, with an optimiser, their summed losses and their sizes."""

    @property
    def layers(self) -> Any:
        return self.network.layers

    @property
    def candidate(self) -> nn.Module:
        """The weights that are validated and kept."""
        return self.layers

    @property
    def epoch(self) -> int:
        return len(self.train_losses)

    @property
    def finished(self) -> bool:
        return self.patience is not None and self.epoch - self.best_epoch >= max(self.patience, 1)

    def targets(self, labels: Tensor) -> Tensor:
        return labels

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        loss = nn.functional.mse_loss if targets.is_floating_point() else nn.functional.cross_entropy
        return loss(outputs, targets)

    def optimiser(self) -> torch.optim.Optimizer:
        raise NotImplementedError

    def step(self, x: Tensor, y: Tensor) -> Tensor | None:
        if not self.has_optimiser:
            self.seen.append((x, y))
            return None
        loss = self.loss(self.layers(x), y)
        self.seen.append((loss.detach() * len(x), len(x)))
        return loss

    def finish(self, rows: Rows) -> float:
        """Gives the epoch's training loss."""
        return self.mean_loss(self.layers, rows)

    def end_epoch(self) -> float:
        (first, second), self.seen = zip(*self.seen, strict=True), []
        if self.has_optimiser:
            loss = float(torch.stack(first).sum()) / sum(second)
        else:
            loss = self.finish((torch.cat(first), torch.cat(second)))
        self.train_losses.append(self._finite(loss))
        return loss

    def judge(self, validation_loss: float | None) -> None:
        loss = self.train_losses[-1] if validation_loss is None else self._finite(validation_loss)
        if loss < self.best_loss:
            self.best_loss, self.best_epoch = loss, self.epoch
            self.best = torch.cat([weights.detach().view(-1) for weights in self.candidate.parameters()])

    def trained(self) -> Any:
        """A copy of the network on the CPU, with the best weights so far."""
        network = copy.deepcopy(self.network).cpu()
        weights = list(network.parameters())
        for own, kept in zip(weights, self.best.cpu().split([each.numel() for each in weights]), strict=True):
            own.detach().copy_(kept.view_as(own))
        return network.eval()

    def run(self, train: Rows, validation: Rows | None, epochs: int) -> None:
        """The plain loop, on scaled rows: for a small table, Lightning's steps cost far more than the sums."""
        x, y = train[0], self.targets(train[1])
        held = validation and (validation[0], self.targets(validation[1]))
        sampler = PlainSampler(len(x), self.batch_size, self.seed if self.shuffle else None)
        optimiser = self.optimiser() if self.has_optimiser else None
        while self.epoch < epochs and not self.finished:
            sampler.set_epoch(self.epoch)
            for rows, _ in sampler:
                loss = self.step(*(part.index_select(0, torch.from_numpy(rows)) for part in (x, y)))
                if optimiser and loss is not None:
                    optimiser.zero_grad()
                    loss.backward()
                    optimiser.step()
            self.end_epoch()
            self.judge(None if held is None else self.mean_loss(self.candidate, held))

    def chunks(self, rows: Rows) -> Iterator[Rows]:
        return ((rows[0][chunk], rows[1][chunk]) for chunk in row_chunks(len(rows[0]), self.width))

    @torch.no_grad()
    def mean_loss(self, layers: nn.Module, rows: Rows) -> float:
        return float(sum(self.loss(layers(x), y) * len(x) for x, y in self.chunks(rows))) / len(rows[0])

    def get_extra_state(self) -> dict[str, Any]:
        return {"losses": list(self.train_losses), "best": [self.best_loss, self.best_epoch]}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.train_losses, self.seen = list(state["losses"]), []
        self.best_loss, self.best_epoch = state["best"]

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise CytolabError(f"training diverged in epoch {self.epoch + 1}; lower the model's step or learning rate")
        return loss


def usual_batch_size(rows: int) -> int:
    """Some twenty steps an epoch, so that a count of epochs suits small and large tables alike."""
    return min(max(-(-rows // 20), 4), 1024)
