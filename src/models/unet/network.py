"""A small U-Net (Ronneberger, Fischer and Brox 2015) on the first stages of a timm backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from ...errors import CytolabError
from ...storage import Saveable
from ..resnet import backbones

_WIDTHS = (16, 32, 48, 64)
"""Of the decoder, at a half, a quarter, an eighth and a sixteenth of the image's size."""


class UNet(nn.Module, Saveable):
    """From N×size×size×3 uint8 to N×2×size×size logits: of lying in the cell, and of lying in its nucleus."""

    def __init__(
        self,
        backbone: str = "resnet18.tv_in1k",
        size: int = 96,
        weights: backbones.Weights = False,
        arguments: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(backbone, str):
            raise _unsuited(backbones.name_of(backbone))
        architecture, own_arguments = backbones.resolve(backbone)
        arguments = own_arguments | (arguments or {})
        self.settings = {"backbone": architecture, "size": size} | ({"arguments": arguments} if arguments else {})
        self.size = size
        stages = {"features_only": True, "out_indices": tuple(range(len(_WIDTHS)))}
        try:
            self.encoder = backbones.create(backbone, size, arguments | stages, weights)
        except CytolabError:
            backbones.create(backbone, size, arguments, weights)  # raises if the stages are not the cause
            raise _unsuited(backbone) from None
        info = self.encoder.feature_info
        if info.reduction() != [2, 4, 8, 16]:
            raise _unsuited(backbone)
        backbones.fill(self.encoder, backbone, size, arguments, weights)
        channels: Sequence[int] = info.channels()
        self.skips = nn.ModuleList(_layer(given, width, 1) for given, width in zip(channels, _WIDTHS, strict=True))
        # The deepest layer is told where each place lies, because the wanted cell is the central one.
        self.blocks = nn.ModuleList(
            _layer(width + below, width, 3) for width, below in zip(_WIDTHS, (*_WIDTHS[1:], 1), strict=True)
        )
        self.head = nn.Conv2d(_WIDTHS[0], 2, 3, padding=1)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).float()
        # Each image is put on its own scale, which takes out much of the lamp and the stain's strength.
        pixels = pixels - pixels.mean((2, 3), keepdim=True)
        stages = self.encoder(pixels / (pixels.square().mean((1, 2, 3), keepdim=True).sqrt() + 4))
        place = torch.linspace(-1, 1, stages[-1].shape[-1], device=images.device)
        below = (4 * (place[:, None] ** 2 + place**2) - 3).expand(len(images), 1, -1, -1)
        for stage, skip, block in reversed(list(zip(stages, self.skips, self.blocks, strict=True))):
            below = block(torch.cat([skip(stage), _resized(below, stage.shape[-2:])], dim=1))
        return _resized(self.head(below), images.shape[1:3])


def _resized(maps: Tensor, shape: Sequence[int]) -> Tensor:
    return interpolate(maps, tuple(shape), mode="bilinear")


def _layer(given: int, made: int, kernel: int) -> nn.Module:
    convolution = nn.Conv2d(given, made, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(made), nn.ReLU(inplace=True))


def _unsuited(backbone: str) -> CytolabError:
    return CytolabError(f"{backbone} has no stages at 1/2 to 1/16 size; set model.backbone to a ResNet or EfficientNet")
