"""How far a vector lies from those of training: the Mahalanobis distance to the nearest class."""

import math

import torch
from torch import Tensor, nn

from ..storage import Saveable
from .network import seeded

_MOST_DIRECTIONS, _SPARE_DIRECTIONS = 128, 32
_ROWS_A_DIRECTION = 4
_HOME_CELLS, _HOME_SHARE, _SHRINKAGE = 1.0, 0.3, 0.1
_FOREIGN_LOOK = math.log(2 * 23) / 2  # a squared distance of twice the number of `Appearance`'s columns
_SOFTENING = 0.01  # the blur's spread, as a share of the image's side


class Familiarity(nn.Module, Saveable):
    """A Gaussian for each class, with one covariance: `variances` along the `directions`, and `rest` across them.

    Vectors are first multiplied by `gain`, so that every column counts alike.
    """

    gain: Tensor
    means: Tensor
    directions: Tensor
    variances: Tensor

    def __init__(self, gain: Tensor, means: Tensor, directions: Tensor, variances: Tensor, rest: float) -> None:
        super().__init__()
        tensors = {"gain": gain, "means": means, "directions": directions, "variances": variances}
        self.settings, self.rest = tensors | {"rest": rest}, rest
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)

    @classmethod
    def of(cls, vectors: Tensor, labels: Tensor, n_classes: int) -> Familiarity:
        """A class with no vector gets the mean of all."""
        spread = vectors.std(0, correction=0)
        gain = 1 / (spread + 0.1 * spread.mean() + 1e-6)
        vectors = vectors * gain
        means = torch.stack(
            [(vectors[own] if (own := labels == k).any() else vectors).mean(0) for k in range(n_classes)]
        )
        kept = min(_MOST_DIRECTIONS, max(1, len(vectors) // _ROWS_A_DIRECTION))
        return cls._fitted(gain, means, (vectors - means[labels]) / len(vectors) ** 0.5, kept, 0)

    def moved(self, vectors: Tensor, labels: Tensor, origins: list[int]) -> Familiarity:
        """For a few labelled vectors of another laboratory. `origins` is each class's place here, or −1 if it is new.

        The old means, all shifted as the new cells are, count for a cell each. The old covariance has a share too.
        """
        vectors, is_old = vectors * self.gain, torch.tensor(origins) >= 0
        members = (labels == torch.arange(len(origins))[:, None]).float()
        counts, old = members.sum(1, keepdim=True), self.means[origins]
        own = members @ vectors / counts.clamp(min=1)
        both = is_old & (counts[:, 0] > 0)
        shift = (own - old)[both].mean(0) if both.any() else vectors.mean(0) - self.means.mean(0)
        expected = torch.where(is_old[:, None], old + shift, torch.where(counts > 0, own, vectors.mean(0)))
        means = (counts * own + _HOME_CELLS * expected) / (counts + _HOME_CELLS)
        new = (vectors - means[labels]) * ((1 - _HOME_SHARE) / len(vectors)) ** 0.5
        deviations = torch.cat([new, (self.directions * (_HOME_SHARE * self.variances).sqrt()).T])
        floor = _SHRINKAGE * float(deviations.square().sum()) / vectors.shape[1]
        return self._fitted(self.gain, means, deviations, 2 * _MOST_DIRECTIONS, _HOME_SHARE * self.rest + floor)

    def discriminant(self) -> tuple[Tensor, Tensor]:
        """The weights and constants of logits that rank classes as the distances do, scaled to leads of about 4."""
        centre, shrunk = self.means.mean(0), self._shrunk()
        weights = (self.means - centre) - (self.means - centre) @ shrunk @ shrunk.T
        weights *= 4 / ((self.means - centre) * weights).sum(1).mean().clamp(min=1e-12)
        return weights * self.gain, -((self.means + centre) * weights).sum(1) / 2

    @classmethod
    def _fitted(cls, gain: Tensor, means: Tensor, deviations: Tensor, kept: int, extra: float) -> Familiarity:
        """The covariance is deviationsᵀ·deviations in its `kept` largest directions, plus `extra` in every one."""
        with seeded(0):
            _, lengths, directions = torch.svd_lowrank(deviations, min(kept + _SPARE_DIRECTIONS, *deviations.shape), 3)
        variances, total, width = lengths[:kept].square(), float(deviations.square().sum()), deviations.shape[1]
        rest = max(0, total - float(variances.sum())) / max(1, width - kept) + 0.01 * total / width + extra + 1e-6
        return cls(gain, means, directions[:, :kept].contiguous(), variances, rest)

    def distances(self, vectors: Tensor) -> Tensor:
        """N×K, squared."""
        vectors, shrunk = vectors * self.gain, self._shrunk()
        whole = (vectors[:, None] - self.means).square().sum(2)
        explained = ((vectors @ shrunk)[:, None] - self.means @ shrunk).square().sum(2)
        return (whole - explained).clamp(min=1e-6) / self.rest

    def _shrunk(self) -> Tensor:
        return self.directions * (self.variances / (self.variances + self.rest)).sqrt()

    def forward(self, vectors: Tensor) -> Tensor:
        """The logarithm of the distance."""
        return self.distances(vectors).amin(1).log() / 2


class Appearance(nn.Module):
    """From N×H×W×3 uint8 to 23 numbers on colour and sharpness. A network learns to overlook just what they tell."""

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).float() / 255
        density = (nn.functional.avg_pool2d(pixels, 4).flatten(2) + 0.05).log()
        places = [int(share * density.shape[2]) for share in (0.03, 0.25, 0.5, 0.75, 0.97)]
        hues = density - density.mean(1, keepdim=True)
        spread = (hues - hues.mean(2, keepdim=True)).abs().mean(2)
        parts, grey = [density.sort(2).values[:, :, places].flatten(1), (spread + 0.005).log()], pixels.mean(1, True)
        for _ in range(5):
            edges = (grey[:, :, 1:] - grey[:, :, :-1]).abs().mean((2, 3))
            parts.append((edges + (grey[..., 1:] - grey[..., :-1]).abs().mean((2, 3)) + 0.002).log())
            grey = nn.functional.avg_pool2d(grey, 2)
        return torch.cat(parts, 1)


def softened_if_foreign(images: Tensor, odd_look: Tensor) -> Tensor:
    """Blurs those of N×S×S×3 uint8 whose `Appearance` lies far from the training images'; `odd_look` says how far.

    The finest grain belongs to the camera as much as to the cell, and a network takes another camera's for granules.
    """
    places = torch.linspace(0, 1, images.shape[1], device=images.device)
    blur = (-((places[:, None] - places) / _SOFTENING).square() / 2).softmax(1)
    soft = (blur @ images.permute(0, 3, 1, 2).float() @ blur.T).round().permute(0, 2, 3, 1).to(torch.uint8)
    return torch.where((odd_look > _FOREIGN_LOOK)[:, None, None, None], soft, images)
