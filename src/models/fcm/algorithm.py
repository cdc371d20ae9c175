"""Fuzzy c-means (Bezdek 1981), started at random or by the swarms of Lyu, Jiang and Ning."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...defaults import defaults
from ..checks import require, require_count, widest_float
from .steps import drawn_centres, iterate, standardise
from .swarm import Swarm

FCM = defaults("model/fcm")
STARTS = ("k-means++", "random", "pso", "ga", "pso_ga")
_DOUBLE_UP_TO = 4096  # points; up to here the calls cost more than the arithmetic, so precision is free


@dataclass(frozen=True)
class Clustering:
    centres: Tensor
    """B×c×d, from dark to bright: by the sum of their features."""
    iterations: Tensor
    converged: Tensor
    generations: Tensor


def check_settings(clusters: int, m: float, init: Any, tol: float, max_iter: int) -> None:
    require_count("the number of clusters", clusters)
    require_count("max_iter", max_iter, 0)
    require(1 < m < torch.inf, "m", m, "a number above 1")
    require(tol >= 0, "tol", tol, "a number of 0 or more")
    require(not isinstance(init, str) or init in STARTS, "init", init, f"one of {', '.join(STARTS)}")


def fuzzy_c_means(
    points: Tensor,
    weights: Tensor | None = None,
    clusters: int = FCM["clusters"],
    m: float = FCM["m"],
    init: str | Tensor = "k-means++",
    seed: int = 0,
    tol: float = FCM["tol"],
    max_iter: int = FCM["max_iter"],
    swarm: Swarm | None = None,
) -> Clustering:
    """Clusters each of B×n×d finite point sets as if it were alone. Pad a shorter set at its end with weight 0.

    `init` may be c×d or B×c×d centres. It stops when no centre moves by over `tol` of the set's standard deviation.
    A set with fewer distinct points than clusters gets repeated centres.
    """
    check_settings(clusters, m, init, tol, max_iter)
    weights = points.new_ones(points.shape[:2], dtype=torch.float32) if weights is None else weights
    # Single precision cannot reach a finer tolerance, and u^m underflows in it for large m.
    double = points.shape[1] <= _DOUBLE_UP_TO or 0 < tol < 1e-6 or m > 8
    wide = widest_float(points.device)
    random = torch.Generator().manual_seed(int(seed))
    generations = torch.zeros(len(points), dtype=torch.long, device=points.device)
    with torch.inference_mode():
        cloud, origin, spread = standardise(points, weights, wide if double else torch.float32)
        if not isinstance(init, str):
            start = (init.to(origin) - origin) / spread
        elif init in ("k-means++", "random"):
            uniform = torch.rand(clusters, generator=random, dtype=torch.float64).to(points.device, wide)
            start = drawn_centres(cloud, uniform, far_apart=init == "k-means++")
        else:
            start, generations = (swarm or Swarm()).search(cloud, clusters, m, random, "pso" in init, "ga" in init)
        centres, iterations, converged = iterate(cloud, start.to(cloud.lifted), m, tol, max_iter)
    centres = centres * spread + origin
    order = centres.sum(2, keepdim=True).argsort(dim=1, stable=True)
    return Clustering(centres.take_along_dim(order, 1), iterations.clone(), converged.clone(), generations.clone())


def count_distinct(points: Tensor, most: int) -> int:
    """How many different rows there are, counting no further than `most`."""
    probe = points[:: max(1, len(points) // (4 * most))]  # nearly always enough
    if len(set(map(tuple, probe.tolist()))) >= most:
        return most
    return min(most, len(points.cpu().unique(dim=0)))
