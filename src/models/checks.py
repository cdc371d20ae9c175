"""The checks that all models make of their settings and of the arrays that they are given."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import CytolabError


def as_tensor(values: Any, device: str | torch.device | None = None) -> Tensor:
    """Shares memory where it can, so the result must not be written to."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise CytolabError(f"the data is of type {array.dtype}; give real numbers")
        if not array.dtype.isnative or min(array.strides, default=0) < 0:
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        with warnings.catch_warnings(action="ignore"):  # about read-only arrays, which Pillow gives
            values = torch.from_numpy(array)
    device = values.device if device is None else torch.device(device)
    return values.detach().to(device, widest_float(device) if values.dtype == torch.float64 else None)


def widest_float(device: torch.device) -> torch.dtype:
    """Other devices, such as Apple's MPS, have no float64."""
    return torch.float64 if device.type in ("cpu", "cuda") else torch.float32


def require(holds: bool | np.bool, name: str, value: object, wanted: str) -> None:
    if not holds:
        raise CytolabError(f"{name} is {value!r}; set it to {wanted}")


def require_count(name: str, value: object, least: int = 1) -> None:
    require(isinstance(value, int | np.integer) and value >= least, name, value, f"a whole number of {least} or more")


def require_number(name: str, value: Any, most: float = np.inf, zero: bool = False, optional: bool = False) -> None:
    """A setting must be a finite number above 0, or from 0 with `zero`."""
    if value is not None or not optional:
        holds = (
            isinstance(value, int | float | np.floating)
            and np.isfinite(value)
            and (0 < value <= most or (zero and value == 0))
        )
        limit = f" and at most {most:g}" if np.isfinite(most) else ""
        require(bool(holds), name, value, f"a number {'of 0 or more' if zero else 'above 0'}{limit}")


def check_device(device: str | None) -> None:
    try:
        torch.empty(0, device=device)
    except RuntimeError, AssertionError:  # the second from a build without CUDA
        raise CytolabError(f"this machine has no device '{device}'; set device to cpu") from None
