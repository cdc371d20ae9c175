"""Heat maps of where cells are, and of where abnormal ones are, and the peaks of those maps."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from ...storage import Saveable
from ..resnet import backbones

BACKBONE = "resnet18.tv_in1k"
CROP_SEEN_AS = 50
"""A cell's crop spans about this many of the finder's pixels, whatever the magnification."""
STRIDE = 4
PAP_FINDER = Path(str(files(__package__) / "pap.pt"))
_RIDGE_HEAT = 0.35
_WIDTH, _DILATIONS = 64, (1, 2, 4)


class Finder(nn.Module, Saveable):
    """From N×H×W×3 uint8 to N×2×H/4×W/4 logits, on ResNet-18's stem and first two stages.

    It sees fields `shrink` times smaller than their crops do. Finds lie over `spacing` of its pixels apart, and reach
    `least` on one of the maps. `fields` describes those that it learnt: their `digests`, `pixel_size` and
    `nucleus_radius`.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, shrink: int, spacing: float, least: float, fields: dict[str, Any], weights: backbones.Weights = False
    ) -> None:
        super().__init__()
        self.shrink, self.spacing, self.least, self.fields = shrink, spacing, least, fields
        stages = {"features_only": True, "out_indices": (2,)}
        self.encoder = backbones.create(BACKBONE, 64, stages, weights)
        backbones.fill(self.encoder, BACKBONE, 64, {}, weights)
        self.narrow = _layer(128, 1, 1)
        self.context = nn.ModuleList(_layer(_WIDTH, 3, dilation) for dilation in _DILATIONS)
        self.head = nn.Conv2d(_WIDTH, 2 * 4, 3, padding=1)
        nn.init.constant_(self.head.bias, -4.0)  # type: ignore[arg-type]  # nearly every place holds no cell
        for key, values in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(key, 255 * torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.to(memory_format=torch.channels_last)

    @property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        return {name: getattr(self, name) for name in ("shrink", "spacing", "least", "fields")}

    def forward(self, images: Tensor) -> Tensor:
        maps = self.narrow(self.encoder((images.permute(0, 3, 1, 2).float() - self.mean) / self.std)[0])
        for layer in self.context:
            maps = maps + layer(maps)
        with torch.autocast(maps.device.type, enabled=False):  # rounded logits would tie, and ties are twin peaks
            return nn.functional.pixel_shuffle(self.head(maps.float()), 2)

    @property
    def _ridge_gap(self) -> float:
        return 1.85 * self.spacing / STRIDE

    @torch.no_grad()
    def find(self, rgb: np.ndarray, least: float | None = None) -> pd.DataFrame:
        """`x` and `y` in the pixels of `rgb`, which is already shrunk, and the logits `is_cell` and `is_abnormal`."""
        logits = self(torch.tensor(rgb[None], device=self.mean.device))[0].cpu()
        heat, radius = logits.amax(0, keepdim=True), max(1, round(self.spacing / STRIDE))
        peaks = heat == nn.functional.max_pool2d(heat, 2 * radius + 1, 1, radius)
        rows, columns = (peaks & (heat.sigmoid() > (least or self.least)))[0].nonzero().T
        # The centre of mass of a peak and its neighbours lies between the map's points.
        chance = heat[0].sigmoid()
        near = nn.functional.pad(chance.square(), (2,) * 4).unfold(0, 5, 1).unfold(1, 5, 1)[rows, columns]
        steps, total = torch.arange(-2.0, 3), near.sum((1, 2))
        places = torch.stack([rows + near.sum(2) @ steps / total, columns + near.sum(1) @ steps / total], 1)
        # Nuclei that overlap make one ridge, with one peak.
        ridge = (chance > max(_RIDGE_HEAT, least or self.least)).nonzero()
        ridge = ridge[chance[tuple(ridge.T)].argsort(descending=True, stable=True)].float()
        far = ridge[torch.cdist(ridge, places).amin(1) > self._ridge_gap] if len(ridge) else ridge
        while len(far):
            places, far = torch.cat([places, far[:1]]), far[(far - far[0]).norm(dim=1) > self._ridge_gap]
        rows, columns = torch.cat([torch.stack([rows, columns]), places[len(rows) :].long().T], 1)
        values = torch.cat([(places.flip(1) + 0.5) * STRIDE, logits[:, rows, columns].T], 1)
        return pd.DataFrame(values.double().numpy(), columns=["x", "y", "is_cell", "is_abnormal"])


def _layer(given: int, kernel: int, dilation: int) -> nn.Module:
    convolution = nn.Conv2d(given, _WIDTH, kernel, padding="same", dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_WIDTH), nn.ReLU(inplace=True))
