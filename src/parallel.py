"""Spreading per-file work over the cores that this job may use."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_work: Callable[[Any], Any]


def usable_cores() -> int:
    """Honours a scheduler's allocation and OMP_NUM_THREADS, which `os.cpu_count` ignores."""
    cores, asked = os.process_cpu_count() or 1, os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(asked))) if asked.isdigit() else cores


def parallel_map[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], *, chunk: int, most: int | None = None
) -> Iterator[Result]:
    """`map` in forked workers, each on one thread. `chunk` items should take about a tenth of a second.

    Workers inherit `work`, so it may be a closure, and they skip the seconds that joblib's take to import torch.
    It must not use a GPU.
    """
    workers = min(most or usable_cores(), len(items) // chunk)
    # A fork beside working threads could inherit a lock that one of them holds.
    if workers < 2 or multiprocessing.current_process().daemon or threading.current_thread() != threading.main_thread():
        yield from map(work, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (work,))
    try:
        yield from pool.map(_do_work, items, chunksize=chunk)
    finally:
        pool.shutdown(cancel_futures=True)


def leave_signals_to_parent(*_: object) -> None:
    """For a worker. A scheduler signals every process of a job, and only the first should save, requeue and stop."""
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):  # macOS cannot tell who sent a signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        if (sent := signal.sigtimedwait({signal.SIGTERM}, 1)) and sent.si_pid == parent:
            break
    os._exit(0)


def _start_worker(work: Callable[[Any], Any]) -> None:
    from threadpoolctl import threadpool_limits

    global _work
    _work = work
    leave_signals_to_parent()
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)  # an OpenMP pool does not survive a fork


def _do_work(item: Any) -> Any:
    return _work(item)
