"""Batches whose content depends only on the seed, the epoch and the step."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from ...parallel import leave_signals_to_parent

Batch = tuple[np.ndarray, int]
"""The rows of one batch, and the seed of its augmentation."""
_MOST_REPEATS = 20


def class_weights(labels: np.ndarray, balance: float | None = None) -> np.ndarray:
    """count^−balance for each class. A handful of cells is never made to stand for a whole large class.

    By default, classes within 3:1 of each other are left as they come, and from 9:1 they are balanced in full.
    """
    counts = np.bincount(labels)
    if balance is None:
        balance = np.clip(np.log(counts.max() / counts[counts > 0].min()) / np.log(3) - 1, 0, 1)
    return counts.clip(min=counts.mean() / _MOST_REPEATS) ** -float(balance)


class PlainSampler(DistributedSampler):
    """Every row once: in order, or shuffled if there is a seed.

    Each device gets them all, since Lightning's own division would pad a test set with repeats.
    """

    def __init__(self, count: int, batch_size: int, seed: int | None = None) -> None:
        self.count, self.batch_size, self.epoch = count, batch_size, 0
        self.shuffle, self.seed = seed is not None, seed or 0

    def __len__(self) -> int:
        return -(-self.count // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        rows = np.arange(self.count)
        if self.shuffle:
            rows = np.random.default_rng([self.seed, self.epoch]).permutation(self.count)
        return ((rows[start : start + self.batch_size], 0) for start in range(0, self.count, self.batch_size))


class BalancedSampler(DistributedSampler):
    """Draws cells by their class's weight, and repeats none before the others of its class had their turn."""

    def __init__(
        self, labels: np.ndarray, batch_size: int, balance: float | None, seed: int, rank: int = 0, world: int = 1
    ):
        self.labels, self.seed, self.rank, self.world = labels, seed, rank, world
        self.batch_size = max(2, min(batch_size, len(labels) // world))
        self.weights = class_weights(labels, balance)[labels]
        self.epoch, self.shuffle = 0, True
        self.resume_at = (0, 0)
        """An epoch, and how many of its batches were learnt before the run was stopped."""

    def __len__(self) -> int:
        return max(1, len(self.labels) // (self.batch_size * self.world))

    def __iter__(self) -> Iterator[Batch]:
        random = np.random.default_rng([self.seed, self.epoch])
        draws = len(self) * self.world * self.batch_size
        order = random.permutation(len(self.labels))
        # Evenly spaced points along the summed weights give each cell its share, to within one draw.
        edges = np.cumsum(self.weights[order])
        points = (np.arange(draws) + random.random()) * (edges[-1] / draws)
        rows = random.permutation(order[np.searchsorted(edges, points).clip(max=len(order) - 1)])
        batches = rows.reshape(len(self), self.world, self.batch_size)[:, self.rank]
        seeds = random.integers(2**31, size=(len(self), self.world))[:, self.rank].tolist()
        done = self.resume_at[1] if self.resume_at[0] == self.epoch else 0
        return zip(batches[done:], seeds[done:], strict=True)


class Batches(Dataset):
    def __init__(self, values: Any, labels: np.ndarray, augment: Callable[[np.ndarray, int], np.ndarray] | None):
        self.values, self.labels, self.augment = values, labels, augment

    def __getitem__(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        rows, seed = batch
        values = self.values[rows]
        # Images stay uint8, a quarter of the bytes to move; the network normalises on its own device.
        return torch.from_numpy(self.augment(values, seed) if self.augment else values), torch.tensor(self.labels[rows])


def batch_loader(batches: Batches, sampler: DistributedSampler, workers: int = 0, pinned: bool = False) -> DataLoader:
    return DataLoader(
        batches,
        batch_size=None,
        sampler=sampler,
        num_workers=workers,
        pin_memory=pinned,
        persistent_workers=workers > 0,
        prefetch_factor=4 if workers else None,
        multiprocessing_context="fork" if workers else None,
        worker_init_fn=leave_signals_to_parent,
        generator=torch.Generator(),  # leaves the global generator alone
    )
