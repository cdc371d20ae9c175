"""Running a trained module over many inputs."""

import ctypes
import platform
from typing import Any

import numpy as np
import torch
from torch import nn

# Small enough for a CPU's cache, large enough to fill a GPU.
_BATCH_VALUES = {"cpu": 2**18, "cuda": 2**23}


def best_device(accelerator: str = "auto") -> torch.device:
    return torch.device("cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu")


def run_in_batches(module: nn.Module, inputs: Any, device: torch.device) -> np.ndarray:
    """Always in float32, so that a model gives the same answers on every machine."""
    module.eval().to(device)
    step = min(4096, max(1, _BATCH_VALUES[device.type] // int(np.prod(inputs.shape[1:]))))
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        batches = (torch.tensor(inputs[start : start + step], device=device) for start in range(0, len(inputs), step))
        return torch.cat([module(batch) for batch in batches]).cpu().numpy()


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and faulting it in again costs a CPU step about a tenth."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 2**29)
