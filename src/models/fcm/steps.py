"""Fuzzy c-means as tensor functions over a batch of B weighted point sets.

Points are B×n×d, weights B×n, centres B×c×d and memberships B×c×n. A shorter set is padded at its end with weight 0.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..checks import widest_float

_TOUCHING = 1e-18  # a squared distance, in units of the spread, that stands for 0


@dataclass(frozen=True)
class Cloud:
    """Point sets centred and scaled to unit spread. Its methods take and give centres in those units."""

    lifted: Tensor
    """B×(d+2)×n: each point, 1 and its squared length, which makes all squared distances one matrix product."""
    shares: Tensor
    """B×1×n weights that sum to 1."""

    @classmethod
    def of(cls, points: Tensor, shares: Tensor) -> Cloud:
        """From B×d×n points that are already centred and scaled."""
        return cls(torch.cat([points, torch.ones_like(shares), points.square().sum(1, keepdim=True)], 1), shares)

    @property
    def points(self) -> Tensor:
        return self.lifted[:, :-2]

    def __getitem__(self, sets: Tensor) -> Cloud:
        return Cloud(self.lifted[sets], self.shares[sets])

    def draw(self, chances: Tensor, uniform: Tensor) -> Tensor:
        """The B×k places that k numbers in [0, 1) pick, in proportion to B×n chances. Padding changes nothing."""
        running = chances.cumsum(1, dtype=widest_float(chances.device))
        return torch.searchsorted(running, uniform * running[:, -1:], right=True).clamp_max_(chances.shape[1] - 1)

    def at(self, places: Tensor) -> Tensor:
        """The B×k×d points at B×k places."""
        return self.points.take_along_dim(places[:, None], 2).mT

    def thinned(self, most: int) -> Cloud:
        """Each set that has over `most` points is stood in for by an evenly spaced draw from it."""
        if self.shares.shape[2] <= most:
            return self
        first = torch.arange(most, device=self.shares.device)
        large = self.shares[:, 0, most:].any(1, keepdim=True)
        places = self.draw(self.shares[:, 0], (first + 0.5) / most).where(large, first)
        shares = self.shares[..., :most].masked_fill(large[..., None], 1 / most)
        return Cloud(self.lifted.take_along_dim(places[:, None], 2), shares)

    def objective(self, candidates: Tensor, m: float) -> Tensor:
        """B×P×1×1: J, per unit of weight, of each of B×P×c×d candidates with its best memberships."""
        sets, size, clusters, features = candidates.shape
        if features == 1:  # fewer calls, which are all that grey levels cost
            squared = (candidates - self.lifted[:, None, :1]).square_()
        else:
            squared = torch.bmm(_lift(candidates.view(sets, -1, features)), self.lifted).view(sets, size, clusters, -1)
        pulls, nearest = _pulls(squared.clamp_min_(_TOUCHING), m)
        totals = pulls.sum(2)
        costs = self.shares / totals if nearest is None else totals.pow_(1 - m).mul_(nearest[:, :, 0] * self.shares)
        return costs.sum(2).view(sets, size, 1, 1)

    def stepper(self, clusters: int, m: float) -> Callable[[Tensor], Tensor]:
        """One iteration: from centres, to those that minimise J for the memberships that they give."""
        size = _chunk_size(self.lifted, clusters)
        roots = self.shares.pow(1 / m).split(size, 2)
        chunks = [(part, part[:, :-1].mT, root) for part, root in zip(self.lifted.split(size, 2), roots, strict=True)]

        def step(centres: Tensor) -> Tensor:
            lifted, parts = _lift(centres), []
            for points, points_and_ones, root in chunks:
                pulls = _pulls(torch.bmm(lifted, points).clamp_min_(_TOUCHING), m)[0]
                parts.append(torch.bmm(pulls.mul_(root / pulls.sum(1, keepdim=True)).pow_(m), points_and_ones))
            sums = parts[0] if len(parts) == 1 else torch.stack(parts).sum(0)
            mass = sums[..., -1:]
            return (sums[..., :-1] / mass).where(mass > 0, centres)  # a cluster that holds nothing stays where it is

        return step


def standardise(points: Tensor, weights: Tensor, dtype: torch.dtype) -> tuple[Cloud, Tensor, Tensor]:
    """The cloud, and the B×1×d origin and B×1×1 spread that take its centres back to the points' units."""
    wide = widest_float(points.device)
    shares = (weights.to(wide) / weights.sum(1, keepdim=True, dtype=wide))[:, None]
    # Subtracting one of the points first is exact enough to keep small differences between large values.
    anchor = points.take_along_dim(shares.argmax(2, keepdim=True), 1)
    anchor = anchor if anchor.dtype == torch.float64 else anchor.to(dtype)
    moved = (points - anchor).mT
    reach = torch.maximum(moved.amax((1, 2), keepdim=True), -moved.amin((1, 2), keepdim=True))
    reach = reach.where(reach > 0, 1)
    moved, shares = moved.div_(reach).to(dtype, memory_format=torch.contiguous_format).contiguous(), shares.to(dtype)
    mean = (moved * shares).sum(2, keepdim=True)
    spread = (moved.sub_(mean).square().sum(1, keepdim=True) * shares).sum(2, keepdim=True).sqrt()
    spread = spread.where(spread > 0, 1)
    return Cloud.of(moved.div_(spread), shares), anchor + mean.mT.to(wide) * reach, spread.to(wide) * reach


