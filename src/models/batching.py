"""Running a trained module over many inputs."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..parallel import usable_cores

# Small enough for a CPU's cache, large enough to fill a GPU.
_BATCH_VALUES = {"cpu": 2**20, "cuda": 2**23, "mps": 2**21}
_MOST_WORKERS = 8  # more would queue for the interpreter


def run_in_batches(module: nn.Module, inputs: Any, device: torch.device, rows: np.ndarray | None = None) -> np.ndarray:
    """On those `rows` of the inputs, by default all."""
    module.eval().to(device)
    rows = np.arange(len(inputs)) if rows is None else rows
    step = min(4096, max(1, _BATCH_VALUES[device.type] // int(np.prod(inputs.shape[1:]))))
    batches = [rows[start : start + step] for start in range(0, len(rows), step)]

    @torch.no_grad()
    def run(batch: np.ndarray) -> Tensor:
        return module(torch.tensor(batch, device=device)).cpu()

    if device.type == "cpu" and len(inputs.shape) == 4:
        return torch.cat(list(side_by_side(lambda batch: run(inputs[batch]), batches))).numpy()
    workers = min(usable_cores(), _MOST_WORKERS)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), ThreadPoolExecutor(workers) as decoders:
        read = decoders.map(inputs.__getitem__, batches, buffersize=workers + 1)
        return torch.cat([run(batch) for batch in read]).numpy()


def side_by_side[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` on threads. Cores that each take whole items wait less than cores that share every small operation."""
    threads = torch.get_num_threads()
    if (workers := min(threads, len(items), _MOST_WORKERS)) < 2:
        yield from map(work, items)
        return

    def start() -> None:
        torch.get_num_threads()  # or the thread's first operation would take whatever count was set last
        torch.set_num_threads(threads // workers)

    try:
        with ThreadPoolExecutor(workers, initializer=start) as pool:
            yield from pool.map(work, items, buffersize=2 * workers)
    finally:
        torch.set_num_threads(threads)
