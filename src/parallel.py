"""Spreading per-file work over the cores that this job may use."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_work: Callable[[Any], Any]


def usable_cores() -> int:
    """Honours a scheduler's allocation and OMP_NUM_THREADS, which `os.cpu_count` ignores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(asked))) if asked.isdigit() else cores


def parallel_map[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], *, chunk: int
) -> Iterator[Result]:
    """`map` in forked workers, each on one thread. `chunk` items should take about a tenth of a second.

    Workers inherit `work`, so it may be a closure. It must not use a GPU.
    """
    workers = min(usable_cores(), len(items) // chunk)
    if workers < 2 or multiprocessing.current_process().daemon:
        yield from map(work, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (work,))
    try:
        yield from pool.map(_do_work, items, chunksize=chunk)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(work: Callable[[Any], Any]) -> None:
    from threadpoolctl import threadpool_limits

    global _work
    _work = work
    threadpool_limits(1)  # an OpenMP pool does not survive a fork


def _do_work(item: Any) -> Any:
    return _work(item)
