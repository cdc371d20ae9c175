"""Fuzzy ART at any learning rate, a block at a time: guess the labels, then prove them.

The guess comes from the weights at the start of the block. From the guess follows every weight's history, and against
that history the samples whose winner is in doubt are scored again. Up to the first that disagrees, the labels are
those of the one-at-a-time algorithm; beyond it they make a better guess.
"""

import numpy as np
import torch
from torch import Tensor

from .rules import Categories, Samples, complemented, overlaps, sizes

_NOVEL = -1
_SINGLY = 64  # where fewer samples than this can be proved at once, presenting them singly is faster
_ATTEMPTS = 8
_MOST_VALUES = 2**23
_SETTLED = 1e-11  # a bound on the error of a weight; the error itself is near that of rounding


def learn_blocks(categories: Categories, samples: Samples, labels: Tensor) -> None:
    """Learns the samples, and fills in their labels."""
    rules, rows = categories.rules, samples.rows
    kind = _ImprovedBlock if rules.rule == "improved" else _ClassicBlock
    start, size = 0, 0
    while start < len(rows):
        size = min(size, kind.longest(rules.delta), _MOST_VALUES // (rows.shape[1] * max(categories.count, 1)))
        block = samples.scaled(rows[start : start + max(size, _SINGLY)].T)
        if size < _SINGLY:
            before = categories.count
            learnt = torch.tensor([categories.learn(sample) for sample in complemented(block).T.cpu().numpy()])
            size = kind.first_size if categories.count - before < 4 else 0
        else:
            learnt, attempts = kind(categories, block).learn()
            size = size * 2 if attempts <= 2 and len(learnt) == size else max(len(learnt), size * 3 // 4)
        labels[start : start + len(learnt)] = learnt
        start += len(learnt)


class _Block:
    """A history has a run of columns for each category: its weights before the block, and after each sample it won."""

    first_size: int
    guess: Tensor

    def __init__(self, categories: Categories, samples: Tensor, weights: np.ndarray) -> None:
        self.categories, self.rules, self.count = categories, categories.rules, categories.count
        self.both = torch.cat([torch.from_numpy(weights).to(samples.device), samples], 1)
        self.weights, self.samples = self.both[:, : self.count], self.both[:, self.count :]

    def follow(self, runs: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor]:
        """From runs of each category's weights and then its samples: the history, and the contests to score again.

        Contests are 2×P: a category, and the turn of a sample that it might win. They name every rival for a turn.
        """
        raise NotImplementedError

    def learn(self) -> tuple[Tensor, int]:
        """The labels of the block's first samples, at least one, and the attempts that they took."""
        labels, attempt = self.guess, 0
        while len(labels := labels[: _first(labels == _NOVEL)]):
            attempt += 1
            owners = torch.cat([torch.arange(self.count, device=labels.device), labels])
            order, lengths = _stable_order(owners, self.count), owners.bincount()
            history, (rivals, turns) = self.follow(_take(self.both, order), lengths.tolist())
            checked = self.guess[: len(labels)]
            if len(turns):
                keys = torch.add(order, owners.index_select(0, order), alpha=len(order))
                columns = torch.searchsorted(keys, torch.add(turns + self.count, rivals, alpha=len(order))) - 1
                weights = self._coded(_take(history, columns))
                overlap = overlaps(self._coded(_take(self.samples, turns)), weights[:, None])[0]
                checked = self.decide(checked, rivals, turns, overlap, sizes(weights))
            if checked.equal(labels):
                self.categories.replace(self._coded(_take(history, lengths.cumsum(0) - 1)).cpu().numpy())
                break
            labels = checked if attempt < _ATTEMPTS else labels[: _first(checked != labels)]
        if len(labels) < len(self.guess):
            winner = self.categories.learn(self._coded(self.samples[:, len(labels)]).cpu().numpy())
            labels = torch.cat([labels, labels.new_tensor([winner])])
        return labels, attempt

    def decide(self, labels: Tensor, rivals: Tensor, turns: Tensor, overlap: Tensor, size: Tensor) -> Tensor:
        """The labels, with each contested turn given to the first of its best rivals that resonate."""
        choice = (overlap / (self.rules.alpha + size)).masked_fill_(overlap < self.categories.least_overlap, -1)
        best = choice.new_zeros(len(labels)).scatter_reduce_(0, turns, choice, "amax")
        claims = rivals.masked_fill(choice < best.index_select(0, turns), self.count)
        decided = labels.scatter_reduce(0, turns, claims, "amin", include_self=False)
        return decided.masked_fill_(decided == self.count, _NOVEL)

    def _coded(self, columns: Tensor) -> Tensor:
        return columns if len(columns) > self.categories.features else complemented(columns)


class _ClassicBlock(_Block):
    """Weights only fall, so a category that fails the vigilance test now will fail it throughout the block."""

    first_size = 256

    @staticmethod
    def longest(delta: float) -> int:
        return 2**13

    def __init__(self, categories: Categories, samples: Tensor) -> None:
        super().__init__(categories, complemented(samples), categories.weights)
        overlap = overlaps(self.samples, self.weights[..., None])
        self.contests = (overlap >= categories.least_overlap).nonzero().T.contiguous()
        rivals, turns = self.contests
        novel = turns.new_full(samples.shape[1:], _NOVEL)
        self.guess = self.decide(novel, rivals, turns, overlap[rivals, turns], sizes(self.weights)[rivals])

    def follow(self, runs: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor]:
        """Only the few values below where a weight began can move it. Each is one scalar step."""
        opening = torch.zeros_like(runs, dtype=torch.bool).index_fill_(1, _starts(lengths, runs), True)
        telling = (opening | (runs < _held(runs, lengths))).view(-1)
        places = telling.nonzero()[:, 0]
        weight, beta, steps = 0.0, self.rules.beta, []
        for value, opens in zip(runs.take(places).tolist(), opening.take(places).tolist(), strict=True):
            if opens:
                weight = value
            elif value < weight:
                weight = beta * value + (1 - beta) * weight
            steps.append(weight)
        history = torch.from_numpy(np.array(steps)).to(runs).index_select(0, telling.cumsum(0) - 1).view_as(runs)
        if (turns := runs.shape[1] - self.count) < len(self.guess):
            self.contests = _take(self.contests, (self.contests[1] < turns).nonzero()[:, 0])
        return history, self.contests


class _ImprovedBlock(_Block):
    """A category is a point: the nearest by L1 distance wins, and resonates within d(1 − ρ)."""

    first_size = 4096

    @staticmethod
    def longest(delta: float) -> int:
        return min(2**15, int(0.04 / max(delta, 1e-12)))  # `follow` converges fast only while δn is small

    def __init__(self, categories: Categories, samples: Tensor) -> None:
        super().__init__(categories, samples, categories.weights[: categories.features])
        # In fixed point, with the category in the lowest bits, one minimum gives both the distance and the winner.
        features, bits = categories.features, self.count.bit_length()
        self.unit, low_bits = 2**30 // features, 2**bits - 1
        fixed = (self.both * self.unit).int().bitwise_and_(~low_bits)
        keys = torch.arange(self.count, dtype=torch.int32, device=samples.device)[:, None]
        for row in fixed:
            keys = (row[self.count :] - row[: self.count, None]).abs_().add_(keys)
        best = keys.amin(0)
        lead = keys.sub_(best + 1).bitwise_and_(2**31 - 1).amin(0)  # the winner's −1 becomes the largest
        excess = best - round((features - categories.least_overlap) * self.unit)
        self.guess = (best & low_bits).bitwise_or_(~(excess >> 31)).long()  # all bits set is _NOVEL
        self.safe_drift = torch.minimum(lead >> 1, excess.abs_()).sub_(2 * (features + 1) << bits)

    def follow(self, runs: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor]:
        """Picard iteration: the steps that one path implies add up to a path with at most δn times its error."""
        path, steps, starts = _held(runs, lengths), torch.empty_like(runs), _starts(lengths, runs)
        origins, delta, longest = _take(runs, starts), self.rules.delta, max(lengths)
        pairs = zip(steps.split(lengths, 1), path.split(lengths, 1), lengths, strict=True)
        moving = [(step, part) for step, part, length in pairs if length > 1]
        samples, before, gaps = runs[:, 1:], path[:, :-1], steps[:, 1:]
        magnitudes, earlier = torch.empty_like(gaps), None
        for _ in range(longest):
            torch.sub(samples, before, out=gaps)
            least = torch.threshold_(torch.abs(gaps, out=magnitudes), 0, 1).amin(0).mul_(delta)
            gaps.sign_().mul_(least)
            steps.index_copy_(1, starts, origins)
            for step, part in moving:
                torch.cumsum(step, 1, out=part)
            if not delta or (
                earlier is not None and earlier.sub_(least).abs_().sum().item() * delta * longest < _SETTLED
            ):
                break
            earlier = least
        steps.index_fill_(1, starts, 0).abs_()
        drift = max(step.sum().item() for step, _ in moving)
        doubtful = (self.safe_drift[: runs.shape[1] - self.count] <= int(drift * self.unit)).nonzero()[:, 0]
        return path, torch.cartesian_prod(torch.arange(self.count, device=runs.device), doubtful).T


def _first(flags: Tensor) -> int:
    return int(flags.nonzero()[0]) if flags.view(torch.uint8).max() else len(flags)


def _take(matrix: Tensor, columns: Tensor) -> Tensor:
    return matrix.gather(1, columns.expand(matrix.shape[0], -1))


def _stable_order(owners: Tensor, count: int) -> Tensor:
    if owners.is_cpu and count <= 256:  # NumPy sorts bytes by counting them, five times as fast
        return torch.from_numpy(owners.byte().numpy().argsort(kind="stable"))
    return owners.argsort(stable=True)


def _starts(lengths: list[int], runs: Tensor) -> Tensor:
    return torch.from_numpy(np.cumsum([0, *lengths[:-1]])).to(runs.device)


def _held(runs: Tensor, lengths: list[int]) -> Tensor:
    """Each run's first column, repeated to its end."""
    return torch.from_numpy(_take(runs, _starts(lengths, runs)).cpu().numpy().repeat(lengths, 1)).to(runs)
