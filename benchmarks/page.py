"""Timings as Markdown."""

import platform
from collections.abc import Iterable
from pathlib import Path

import torch

from cytolab.hardware import fastest_precision
from cytolab.parallel import usable_cores

from .harness import Timing


def machine() -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(":")[2].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    bf16 = "with" if fastest_precision("cpu") == "bf16-mixed" else "without"
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    cpu = f"{usable_cores()} cores of {names[0] if names else platform.machine()} {bf16} native bf16"
    return f"{cpu}, {gpu}, torch {torch.__version__.partition('+')[0]}"


def table(timings: Iterable[Timing]) -> str:
    """Prints each row as it comes."""
    rows = ["| Work | cytolab | Peer | Speed-up | Target | Notes |", "|---|--:|---|--:|---|---|"]
    for own in timings:
        peer = f"{own.peer}, {_seconds(own.peer_seconds)}" if own.peer_seconds else ""
        gain = f"{_three_digits(own.peer_seconds / own.seconds)}×" if own.peer_seconds else ""
        rows.append(f"| {own.work} | {_seconds(own.seconds)} | {peer} | {gain} | {own.target} | {own.note} |")
        print(rows[-1], flush=True)
    return "\n".join(rows)


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _seconds(value: float) -> str:
    return f"{_three_digits(value * 1000)} ms" if value < 0.1 else f"{_three_digits(value)} s"
