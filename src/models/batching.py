"""Running a trained module over many inputs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..parallel import usable_cores

# Small enough for a CPU's cache, large enough to fill a GPU.
_BATCH_VALUES = {"cpu": 2**18, "cuda": 2**23, "mps": 2**21}
_MOST_WORKERS = 8  # more would queue for the interpreter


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
