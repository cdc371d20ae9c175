"""Running a trained module over many inputs."""

import ctypes
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import CytolabError
from ..parallel import usable_cores

# Small enough for a CPU's cache, large enough to fill a GPU.
_BATCH_VALUES = {"cpu": 2**18, "cuda": 2**23, "mps": 2**21}
_MOST_WORKERS = 8  # more would queue for the interpreter


def best_device(accelerator: str = "auto") -> torch.device:
    cuda = ["cuda"] if torch.cuda.is_available() else []
    mps = ["mps"] if torch.backends.mps.is_available() else []
    found = {"auto": [*cuda, *mps, "cpu"], "cpu": ["cpu"], "gpu": cuda + mps, "cuda": cuda, "mps": mps}
    if accelerator not in found:
        raise CytolabError(f"accelerator is {accelerator!r}; set it to one of {', '.join(found)}")
    if not found[accelerator]:
        raise CytolabError(
            f"accelerator is {accelerator}, but PyTorch finds no such device here; set it to auto or cpu"
        )
    return torch.device(found[accelerator][0])


def run_in_batches(module: nn.Module, inputs: Any, device: torch.device) -> np.ndarray:
    """Always in float32, so that a model gives the same answers on every machine."""
    module.eval().to(device)
    step = min(4096, max(1, _BATCH_VALUES[device.type] // int(np.prod(inputs.shape[1:]))))
    starts = range(0, len(inputs), step)

    def read(start: int) -> np.ndarray:
        return inputs[start : start + step]

    @torch.no_grad()
    def run(batch: np.ndarray) -> Tensor:
        return module(torch.tensor(batch, device=device)).cpu()

    if device.type == "cpu" and len(inputs.shape) == 4:
        return torch.cat(_side_by_side(lambda start: run(read(start)), starts)).numpy()
    workers = min(usable_cores(), _MOST_WORKERS)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), ThreadPoolExecutor(workers) as decoders:
        return torch.cat([run(batch) for batch in decoders.map(read, starts, buffersize=workers + 1)]).numpy()


def _side_by_side(run: Callable[[int], Tensor], starts: range) -> list[Tensor]:
    """Cores that each take whole batches wait less than cores that share every small operation, and decode too."""
    threads = torch.get_num_threads()
    workers = min(threads, len(starts), _MOST_WORKERS)
    try:
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,)) as pool:
            return list(pool.map(run, starts))
    finally:
        torch.set_num_threads(threads)


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and faulting it in again costs a CPU step about a tenth."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 2**29)
