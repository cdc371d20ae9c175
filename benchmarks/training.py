"""Training the ResNet, beside the plain recipe."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import lightning
import torch

from cytolab.commands.settings import build_data, load_splits
from cytolab.config import compose
from cytolab.data.framing import Frame
from cytolab.data.pixel_store import PixelStore
from cytolab.models.batching import keep_freed_memory
from cytolab.models.resnet.module import ResNetLearner
from cytolab.models.task import Part, Task
from cytolab.training.fitting import Fitter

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
    cfg = compose("train", data)
    samples = load_splits(cfg)[0]
    table = samples.table[samples.table["part"] != "test"]
    classes = build_data(cfg.data).vocabulary.describe(table["label"])
    paths, labels = table["path"].tolist(), classes.numbers(table["label"])
    with tempfile.TemporaryDirectory() as scratch:

        def fitter(name: str, watch: Stopwatch) -> Fitter:
            limits = {"max_steps": warm_up + steps, "max_epochs": 10**6, "limit_val_batches": 0, "logger": False}
            return Fitter(Path(scratch), name, limits | {"callbacks": [watch], "enable_progress_bar": False})

        theirs = Stopwatch(warm_up)
        fitter("plain", theirs)(plain.Recipe(paths, labels.tolist()), None)
        keep_freed_memory()
        variants = {
            "the plain recipe's backbone, size and batch": (plain.SIZE, {"backbone": plain.BACKBONE}),
            "the same, with no stage frozen": (plain.SIZE, {"backbone": plain.BACKBONE, "frozen_stages": 0}),
            "the defaults": (None, {}),
        }
        for index, (work, (size, settings)) in enumerate(variants.items()):
            part = Part(PixelStore(paths, Frame.suited_to(table[["width", "height"]].max(axis=1), size)), labels)
            ours = Stopwatch(warm_up)
            ResNetLearner(**settings)(Task(part, part, classes, [], 0, fitter(str(index), ours)))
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
        seconds, memory = run_cytolab("train", *herlev_settings(), f"output={scratch}/herlev")
        plain_steps = plain.EPOCHS * (733 // plain.BATCH)
        note = f"{memory:.1f} GB; the peer's time is its {plain_steps} steps at the rate above, and nothing else"
        peer = plain_steps * (steps[0].peer_seconds or 0)
        yield Timing("`train` on Herlev, fold 0, whole command", seconds, "plain recipe", peer, "4×", note)
        yield Timing("`python train.py` on the demo", run_cytolab("train", f"output={scratch}/demo")[0], target="60 s")
        many_files(Path(scratch) / "many", FULL_MARROW)
        seconds, memory = run_python_until_first_step(scratch)
        yield Timing(
            f"`train` on {FULL_MARROW:,} files, to the first step's end",
            seconds,
            target="60 s",
            note=f"{memory:.1f} GB",
        )


def run_python_until_first_step(scratch: str) -> tuple[float, float]:
    stop = "trainer.callbacks=[{_target_:benchmarks.training.LeaveAfterOneStep}]"
    return run_cytolab("train", "data=bone_marrow", f"data.root={scratch}/many", stop, f"output={scratch}/run")


class LeaveAfterOneStep(lightning.Callback):
    def on_train_batch_end(self, *_: object) -> None:
        raise SystemExit(0)
