"""Searching for cluster centres with a particle swarm, a genetic algorithm, or both in each generation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...defaults import defaults
from ...storage import Saveable
from ..checks import require, require_count
from .steps import Cloud

SWARM = defaults("model/fcm_pso_ga")["swarm"]
SCORED_POINTS = 1024  # the search only has to find the basin; FCM then descends on all the points


@dataclass(frozen=True)
class Swarm(Saveable):
    """The defaults are those of Lyu, Jiang and Ning, but for `patience`, which they do not give."""

    population: int = SWARM["population"]
    generations: int = SWARM["generations"]
    patience: int = SWARM["patience"]
    """The search ends after this many generations in which the best J falls by less than `tolerance` of itself."""
    tolerance: float = SWARM["tolerance"]
    crossover: float = SWARM["crossover"]
    mutation: float = SWARM["mutation"]
    cognitive: float = SWARM["cognitive"]
    social: float = SWARM["social"]
    first_inertia: float = SWARM["first_inertia"]
    last_inertia: float = SWARM["last_inertia"]

    def __post_init__(self) -> None:
        require_count("population", self.population, 2)
        require_count("generations", self.generations)
        require_count("patience", self.patience)
        for name in ("tolerance", "crossover", "mutation", "first_inertia", "last_inertia"):
            require(0 <= getattr(self, name) <= 1, name, getattr(self, name), "a number from 0 to 1")
        for name in ("cognitive", "social"):
            require(0 <= getattr(self, name) < torch.inf, name, getattr(self, name), "a number of 0 or more")

    @property
    def settings(self) -> dict[str, float]:  # type: ignore[override]
        return dict(vars(self))

    def search(
        self, cloud: Cloud, clusters: int, m: float, random: torch.Generator, fly: bool, breed: bool
    ) -> tuple[Tensor, Tensor]:
        """The best B×c×d centres found, and the generations that each set took.

        Every set uses the same random numbers, so its result does not depend on the batch around it.
        """
        size, features, device = self.population, cloud.points.shape[1], cloud.points.device

        def uniform(*shape: int) -> Tensor:
            return torch.rand(shape, generator=random).to(device)

        # Not by weight: on a film that is half black, most centres would coincide, and FCM never parts those.
        places = cloud.draw(cloud.shares[:, 0] > 0, uniform(size * clusters))
        x = cloud.at(places).unflatten(1, (size, clusters)).float()
        cloud = cloud.thinned(SCORED_POINTS)
        cloud = Cloud(cloud.lifted.float(), cloud.shares.float())
        low = cloud.points.where(cloud.shares > 0, torch.inf).amin(2)[:, None, None]
        high = cloud.points.where(cloud.shares > 0, -torch.inf).amax(2)[:, None, None]
        # Blending two particles makes sense only if their centres are in the same order.
        x = x.take_along_dim(x.sum(3, keepdim=True).argsort(dim=2, stable=True), 2)
        velocity, own_best, own_cost = torch.zeros_like(x), x, cloud.objective(x, m)

        # What does not depend on the search is drawn for all generations at once.
        each = (self.generations, size, clusters, features)
        progress = torch.linspace(0, 1, self.generations)
        inertia = (self.first_inertia + (self.last_inertia - self.first_inertia) * progress).tolist()
        to_own, to_best = self.cognitive * uniform(*each), self.social * uniform(*each)
        rivals = torch.randint(size, (self.generations, 2 * size), generator=random).to(device)
        blend = uniform(*each) * (uniform(*each[:2], 1, 1) < self.crossover)
        mutated = torch.randint(clusters, (*each[:2], 1, 1), generator=random) == torch.arange(clusters)[:, None]
        jumps = torch.randn(each, generator=random) * mutated * (1.02 - progress)[:, None, None, None] / 2
        jumps = jumps.to(x) * (uniform(*each[:2], 1, 1) < self.mutation)

        def best() -> tuple[Tensor, Tensor]:
            lowest, leader = own_cost.min(1, keepdim=True)
            return lowest, own_best.gather(1, leader.expand(-1, -1, clusters, features))

        def lasted() -> Tensor:
            """The generation at which each set stalled; beyond the history if it has not."""
            costs = torch.cat([cost for cost, _ in history], 1).flatten(1)
            stalled = 1 - costs[:, self.patience :] / costs[:, : -self.patience] <= self.tolerance
            return self.patience + (stalled.cumsum(1) == 0).sum(1)

        history = [best()]
        for age in range(self.generations):
            if fly:
                velocity.mul_(inertia[age]).addcmul_(to_own[age], own_best - x)
                velocity.addcmul_(to_best[age], history[-1][1] - x)
            x = x + velocity if fly else own_best
            if breed:  # a blend with the winner of a tournament, and then a jump of one centre
                drawn, costs = own_best.index_select(1, rivals[age]), own_cost.index_select(1, rivals[age])
                mates = drawn[:, :size].where(costs[:, :size] <= costs[:, size:], drawn[:, size:])
                x = x.lerp(mates, blend[age]).add_(jumps[age])
            cost = cloud.objective(x.clamp_(low, high), m)
            own_best, own_cost = x.where(cost < own_cost, own_best), torch.minimum(cost, own_cost)
            history.append(best())
            if age % 10 == 9 and lasted().max() < len(history):  # seldom, since it waits for the device
                break
        ended = lasted().clamp_max(self.generations)
        return torch.cat([found for _, found in history], 1)[torch.arange(len(x), device=device), ended], ended
