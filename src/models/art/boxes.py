"""Fast learning (β = 1) on pixels, where a category is a box and a pixel inside any box teaches nothing.

Only pixels outside every box are presented one at a time; a photograph has a few thousand. The rest take the best box
that held them at their turn, which needs only comparisons of their grey levels.
"""

import sys
from collections.abc import Iterator
from functools import reduce
from itertools import islice, repeat

import numpy as np
import torch
from torch import Tensor

from ..unique_rows import grey_levels
from .rules import Categories, Samples

_USUAL_CHANGES, _MOST_CHANGES = 100, 250  # in a block; a pixel's turn among them has to fit a byte
_MOST_PAIRS = 2**19


def learn_boxes(categories: Categories, samples: Samples, labels: Tensor) -> bool:
    """Learns the samples and fills in their labels, unless the short cut might not be exact for them."""
    rules, (count, features) = categories.rules, samples.rows.shape
    if rules.rule != "classic" or rules.beta != 1 or features > 4:
        return False
    if (found := grey_levels(samples.rows.flatten())) is None:
        return False
    levels, codes = samples.scaled(found[0]).cpu().numpy(), torch.stack(found[1].view(count, features).unbind(1))
    if not _inside_always_wins(categories, levels):
        return False
    start, size = 0, 256
    while start < count:
        block = codes[:, start : start + min(size, max(256, _MOST_PAIRS // (categories.count + 16)))]
        learnt, changes = _learn_block(categories, block, levels)
        labels[start : start + len(learnt)] = learnt
        start += len(learnt)
        size = max(256, int(len(learnt) * min(2, _USUAL_CHANGES / max(changes, 1))))
    return True


def _inside_always_wins(categories: Categories, levels: np.ndarray) -> bool:
    """Whether the largest box that holds a pixel outscores the smallest one that just misses it."""
    alpha, features, weights = categories.rules.alpha, categories.features, categories.weights
    if not (np.isin(weights[:features], levels).all() and np.isin(weights[features:], 1 - levels).all()):
        return False
    least = weights.cumsum(0)[-1].min(initial=categories.least_overlap)
    miss = (alpha + np.diff(levels).min(initial=1)) / (alpha + features)
    return least == categories.least_overlap and miss > alpha / (alpha + least) + 1e-12


def _learn_block(categories: Categories, block: Tensor, levels: np.ndarray) -> tuple[Tensor, int]:
    """The labels of d×n pixels, or of the first of them, and how many changed a box."""
    boxes, owners = categories.weights.copy(), list(range(categories.count))
    if owners:
        turns = _misses(block, *_edges(boxes, levels, block)).amin(0).nonzero()[:, 0]
    else:
        turns = torch.arange(block.shape[1], device=block.device)
    values = np.abs(levels[block[:, turns].T.cpu().numpy()])  # −0 would upset `_present`
    changes = list(islice(_present(categories, np.hstack([values, 1 - values]), turns.tolist()), _MOST_CHANGES))
    if len(changes) == _MOST_CHANGES:
        block = block[:, : changes[-1][0] + 1]

    # Each change retires one version of a box and starts another. A version lasts from `born` to `last` changes.
    born, last, current = [0] * len(owners), [_MOST_CHANGES] * (len(owners) + len(changes)), dict(enumerate(owners))
    for number, (_, winner, _) in enumerate(changes):
        if winner in current:
            last[current[winner]] = number
        current[winner] = len(owners)
        owners.append(winner)
        born.append(number + 1)

    # A pixel that changed a box is in that box's new version and in no other, so it needs no case of its own.
    versions = np.hstack([boxes, np.frombuffer(b"".join(box for *_, box in changes)).reshape(-1, len(boxes)).T])
    size = versions.cumsum(0)[-1]
    ranked = np.lexsort((owners, -size / (categories.rules.alpha + size)))
    spans = np.diff([0, *(turn for turn, *_ in changes), block.shape[1]])
    changes_before = torch.from_numpy(np.arange(len(spans)).repeat(spans)).to(block)
    low, high = _edges(versions[:, ranked], levels, block)
    first, final = torch.from_numpy(np.array([born, last])[:, None, ranked, None]).to(block)
    misses = _misses(torch.cat([block, changes_before[None]]), torch.cat([low, first]), torch.cat([high, final]))
    kind = torch.uint8 if len(ranked) < 128 else torch.int16 if len(ranked) < 2**14 else torch.int32
    ranks = torch.arange(len(ranked), dtype=kind, device=block.device)[:, None]
    best = misses.clamp_max_(1).to(kind).mul_(len(ranked)).add_(ranks).amin(0)
    return torch.from_numpy(np.array(owners)[ranked]).to(block.device).index_select(0, best.int()), len(changes)


def _present(categories: Categories, pixels: np.ndarray, turns: list[int]) -> Iterator[tuple[int, int, bytes]]:
    """Learns each of n×2d coded pixels that no box has grown to hold meanwhile. Yields its turn, winner and new box.

    Floats from 0 up are in the order of their bits. So with a pixel's sign bits set, one subtraction of long integers
    compares all its values with a box's: a sign bit survives where the pixel's value is not the lower.
    """
    signs = int.from_bytes(np.full(pixels.shape[1], -0.0).tobytes(), sys.byteorder)
    signed = np.negative(pixels, order="C").view(f"V{8 * pixels.shape[1]}")[:, 0].tolist()
    grown: dict[int, int] = {}
    for place, bits in enumerate(map(int.from_bytes, signed, repeat(sys.byteorder))):
        for box in reversed(grown.values()):
            if (bits - box) & signs == signs:
                break
        else:
            winner = categories.learn(pixels[place])
            weights = categories.weights[:, winner].tobytes()
            grown.pop(winner, None)  # so that it comes first, as the next pixel is likely to be in it
            grown[winner] = int.from_bytes(weights, sys.byteorder)
            yield turns[place], winner, weights


def _edges(boxes: np.ndarray, levels: np.ndarray, like: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and the highest grey level in each box, d×K×1 each."""
    half = len(boxes) // 2
    edges = np.stack([levels.searchsorted(boxes[:half]), (levels - 1).searchsorted(-boxes[half:])])
    low, high = torch.from_numpy(edges[..., None]).to(like)
    return low, high


def _misses(pixels: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """K×n, and 0 only where the pixel is in the box. Arithmetic on bytes is several times faster than comparison."""
    gaps = (row.clamp_min(a).clamp_max_(b).bitwise_xor_(row) for row, a, b in zip(pixels, low, high, strict=True))
    return reduce(Tensor.bitwise_or_, gaps)
