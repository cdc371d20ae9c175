"""3×3 convolutions by Winograd's method (Lavin and Gray, 2016), which PyTorch's CPU kernels lack.

An m×m tile of the output takes (m+2)² multiplications in place of 9m². The results are equal to within rounding.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

_TILE_SIDES = (2, 3, 4, 6)  # larger tiles lose too much precision
_POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)
_TILES_AT_ONCE = 128  # what stays in a core's cache
_WORTHWHILE = 0.6  # of the direct method's multiplications, whose kernels waste less
_MAKING_FILTERS, _READING_FILTERS = 40, 12  # what each costs, counted in tiles


class WinogradConv2d(nn.Conv2d):
    """A convolution that takes the short cut where it gains: on a CPU, in float32, for small maps of many channels."""

    kept_filters: dict[int, Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        usual = input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        side = self.tile_side(input) if usual and not traced else None
        return self.by_tiles(input, side) if side else super().forward(input)

    def tile_side(self, maps: Tensor) -> int | None:
        """The one with the fewest multiplications, if they are few enough."""
        count, _, height, width = maps.shape
        pairs, channels = self.in_channels * self.out_channels, self.in_channels + self.out_channels
        filters = _MAKING_FILTERS if self.kept_filters is None else _READING_FILTERS

        def cost(side: int) -> int:
            tall, wide = (math.ceil(length / side) * (side + 2) for length in (height, width))
            transforms = channels * tall * width * (height + wide)
            return count * (tall * wide * pairs + transforms) + filters * (side + 2) ** 2 * pairs

        side = min(_TILE_SIDES, key=cost)
        return side if cost(side) < _WORTHWHILE * count * height * width * 9 * pairs else None

    def by_tiles(self, maps: Tensor, side: int) -> Tensor:
        height, width = maps.shape[2:]
        (cut_rows, join_rows), (cut_columns, join_columns) = _along(height, side), _along(width, side)
        span, tall, wide, filters = side + 2, len(cut_rows), len(cut_columns), self._filters(side)
        results = []
        for some in maps.split(max(1, _TILES_AT_ONCE * span**2 // (tall * wide))):
            tiles = cut_columns @ (cut_rows @ some.permute(2, 3, 0, 1).reshape(height, -1)).view(tall, width, -1)
            tiles = tiles.view(span, tall // span, span, -1).transpose(1, 2).reshape(span**2, -1, self.in_channels)
            tiles = (tiles @ filters).view(span, span, tall // span, -1).transpose(1, 2).reshape(tall, wide, -1)
            joined = join_rows @ (join_columns @ tiles).view(tall, -1)
            results.append(joined.view(height, width, len(some), -1).permute(2, 0, 1, 3))
        result = torch.cat(results).contiguous()
        return (result if self.bias is None else result + self.bias).permute(0, 3, 1, 2)

    def _filters(self, side: int) -> Tensor:
        kept = {} if self.kept_filters is None else self.kept_filters
        if side not in kept:
            transform, taps = _powers(side, 3).float(), self.weight.permute(2, 3, 0, 1).reshape(9, -1)
            kept[side] = (torch.kron(transform, transform) @ taps).view(-1, self.out_channels, self.in_channels).mT
        return kept[side]


def use_winograd(network: nn.Module) -> None:
    """The weights and their names stay as they are."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and (layer.groups, layer.padding_mode) == (1, "zeros"):
            shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1)):
                layer.__class__ = WinogradConv2d


@contextmanager
def fixed_weights(network: nn.Module) -> Iterator[None]:
    """Within it the weights must not change, and so their filters are made once."""
    layers = [layer for layer in network.modules() if isinstance(layer, WinogradConv2d)]
    for layer in layers:
        layer.kept_filters = {}
    try:
        yield
    finally:
        for layer in layers:
            layer.kept_filters = None


def _powers(side: int, terms: int) -> Tensor:
    """The matrix that evaluates a polynomial at side + 1 points and at infinity."""
    points = torch.tensor(_POINTS[: side + 1], dtype=torch.float64)
    return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])


@cache
@torch.inference_mode(False)  # or training could not use what a validation step left here
def _along(length: int, side: int) -> tuple[Tensor, Tensor]:
    """For one axis: the matrix that pads it, cuts it into tiles and transforms them, and the one that goes back."""
    span, tiles = side + 2, math.ceil(length / side)
    cut, join = torch.zeros(span, tiles, tiles * side + 2), torch.zeros(tiles * side, span, tiles)
    for tile, start in enumerate(range(0, length, side)):
        cut[:, tile, start : start + span] = _powers(side, span).inverse().T
        join[start : start + side, :, tile] = _powers(side, side).T
    return cut[..., 1 : length + 1].flatten(0, 1).contiguous(), join[:length].flatten(1)
