"""`python -m benchmarks.gpu`: training throughput beside the plain recipe, the wait for data, and FCM and ART times."""

import itertools
import sys

import torch

from . import fuzzy
from .harness import data_folder
from .page import machine, table
from .training import step_timings

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device here; `python -m benchmarks` times the CPU.")
    print(f"On {machine()}. The targets on an H100 are 5× the plain recipe, and under 10% of the time between steps.")
    marrow = ["data=bone_marrow", f"data.root={data_folder() / 'marrow'}"]
    table(itertools.chain(step_timings(marrow, steps=200, warm_up=60), fuzzy.timings(device="cuda")))