def drawn_centres(cloud: Cloud, uniform: Tensor, *, far_apart: bool) -> Tensor:
    """One different point for each number in `uniform`, drawn by weight; `far_apart` makes that k-means++."""
    nearest, centres = None, []
    for number in uniform:
        chances = cloud.shares[:, 0]
        if nearest is not None:
            chances = chances * (nearest if far_apart else nearest > 0)
        centres.append(cloud.at(cloud.draw(chances, number)))
        parts = cloud.points.split(_chunk_size(cloud.points, cloud.points.shape[1]), 2)
        squared = torch.cat([(part - centres[-1].mT).square_().sum(1) for part in parts], 1)
        nearest = squared if nearest is None else torch.minimum(nearest, squared)
    return torch.cat(centres, 1)


def iterate(cloud: Cloud, centres: Tensor, m: float, tol: float, max_iter: int) -> tuple[Tensor, Tensor, Tensor]:
    """Centres, iterations and whether they settled. Each set stops by itself, once no coordinate moves over `tol`."""
    final, active = centres.clone(), torch.arange(len(centres), device=centres.device)
    iterations, settled = torch.full_like(active, max_iter), torch.zeros_like(active, dtype=torch.bool)
    step = cloud.stepper(centres.shape[1], m)
    # Iterations between two checks. A check waits for the device, and is dear beside an iteration on few points.
    stride = 16 if not centres.is_cpu else 4 if cloud.lifted.shape[2] <= 256 else 1
    for before in range(0, max_iter, stride):
        trail = [centres]
        for _ in range(min(stride, max_iter - before)):
            trail.append(centres := step(centres))
        path = torch.stack(trail)
        still = path.diff(dim=0).abs_().amax((2, 3)) <= tol
        if still.any():
            done, taken = still.any(0), (still.cumsum(0) == 0).sum(0) + 1
            final[active[done]], iterations[active[done]] = path[taken[done], done], before + taken[done]
            settled[active] = done
            if done.all():
                return final, iterations, settled
            cloud, centres, active = cloud[~done], centres[~done], active[~done]
            step = cloud.stepper(centres.shape[1], m)
    final[active] = centres
    return final, iterations, settled


def squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """...×c×n, from differences, so that a point on a centre is at exactly 0."""
    points = points.to(centres.dtype)
    if points.shape[-1] > 4:
        return torch.cdist(centres, points, compute_mode="donot_use_mm_for_euclid_dist").square_()
    first, *others = ((points[..., None, :, k] - centres[..., k, None]).square_() for k in range(points.shape[-1]))
    for other in others:
        first += other
    return first


def memberships(points: Tensor, centres: Tensor, m: float) -> Tensor:
    """...×c×n. A point on a centre belongs wholly to it."""
    return memberships_at(squared_distances(points, centres), m)


def memberships_at(squared: Tensor, m: float) -> Tensor:
    pulls = (squared.amin(-2, keepdim=True) / squared).nan_to_num_(1).pow_(1 / (m - 1))
    return pulls.div_(pulls.sum(-2, keepdim=True))


def nearest_centres(points: Tensor, centres: Tensor) -> Tensor:
    """The cluster of largest membership for each of n×d points, given c×d centres."""
    parts = points.split(_chunk_size(points, len(centres)))
    return torch.cat([squared_distances(part, centres).min(0).indices for part in parts])


def validity(points: Tensor, weights: Tensor, centres: Tensor, m: float) -> dict[str, Tensor]:
    """J, the partition coefficient and entropy, and the Xie-Beni index (NaN for one cluster), for each set."""
    size, sums = _chunk_size(points, centres.shape[-2]), centres.new_zeros(())
    for part, weight in zip(points.split(size, -2), weights.to(centres).split(size, -1), strict=True):
        squared = squared_distances(part, centres)
        u = memberships_at(squared, m)
        terms = u**m * squared, u * u, u * u.clamp_min(torch.finfo(u.dtype).tiny).log_(), u * u * squared
        sums = sums + torch.stack([(term.sum(-2) * weight).sum(-1) for term in terms])
    gaps = squared_distances(centres, centres)
    gaps.diagonal(dim1=-2, dim2=-1).fill_(torch.inf if centres.shape[-2] > 1 else torch.nan)
    total = weights.sum(-1)
    return {
        "J": sums[0],
        "Vpc": sums[1] / total,
        "Vpe": sums[2].abs() / total,
        "xie_beni": sums[3] / total / gaps.amin((-2, -1)),
    }


def _chunk_size(points: Tensor, clusters: int) -> int:
    """On a CPU, a chunk's distances stay in the cache from one operation to the next."""
    return max(2048, (2**16 if points.is_cpu else 2**24) // clusters)


def _lift(centres: Tensor) -> Tensor:
    length = centres.square().sum(2, keepdim=True)
    return torch.cat([-2 * centres, length, torch.ones_like(length)], 2)


def _pulls(squared: Tensor, m: float) -> tuple[Tensor, Tensor | None]:
    """Memberships before they are normalised, in place; and the distances that they are relative to, if any."""
    if m == 2:
        return squared.reciprocal_(), None
    nearest = squared.amin(-2, keepdim=True)  # or the power would overflow for m near 1
    # The floor keeps clear of subnormal numbers, on which processors crawl.
    return squared.div_(nearest).log_().mul_(1 / (1 - m)).clamp_min_(-60 / m).exp_(), nearest
