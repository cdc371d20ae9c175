"""The classic rule on a window of samples.

A category is a box, and most samples lie inside their winner's box and teach it nothing. Only the others are presented.
The rest take the best box that held them at their turn.
"""

from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn.functional import pad

from .rules import SPARE, Network, complemented, first_places, pick, scaled, sizes, visible_alpha

_STEPS = 64  # in a window; each makes a version of a box, which every sample is then tested against
_FAST_QUEUE = 2**12  # samples of all sets, where most will be passed over
_BITS = 63  # boxes in an int64


def learn_classic(network: Network, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    (_, sets, width), slots = values.shape, network.start.shape[2]
    boxes = _Boxes(network, values)
    labels = boxes.labels_now()
    fast = network.rules.beta == 1 and boxes.reach < 1 / 512
    turns = first_places(labels < 0, max(_STEPS, fast * _FAST_QUEUE // sets))
    if not turns.numel():
        return labels, lengths, network.start
    queue = complemented(scaled(pick(values, turns.clamp_max(width - 1)), network.start.dtype))
    if fast:
        turns = _present_outsiders(network, queue, turns, width)
    else:
        for sample in queue.permute(2, 0, 1).contiguous()[..., None]:
            network.present(sample)
    winners = network.history[0][:, slots:]
    labels = pad(boxes.labels_in_turn(turns), (0, 1)).scatter_(1, turns, winners.int())
    labels[:, -1] = -1
    # It holds up to a sample that should have been presented and was not, or until the spare categories ran out.
    done = labels.min(1).indices.minimum(turns.where(winners == slots - 1, width).amin(1) + 1).minimum(lengths)
    return labels[:, :-1], done, network.weights_after((turns < done[:, None]).sum(1))


def _present_outsiders(network: Network, queue: Tensor, turns: Tensor, width: int) -> Tensor:
    """At β = 1 a box soon grows to hold most of the queue, which is then passed over. Gives the turns presented."""
    outside, presented = torch.ones_like(queue[0]), []
    for step in range(min(_STEPS, turns.shape[1])):
        left, place = outside.max(1, keepdim=True)
        if step % 8 == 7 and left.is_cpu and not left.any():
            break
        outside.mul_((network.present(pick(queue, place)) - queue).amax(0).clamp_min_(0).sign_())
        presented.append((left, place))
    left, places = (torch.cat(column, 1) for column in zip(*presented, strict=True))
    return turns.gather(1, places).where(left > 0, width)


class _Boxes:
    """Finds each sample's best box by looking up, for each of its values, the boxes that span it: one bit for each.

    A sample less than `reach` outside a box may still prefer it to a larger box that holds it. So that rim has a bit
    too, and a sample whose best bit is a rim's has to be presented.
    """

    def __init__(self, network: Network, values: Tensor) -> None:
        self.network, (features, sets, self.width) = network, values.shape
        dtype, given = network.start.dtype, values.dtype if values.is_floating_point() else network.start.dtype
        alpha, least, eps = visible_alpha(network.rules.alpha, dtype), max(network.failing, 0), torch.finfo(dtype).eps
        rounding = 16 * features * eps * (features + alpha) + torch.finfo(given).eps
        self.reach = alpha * (features - least) / (alpha + least) + rounding
        # A weight takes thousands of steps to reach 0, long after any sum can tell the difference.
        self.negligible = eps**1.25
        codes = values if values.dtype == torch.uint8 else (values * 255).round_().byte()
        self.pixels = codes is values or scaled(codes, given).equal(values)
        if self.pixels:
            levels = scaled(torch.arange(256, device=values.device).byte(), given).to(dtype).expand(features, 1, -1)
        else:  # a value's level is its rank in the window
            levels, order = values.to(dtype).sort()
            codes = order.scatter(2, order, torch.arange(self.width, device=values.device).expand_as(order))
        self.levels, self.count = torch.cat([levels, 1 - levels.flip(2)]), levels.shape[2]
        self.rows = torch.arange(sets, dtype=torch.int32, device=values.device)[:, None]
        self.codes = (codes + self.rows * (self.count + 1)).flatten(1)

    def labels_now(self) -> Tensor:
        """B×n, by the weights at the start; −1 for a sample that has to be presented."""
        return self._labels(self.network.start, self.network.slots, self.network.slots)

    def labels_in_turn(self, turns: Tensor) -> Tensor:
        """The same by the weights at each sample's turn. A version lasts from its own step to its category's next."""
        owners, versions = self.network.history
        births = pad(turns + 1, (self.network.start.shape[2], 0)).clamp_max_(self.width)
        ordered, order = owners.sort(stable=True)
        deaths = births.gather(1, order).roll(-1, 1).where(ordered.roll(-1, 1) == ordered, self.width)
        lifetimes = torch.stack([births, deaths.scatter(1, order, deaths)])
        return self._labels(versions, owners, order, lifetimes[:, None, None])

    def _labels(self, weights: Tensor, owners: Tensor, order: Tensor, lifetimes: Tensor | None = None) -> Tensor:
        # Boxes and rims are 2×B×V. They take bits in the order of their choice, and ties stay in `order`.
        size, (box, rim) = sizes(weights), self._levels_below(weights - self.negligible, weights - self.reach)
        usable = ((size > self.network.failing) & (size < SPARE)).long()
        rimmed = (box - rim).amax(0).clamp_max_(usable)
        order = order.gather(1, (-size / (self.network.alpha + size)).gather(1, order).argsort(dim=1, stable=True))
        ends = (usable + rimmed).gather(1, order).cumsum(1)
        count, ends = int(ends[:, -1].max()), ends.scatter(1, order, ends) - rimmed
        ranks = torch.stack([ends - usable, ends])
        words = (ranks / _BITS).long()  # a division of integers is several times slower
        bits = torch.stack([usable, rimmed]) << (ranks - words * _BITS)
        low, high = torch.stack([box, rim], 1).chunk(2)
        spanning = partial(_spanning, words * len(owners) + self.rows, bits, count // _BITS + 1)
        tables = spanning(low, self.count - high, self.count).flatten(2)
        alive = None if lifetimes is None else spanning(lifetimes[0], lifetimes[1], self.width)[0, ..., :-1]
        best = []
        for word, own in enumerate(tables.unbind(1)):
            found = (table.index_select(0, codes) for table, codes in zip(own, self.codes, strict=True))
            inside = reduce(Tensor.bitwise_and_, found).view(-1, self.width)
            best.append(_lowest_bit(inside if alive is None else inside.bitwise_and_(alive[word])).add_(word * _BITS))
        by_rank = self.rows.new_full((len(owners), count + 2), -1)
        by_rank.scatter_(1, ranks[0].where(usable > 0, count + 1), owners.int())
        places = reduce(torch.minimum, best).clamp_max_(count).add_(self.rows * (count + 2))
        return by_rank.view(-1).index_select(0, places.view(-1)).view_as(places)

    def _levels_below(self, box: Tensor, rim: Tensor) -> tuple[Tensor, Tensor]:
        if not self.pixels:
            return torch.searchsorted(self.levels, box), torch.searchsorted(self.levels, rim)
        nearest = (box * 255).round_().clamp_(0, 255).long()
        under = self.levels.expand(-1, box.shape[1], -1).gather(2, nearest) < box
        return nearest.add_(under), rim.mul_(255).ceil_().clamp_(0, 255).long()


def _spanning(rows: Tensor, bits: Tensor, words: int, starts: Tensor, ends: Tensor, length: int) -> Tensor:
    """features×words×B×(length + 1): at each place, the bits of the boxes that have started and not ended."""
    table, offsets = starts.new_zeros(len(starts), words, bits.shape[1], length + 1), rows * (length + 1)
    for places, change in ((starts, bits), (ends, -bits)):
        table.flatten(1).scatter_add_(1, (places + offsets).flatten(1), change.view(-1).expand(len(table), -1))
    return table.cumsum_(-1)


def _lowest_bit(words: Tensor) -> Tensor:
    """Its place, read from the exponent of its value as a float; a huge number where no bit is set."""
    exponents = (words & -words).float().view(torch.int32).bitwise_right_shift_(23)
    return exponents.sub_(127).bitwise_and_(2**30 - 1)
