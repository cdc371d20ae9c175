"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Timing:
    """One row of the performance page. A module's `timings()` yields these."""

    work: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    target: str = ""
    note: str = ""


def data_folder() -> Path:
    if "CYTOLAB_TEST_DATA" not in os.environ:
        sys.exit("Set CYTOLAB_TEST_DATA to the folder of data sets that docs/development.md describes.")
    return Path(os.environ["CYTOLAB_TEST_DATA"]).resolve()


def fastest(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def run_python(*arguments: object) -> tuple[float, float]:
    """Wall seconds and peak memory in GB of a new Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: python {' '.join(map(str, arguments))}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def run_cytolab(*arguments: object) -> tuple[float, float]:
    return run_python("-m", "cytolab", *arguments)


def herlev_settings(data: str = "herlev") -> list[str]:
    """Herlev with its five shared folds."""
    folder = data_folder() / "herlev"
    return [f"data={data}", f"data.root={folder / 'smear2005.zip'}", f"data.labels={folder / 'folds.csv'}"]
