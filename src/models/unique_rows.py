"""Reducing pixels to their unique values, of which even a large image has few."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .checks import widest_float

_FEW_ROWS = 4096  # too few to be worth reducing
_MOST_COLUMNS = 4
_PART = 2**17


@dataclass(frozen=True)
class UniqueRows:
    values: Tensor
    weights: Tensor
    codes: Tensor | None = None
    """For each original row, a number that only its equals share; None if nothing was reduced."""
    value_codes: Tensor | None = None
    """The code of each unique value, where that is not simply its place."""

    def per_row(self, results: Tensor) -> Tensor:
        """A result for each original row, from one for each unique value."""
        if self.codes is None:
            return results
        if self.value_codes is not None:
            table = results.new_zeros(int(self.value_codes[-1]) + 1, *results.shape[1:])
            results = table.index_copy_(0, self.value_codes, results)
        return _look_up(results, self.codes)


def _look_up(table: Tensor, codes: Tensor) -> Tensor:
    """`table[codes]`, without widening a whole image's codes to 64 bits."""
    found = table.new_empty(len(codes), *table.shape[1:])
    for part, out in zip(codes.split(_PART), found.split(_PART), strict=True):
        torch.index_select(table, 0, part.int(), out=out)
    return found


def _grey_levels(values: Tensor) -> tuple[Tensor, Tensor] | None:
    """Rising levels, and each value's place among them, if the values are 16-bit pixels or coarser, however scaled."""
    if values.dtype in (torch.uint8, torch.uint16):
        levels = torch.arange(256**values.itemsize, device=values.device).to(values.dtype)
        return levels, values if values.itemsize == 1 else values.int()
    values = values if values.dtype in (torch.float32, torch.float64) else values.to(widest_float(values.device))
    low, high = map(float, values.aminmax())
    if not 1e-30 < high - low < 1e30:
        return None
    slots = 2**17  # two for each level, so that rounding cannot put two levels in one
    table = values.new_full((slots + 1,), torch.nan)
    codes = torch.empty(len(values), dtype=torch.int32, device=values.device)
    size = _PART // 4 if values.is_cpu else len(values)  # a part stays in a CPU's cache, but makes the host wait
    for part, out in zip(values.split(size), codes.split(size), strict=True):
        out.copy_((part - low).mul_(slots / (high - low)))
        if not (known := table.index_select(0, out)).equal(part):
            table.scatter_(0, out.long(), part.where(known.isnan(), known))
            if not table.index_select(0, out).equal(part):
                return None
    used = ~table.isnan()
    return table[used], _look_up((used.cumsum(0) - 1).to(torch.uint8 if used.sum() <= 256 else torch.int32), codes)


def unique_rows(rows: Tensor, weights: Tensor | None = None) -> UniqueRows:
    """Pixels are merged with their equals, and their weights added. Other data is left as it is."""
    columns = []
    if len(rows) > _FEW_ROWS and rows.shape[1] <= _MOST_COLUMNS:
        for column in rows.unbind(1):
            if (found := _grey_levels(column)) is None:
                break
            columns.append(found)
    span = math.prod(len(levels) for levels, _ in columns)
    if len(columns) < rows.shape[1] or span >= 2**63:
        return UniqueRows(computable(rows), torch.ones(len(rows), device=rows.device) if weights is None else weights)
    if len(columns) == 1:
        levels, codes = columns[0]
        counts = codes.bincount()
        used = counts.nonzero()[:, 0]
        totals = counts if weights is None else codes.bincount(weights)
        return UniqueRows(computable(levels)[used, None], totals[used], codes, used)
    keys = torch.zeros(len(rows), dtype=torch.int32 if span < 2**31 else torch.int64, device=rows.device)
    for levels, codes in columns:
        keys.mul_(len(levels)).add_(codes)
    keys, places = keys.unique(return_inverse=True)
    values: list[Tensor] = []
    for levels, _ in reversed(columns):
        rest = keys.div(len(levels), rounding_mode="trunc")
        values.insert(0, computable(levels).index_select(0, keys - rest * len(levels)))
        keys = rest
    return UniqueRows(torch.stack(values).T, places.bincount(weights), places)


def computable(values: Tensor) -> Tensor:
    """Torch has few operations on small or unsigned types."""
    if values.dtype in (torch.float32, torch.float64):
        return values
    return values.float() if values.itemsize <= 2 else values.to(widest_float(values.device))
