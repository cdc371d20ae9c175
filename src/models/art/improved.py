"""The improved rule on a window of samples.

A category is a point that drifts slowly. So the winners are guessed from the weights at the start, the points' paths
follow from the guess, and the samples that such a drift could decide are scored again against the paths.
"""

from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import pad

from .rules import SPARE, SPARES, Network, complemented, first_places, improved_step, pick, scaled, sizes

_MOST_PAIRS = 2**18  # of a sample and a category


def learn_improved(network: Network, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # A window ends where a guess fails or a category is needed, so the next one's first samples are presented.
    samples = complemented(scaled(values, network.start.dtype))
    for sample in samples[..., :SPARES].split(1, 2):
        network.present(sample)
    weights = network.weights_after(opening := lengths.clamp_max(SPARES))
    weights = weights[..., : max(1, int((weights[0] < SPARE).sum(1).max()))]
    # The paths settle fast only while δn is small.
    most = max(1, int(min(_MOST_PAIRS / weights[0].numel(), 0.5 / max(network.rules.delta, 1e-9))))
    labels, done, weights = _follow(network, samples[..., SPARES : SPARES + most], weights, lengths - opening)
    return torch.cat([*network.winners, labels], 1).int(), opening + done, weights


def _follow(network: Network, samples: Tensor, weights: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    features, width, eps = len(samples) // 2, samples.shape[2], torch.finfo(weights.dtype).eps
    overlaps = reduce(Tensor.add_, map(torch.minimum, samples[:, :, None], weights[..., None], strict=True))
    choices = overlaps.div_(network.alpha + sizes(weights)[..., None])
    best, guess = choices.max(1, keepdim=True)

    # With the samples sorted by winner, `places` (B×K×(n + 1)) is how far each category's run has come at each turn.
    places = guess.new_zeros(*choices.shape[:2], width + 1)
    places[..., 1:].scatter_(1, guess, 1)
    places[:, 1:, 0] = places.sum(2).cumsum(1)[:, :-1]
    runs = places.cumsum_(2)[..., 0]
    turns = torch.arange(width, device=guess.device).expand(len(guess), -1)
    order = turns.scatter(1, places.gather(1, guess)[:, 0], turns)
    winners = guess[:, 0].gather(1, order)
    targets, points = pick(samples[:features], order), pick(weights[:features], winners)
    starts = runs.gather(1, winners)

    # Picard iteration: the steps that one path implies add up to a path with at most δn times its error.
    path, rate = points, network.rules.delta * width
    for _ in range(width):
        steps = improved_step(targets - path, network.rules.delta)
        totals = pad(steps, (1, 0)).cumsum_(2)
        earlier, path = path, (totals[..., :-1] - pick(totals, starts)).add_(points)
        if (path - earlier).nan_to_num_().abs_().max() * rate < eps**0.75:
            break

    def weights_at(turns: Tensor) -> Tensor:
        reached = places.gather(2, turns[:, None].expand(-1, places.shape[1], -1))
        moved = pick(totals, reached.flatten(1)).unflatten(2, reached.shape[1:]) - pick(totals, runs)[..., None]
        return complemented(moved + weights[:features, ..., None]).abs_()  # a spare stays at +∞

    # The guess stands where it leads every rival, and the vigilance test, by more than all the steps together.
    lead = best[:, 0] - choices.scatter_(1, guess, -1).amax(1).clamp_min_(network.failing / (network.alpha + features))
    drift = (steps.abs_().sum((0, 2)) + 16 * features**2 * eps) / (network.alpha + features)
    doubtful = pad(first_places(lead <= drift[:, None], width), (0, 1), value=width)
    turns = doubtful.clamp_max(width - 1)
    then = weights_at(turns)
    choice, winner = network.choices(pick(samples, turns)[:, :, None], then, network.alpha + sizes(then)).max(1)
    done = doubtful.where((choice <= 0) | (winner != guess[:, 0].gather(1, turns)), width).amin(1).minimum(lengths)
    return guess[:, 0], done, weights_at(done[:, None])[..., 0]
