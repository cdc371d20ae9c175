"""`python -m benchmarks [SECTION ...]` measures on this machine, and rewrites those sections of docs/performance.md."""

import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
SECTIONS = {
    "training": "Training the ResNet",
    "prediction": "Prediction, adapting, and a busy machine",
    "slides": "Fields and slides",
    "commands": "The other commands",
    "fuzzy": "FCM and Fuzzy ART",
    "cells": "Outlining and measuring cells",
    "anfis": "ANFIS",
}
INTRODUCTION = """# Performance

`python -m benchmarks` writes this page. It times cytolab and each peer in one run, on an idle machine;
[development.md](development.md) says how to set it up. Commands are timed whole, start-up included, unless the row says
otherwise. A target in × is the speed-up that we aim for. The plain recipe is `benchmarks/plain.py`: ResNet-18 at
224 pixels for 15 epochs, with timm, Lightning and albumentations at their defaults. The [audit's page](audit.md) has
its times, and those of the search for copies. The machine is a virtual one, whose speed drifts by up to a half between
runs, so trust the speed-ups more than the seconds.
"""


def measure(name: str) -> str:
    from .page import machine, table

    return f"## {SECTIONS[name]}\n\nOn {machine()}.\n\n{table(import_module(f'benchmarks.{name}').timings())}\n"


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"There is no section {unknown.pop()}; choose from {', '.join(SECTIONS)}")
    for name in sys.argv[1:] or SECTIONS:
        # A process each, so that one section's threads and memory do not carry over.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            section = pool.submit(measure, name).result()
        old = re.split(r"(?m)^(?=## )", PAGE.read_text(encoding="utf-8"))[1:] if PAGE.exists() else []
        sections = {text.partition("\n")[0][3:]: text.rstrip() + "\n" for text in [*old, section]}
        kept = [sections[title] for title in SECTIONS.values() if title in sections]
        PAGE.write_text("\n".join([INTRODUCTION, *kept]), encoding="utf-8")


if __name__ == "__main__":
    main()
