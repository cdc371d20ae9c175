"""Training the ResNet, beside the plain recipe."""

import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import lightning
import torch

from cytolab.data import CellDataModule
from cytolab.models import ResNetModule
from cytolab.outputs import read_metrics
from cytolab.training.fitting import fit

from . import plain
from .harness import Timing, data_folder, herlev_settings, run_cytolab

FULL_MARROW = 170_000


@dataclass(eq=False)
class Stopwatch(lightning.Callback):
    """Times the steps after the first few, and the waits for data between them."""

    warm_up: int
    steps: int = 0
    working: float = 0.0
    waiting: float = 0.0
    _last: float = 0.0

    def _lap(self, trainer: lightning.Trainer) -> float:
        if trainer.strategy.root_device.type == "cuda":
            torch.cuda.synchronize()
        before, self._last = self._last, time.perf_counter()
        return (self._last - before) * (self.steps >= self.warm_up)

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: object) -> None:
        self.waiting += self._lap(trainer)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: object) -> None:
        self.working += self._lap(trainer)
        self.steps += 1

    @property
    def step_seconds(self) -> float:
        return (self.working + self.waiting) / (self.steps - self.warm_up)

    def __str__(self) -> str:
        waited = self.waiting / (self.working + self.waiting)
        return f"{plain.BATCH / self.step_seconds:,.0f} images/s, {waited:.0%} of the time between steps"


def step_timings(data: list[str], steps: int, warm_up: int) -> Iterator[Timing]:
    """The plain recipe's step beside ours: first with its backbone, size and batch, then with our defaults."""
    cells = CellDataModule(settings=dict(word.split("=", 1) for word in data))
    train = cells.fold.part("train").table
    with tempfile.TemporaryDirectory() as scratch:

        def timed(module: lightning.LightningModule, loaders: list, **own: str) -> Stopwatch:
            limits = {"max_steps": warm_up + steps, "max_epochs": 10**6, "limit_val_batches": 0, "logger": False}
            quiet = {"enable_progress_bar": False, "enable_checkpointing": False}
            watch = Stopwatch(warm_up)
            fit(module, loaders, Path(scratch), "model", 0, limits | quiet | own | {"callbacks": [watch]})
            return watch

        theirs = timed(plain.Recipe(train["path"].tolist(), cells.classes.numbers(train["label"]).tolist()), [])
        variants = {
            "the plain recipe's backbone, size and batch": (plain.SIZE, {"backbone": plain.BACKBONE}),
            "the same, with no stage frozen": (plain.SIZE, {"backbone": plain.BACKBONE, "frozen_stages": 0}),
            "the defaults": (None, {}),
        }
        for work, (size, settings) in variants.items():
            ours = timed(ResNetModule(cells.classes, size=size, **settings), [cells], precision="fastest")
            note = f"{ours}; peer {theirs}"
            yield Timing(
                f"One training step: {work}", ours.step_seconds, "plain recipe", theirs.step_seconds, note=note
            )


def many_files(folder: Path, count: int) -> None:
    """Distinct JPEGs, made from `marrow` by changing the steps of their quantisation table."""
    originals = sorted((data_folder() / "marrow").glob("*/*.jpg"))
    for index, (variant, path) in enumerate(itertools.islice(itertools.product(range(10**4), originals), count)):
        content = bytearray(path.read_bytes())
        content[content.index(b"\xff\xdb") + 6 + variant % 9] += 1 + variant // 9
        home = folder / path.parent.name / f"{variant:04d}"
        home.mkdir(parents=True, exist_ok=True)
        (home / f"{index}.jpg").write_bytes(content)


def timings() -> Iterator[Timing]:
    steps = list(step_timings(herlev_settings(), steps=6, warm_up=1))
    yield from steps
    with tempfile.TemporaryDirectory() as scratch:
        seconds, _ = run_cytolab("train", *herlev_settings(), "fold=all", f"output={scratch}/herlev")
        plain_steps, metrics = 5 * plain.EPOCHS * (733 // plain.BATCH), read_metrics(Path(scratch, "herlev"))
        note = f"accuracy {metrics['accuracy']:.1%}; the peer's time is only its {plain_steps:,} steps at that rate"
        peer = plain_steps * (steps[0].peer_seconds or 0)
        yield Timing("`train` on Herlev, five folds, whole command", seconds, "plain recipe", peer, "10×", note)
        if kept := os.environ.get("CYTOLAB_BENCHMARK_RUNS"):
            shutil.copytree(f"{scratch}/herlev", f"{kept}/herlev", dirs_exist_ok=True)
        yield Timing("`python train.py` on the demo", run_cytolab("train", f"output={scratch}/demo")[0], target="60 s")
        many_files(Path(scratch) / "many", FULL_MARROW)
        seconds, memory = run_python_until_first_step(scratch)
        yield Timing(
            f"`train` on {FULL_MARROW:,} files with `join_copies=false`, to the first step's end",
            seconds,
            target="60 s",
            note=f"{memory:.1f} GB",
        )


def run_python_until_first_step(scratch: str) -> tuple[float, float]:
    stop = "trainer.callbacks=[{_target_:benchmarks.training.LeaveAfterOneStep}]"
    return run_cytolab(
        "train", "data=bone_marrow", f"data.root={scratch}/many", "join_copies=false", stop, f"output={scratch}/run"
    )


class LeaveAfterOneStep(lightning.Callback):
    def on_train_batch_end(self, *_: object) -> None:
        raise SystemExit(0)
