"""`cytolab compare`: runs, or a sweep's runs, side by side."""

import os
from collections import defaultdict
from pathlib import Path

from omegaconf import DictConfig

from ..data.reading.tables import write_table
from ..errors import CytolabError
from ..evaluation.comparison import Tested, as_markdown, compare
from ..evaluation.sweeps import read_jobs, setting_of
from ..outputs import new_folder
from ..storage import write_text


def run(cfg: DictConfig) -> None:
    folders = [Path(str(name)).expanduser() for name in ([cfg.runs] if isinstance(cfg.runs, str | int) else cfg.runs)]
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise CytolabError(f"{missing[0]} is not a folder; set runs to [DIR,DIR] or to a sweep's folder")
    shared = Path(os.path.commonpath([folder.resolve().parent for folder in folders] or [Path()]))
    models: dict[str, list[Tested]] = {}
    for folder in folders:
        name = str(folder.resolve().relative_to(shared))
        if (folder / "config.yaml").exists():
            models[name + " again" * (name in models)] = [Tested.read(name, [folder])]
        else:
            models |= _sweep(folder, f"{name}: " if len(folders) > 1 else "")
    if len(models) < 2:
        raise CytolabError("there is nothing to compare with; set runs to two runs or more, or to a sweep's folder")
    with new_folder(cfg.output) as output:
        table = compare(models)
        write_table(table, output / "comparison.csv")
        write_text(output / "comparison.md", as_markdown(table))
    print(f"{as_markdown(table)}\nWritten to {output}")


def _sweep(folder: Path, prefix: str) -> dict[str, list[Tested]]:
    """Jobs that differ only in fold are pooled, and those that differ only in seed are averaged."""
    jobs = read_jobs(folder)
    if not jobs:  # any folder of runs
        return {
            prefix + run.parent.name: [Tested.read(run.parent.name, [run.parent])]
            for run in sorted(folder.glob("*/metrics.json"))
        }
    runs: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        if job["problem"]:
            print(f"Note: left out {job['run']}, which failed: {job['problem']}")
        else:
            runs[setting_of(job)][job["varied"].get("seed", "")].append(folder / job["run"])
    if len(runs) == 1:  # then the seeds are what there is to compare
        runs = {f"seed={seed}": {seed: folds} for seed, folds in next(iter(runs.values())).items()}
    return {prefix + name: [Tested.read(name, folds) for folds in seeds.values()] for name, seeds in runs.items()}
