"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# A child's peak memory starts at its parent's, so a small process stands between.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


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
    command = [sys.executable, "-S", "-c", _WATCHER, sys.executable, *map(str, arguments)]
    seconds, kilobytes = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()
    return float(seconds), int(kilobytes) * 1024 / 1e9


def run_cytolab(*arguments: object) -> tuple[float, float]:
    return run_python("-m", "cytolab", *arguments)


def trained(name: str, *settings: str) -> Path:
    """The run `name` in the folder CYTOLAB_BENCHMARK_RUNS, by default runs/benchmarks. It is trained only once."""
    run = Path(os.environ.get("CYTOLAB_BENCHMARK_RUNS", "runs/benchmarks"), name).absolute()
    if not (run / "metrics.json").exists():
        run_cytolab("train", *settings, f"output={run}")
    return run


def herlev_settings(data: str = "herlev") -> list[str]:
    """Herlev with its five shared folds."""
    folder = data_folder() / "herlev"
    return [f"data={data}", f"data.root={folder / 'smear2005.zip'}", f"data.labels={folder / 'folds.csv'}"]
