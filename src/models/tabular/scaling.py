"""The scaling that every model of measurements carries, and the checks on what such a model is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ...errors import CytolabError, some_of
from ..checks import as_tensor
from ..network import Network

CHUNK_VALUES = 2**20
"""The most numbers that one pass over rows holds in an intermediate result."""
_FARTHEST = 1e3  # standard deviations; squares and products of anything nearer cannot overflow


def row_chunks(rows: int, width: int) -> list[slice]:
    step = max(64, CHUNK_VALUES // width)
    return [slice(start, start + step) for start in range(0, rows, step)]


def thinned(rows: Tensor, most: int) -> Tensor:
    """At most `most` rows, the same ones every time."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def checked_rows(values: Any, names: Sequence[str] | None = None) -> Tensor:
    """N×F finite float32. A DataFrame's columns are matched to `names`, whatever their order."""
    if isinstance(values, pd.DataFrame):
        table = values.rename(columns=str)
        names = names or list(table.columns)
        if missing := [name for name in names if name not in table]:
            raise CytolabError(f"the table lacks the columns {some_of(missing)}; add or rename them")
        values = table[list(names)].apply(pd.to_numeric, errors="coerce").to_numpy(np.float32, na_value=np.nan)
    rows = as_tensor(values).float()
    require_usable(rows, names)
    return rows


def require_usable(rows: Tensor, names: Sequence[str] | None) -> None:
    if rows.ndim != 2 or not rows.shape[1] or (names and rows.shape[1] != len(names)):
        columns = f"the {len(names)} columns {some_of(names)}" if names else "a column for each measurement"
        raise CytolabError(f"the data has shape {tuple(rows.shape)}; give a row for each cell and {columns}")
    if len(rows) and not torch.stack(rows.detach().aminmax()).isfinite().all():
        row, column = (~rows.isfinite()).nonzero()[0].tolist()
        raise CytolabError(
            f"row {row} (counting from 0), column {names[column] if names else column} is missing or not a finite "
            "number; fill it in or drop the row"
        )


class Scaler(nn.Module):
    """Standardises each column. A column that was constant in training becomes 0, whatever it holds later."""

    offset: Tensor
    gain: Tensor
    knee: Tensor
    """Where it is above 0, the column first becomes asinh(x / knee): a logarithm that is defined everywhere."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("offset", torch.zeros(columns))
        self.register_buffer("gain", torch.ones(columns))
        self.register_buffer("knee", torch.zeros(columns))

    def fit_transform(self, rows: Tensor, compress: bool = False, unit_range: bool = False) -> Tensor:
        """`compress` takes the logarithm of positive columns that it makes less skewed; `unit_range` maps to 0..1."""
        if compress:
            sample = thinned(rows, 2000).double()
            knee = 0.1 * sample.mean(0)
            helps = (sample.amin(0) >= 0) & (knee > 1e-30) & (_skew(_asinh(sample / knee)) < _skew(sample) - 0.01)
            self.knee.copy_(knee * helps)
        chunks = row_chunks(*rows.shape)
        scaled = torch.empty(rows.shape)
        for chunk in chunks:
            scaled[chunk] = self._compressed(rows[chunk])
        low, high = scaled.amin(0).double(), scaled.amax(0).double()
        if unit_range:
            offset, spread = low, high - low
        else:
            offset = torch.stack([scaled[chunk].double().sum(0) for chunk in chunks]).sum(0) / len(rows)
            squares = torch.stack([(scaled[chunk] - offset).square().sum(0) for chunk in chunks])
            spread = (squares.sum(0) / len(rows)).sqrt()
        self.offset.copy_(offset)
        self.gain.copy_(torch.where((high > low) & (spread > 1e-37), 1 / spread, 0))
        return scaled.sub_(self.offset).mul_(self.gain).clamp_(-_FARTHEST, _FARTHEST)

    def forward(self, rows: Tensor) -> Tensor:
        return ((self._compressed(rows) - self.offset) * self.gain).clamp(-_FARTHEST, _FARTHEST)

    def inverse(self, scaled: Tensor) -> Tensor:
        """Back in the columns' own units."""
        values = torch.where(self.gain > 0, scaled / self.gain, 0) + self.offset
        return torch.where(self.knee > 0, values.sinh() * self.knee, values)

    def _compressed(self, rows: Tensor) -> Tensor:
        compressed = self.knee > 0
        return torch.where(compressed, _asinh(rows / torch.where(compressed, self.knee, 1)), rows)


def _asinh(values: Tensor) -> Tensor:
    """Several times as fast as torch's, which is not vectorised."""
    size = values.abs().clamp(max=1e18)
    return (size + (size * size + 1).sqrt()).log() * values.sign()


def _skew(sample: Tensor) -> Tensor:
    centred = sample - sample.mean(0)
    return (centred.pow(3).mean(0) / centred.square().mean(0).pow(1.5)).abs()


class ScaledNetwork(Network):
    """Takes raw rows of measurements. `classes` are the labels that its outputs stand for."""

    def __init__(self, input_names: list[str], classes: list[Any], **settings: Any) -> None:
        super().__init__()
        self.input_names, self.classes = input_names, list(classes)
        self.settings = {"input_names": input_names, "classes": self.classes, **settings}
        self.scaler = Scaler(len(input_names))

    def hold(self, **tensors: Tensor) -> None:
        """Buffers that come from the settings, and so need no second copy in the state."""
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)

    def of_scaled(self, scaled: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, rows: Tensor) -> Tensor:
        if torch.compiler.is_exporting() or torch.jit.is_tracing():
            # A graph cannot raise an error, so a row that is not finite gives NaN.
            usable = (rows.abs() < torch.inf).all(1, keepdim=True)
            return torch.where(usable, self.of_scaled(self.scaler(torch.where(usable, rows, 0))), torch.nan)
        require_usable(rows, self.input_names)
        return torch.cat([self.of_scaled(self.scaler(chunk)) for chunk in rows.to(self.scaler.gain.dtype).split(1024)])

    def look(self, inputs: Tensor, view: int = 0) -> tuple[Tensor, Tensor]:
        return self(inputs), self.scaler(inputs)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's label, for an array, a tensor or a DataFrame."""
        return np.array(self.classes)[self._outputs(X).argmax(1).numpy()]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._outputs(X).softmax(1).numpy()

    @torch.no_grad()
    def _outputs(self, X: Any) -> Tensor:
        return self(checked_rows(X, self.input_names).to(self.scaler.gain.device)).cpu()
