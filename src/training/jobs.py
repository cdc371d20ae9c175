"""Folds, sweep jobs and trials side by side: one on each GPU, or a share of the cores each."""

import contextlib
import io
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ..config import flatten
from ..hardware import best_device, is_distributed
from ..models.checks import require_count
from ..parallel import parallel_map, usable_cores

_MOST_SLOW_JOBS = 8  # each takes up to 2 GB


def run_jobs[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], settings: Mapping[str, Any], *, warm: bool = False
) -> Iterator[Result]:
    """`map`, for work that can be pickled. `settings` are those of a typical item.

    Unless `warm`, a quick model's first job runs here, and fills the caches and the imports for the others.
    """
    if settings["jobs"] is not None:
        require_count("jobs", settings["jobs"])
    device = best_device(settings["trainer"]["accelerator"]).type
    slow = is_slow(settings)
    places = {"cpu": usable_cores(), "cuda": torch.cuda.device_count() if slow else 1}.get(device, 1)
    jobs = min(len(items), settings["jobs"] or (min(places, _MOST_SLOW_JOBS) if slow else places))
    if jobs < 2 or is_distributed(settings["trainer"]) or not (slow or device == "cpu"):
        yield from map(work, items)
    elif slow:
        # A last job that would leave cores idle gets them all.
        alone = int(device == "cpu" and len(items) % jobs == 1)
        yield from _in_new_processes(work, items[: len(items) - alone], jobs, device == "cuda")
        yield from map(work, items[len(items) - alone :])
    else:
        yield from map(work, items[: not warm])
        for result, printed in parallel_map(lambda item: _captured(work, item), items[not warm :], chunk=1, most=jobs):
            print(printed, end="", flush=True)
            yield result


def is_slow(settings: Mapping[str, Any]) -> bool:
    """Whether a network is trained on pixels."""
    return any(key.endswith("backbone") for key in flatten(settings["model"]))


def _captured(work: Callable[[Any], Any], item: Any) -> tuple[Any, str]:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return work(item), printed.getvalue()


def _in_new_processes(work: Callable[[Any], Any], items: Sequence[Any], jobs: int, on_gpus: bool) -> Iterator[Any]:
    """Neither CUDA nor a pool of threads survives a fork."""
    from joblib.externals.loky import ProcessPoolExecutor
    from joblib.externals.loky.backend import get_context

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count())))).split(",")
    gpus, threads = get_context().SimpleQueue(), str(max(1, usable_cores() // jobs))
    for job in range(jobs):
        gpus.put(visible[job % len(visible)] if on_gpus else None)
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
    with ProcessPoolExecutor(jobs, initializer=_start, initargs=(gpus, os.getpid()), env=limits) as pool:
        yield from pool.map(work, items)


def _start(gpus: Any, parent: int) -> None:
    def stop_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)  # which saves a checkpoint
        time.sleep(10)
        os._exit(1)

    if (gpu := gpus.get()) is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    threading.Thread(target=stop_with_parent, daemon=True).start()
