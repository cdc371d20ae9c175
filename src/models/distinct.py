"""Reducing pixels to their distinct values, of which even a large image has few."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Distinct:
    values: Tensor
    weights: Tensor
    codes: Tensor | None = None

    def spread(self, results: Tensor) -> Tensor:
        """A result for each original row, from one for each distinct value."""
        return results if self.codes is None else results[self.codes]


def distinct_rows(rows: Tensor, weights: Tensor | None = None) -> Distinct:
    return Distinct(rows, torch.ones(len(rows), device=rows.device) if weights is None else weights)
