"""Fuzzy ART on a batch of point sets, which advance together, a window of samples at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...errors import CytolabError
from ..checks import widest_float
from .classic import learn_classic
from .improved import learn_improved
from .rules import SPARE, SPARES, Network, Rules

_FEWEST, _MOST = 2**12, 2**18  # values in a window, of all sets together
_NARROWEST = 64


@dataclass(frozen=True)
class Categories:
    labels: Tensor
    """B×n int32, numbered as the categories arise; −1 on padding."""
    weights: list[Tensor]
    """K×2d for each set."""


@torch.inference_mode()
def fuzzy_art(
    points: Tensor, weights: Tensor | None = None, rules: Rules | None = None, start: Tensor | None = None
) -> Categories:
    """Learns each of B×n×d point sets as if it were alone, with the labels of presenting its points one at a time.

    Points are uint8, or floats from 0 to 1. Pad a shorter set at its end with weight 0; other weights have no effect.
    `start` is the K×2d weights to carry on from.
    """
    (sets, size, features), device, dtype = points.shape, points.device, widest_float(points.device)
    if points.dtype != torch.uint8 and not (points.is_floating_point() and points.min() >= 0 and points.max() <= 1):
        raise CytolabError("Fuzzy ART takes uint8 pixels, or floats from 0 to 1; rescale the points")
    rules = rules or Rules()
    # Each gives a window's labels, how many of each set's it has learnt, and the weights then.
    learn = learn_classic if rules.rule == "classic" else learn_improved
    widest = max(_NARROWEST, min(size, _MOST // features))
    values = pad(points.permute(2, 0, 1), (0, widest)).flatten(1)
    labels = torch.empty(sets, size + widest, dtype=torch.int32, device=device)
    lengths = torch.full((sets,), size, device=device) if weights is None else weights.bool().sum(1, dtype=torch.int32)
    cursors = torch.arange(sets, device=device) * labels.shape[1]
    ends, active, width = cursors + lengths, list(range(sets)), _NARROWEST
    state = (torch.empty(0, 2 * features) if start is None else start).to(device, dtype).T[:, None].expand(-1, sets, -1)
    learnt, most = [state[:, 0].T] * sets, state.shape[2]
    while active:
        network = Network(rules, pad(state[..., :most], (0, max(SPARES, most // 16)), value=SPARE))
        places = cursors[:, None] + torch.arange(width, device=device)
        window = torch.stack([row.index_select(0, places.view(-1)) for row in values]).view(features, -1, width)
        found, done, state = learn(network, window, (ends - cursors).clamp_max_(width))
        labels.view(-1).scatter_(0, places[:, : found.shape[1]].flatten(), found.flatten())
        cursors += done
        advances, left, counts = torch.stack([done, ends - cursors, (state[0] < SPARE).sum(1)]).tolist()
        if max(counts) > rules.max_categories:
            raise CytolabError(
                f"Fuzzy ART needs over {rules.max_categories:,} categories, the limit; "
                f"lower rho from {rules.rho}, or raise max_categories"
            )
        going = [row for row, count in enumerate(left) if count]
        if len(going) < len(active):
            for row in set(range(len(active))) - set(going):
                learnt[active[row]] = state[:, row, : counts[row]].T.clone()
            active, cursors, ends, state = [active[row] for row in going], cursors[going], ends[going], state[:, going]
        most, stacked = max((counts[row] for row in going), default=0), features * max(1, len(going))
        wanted = max(1.4 * sum(advances) / len(advances), width / 2, _FEWEST / stacked)
        width = max(_NARROWEST, int(min(wanted, widest, _MOST / stacked)))
    padding = torch.arange(size, dtype=torch.int32, device=device) >= lengths[:, None]
    return Categories(labels[:, :size].masked_fill_(padding, -1), learnt)


def rescaled(values: Tensor, low: float, high: float) -> Tensor:
    """As `fuzzy_art` takes them."""
    if (values.dtype, low, high) in ((torch.uint8, 0, 255), (torch.float32, 0, 1), (torch.float64, 0, 1)):
        return values
    values = values.to(widest_float(values.device)) - low
    return values.div_(values.new_full((), high - low))
