"""The callbacks of a fit."""

import time
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from .run_folder import Hopeless

_SECONDS_BETWEEN_LINES = 5


class SeedEachStep(Callback):
    """Dropout then depends on the step alone, and not on where the run was resumed."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        generator = torch.cuda.default_generators[module.device.index] if module.on_gpu else torch.default_generator
        generator.manual_seed(hash((self.seed, trainer.current_epoch, index, trainer.global_rank)))


class History(Callback):
    """The learning curve: kept for the report, and printed where there is no terminal for a bar."""

    def __init__(self, prints: bool) -> None:
        self.rows: list[dict[str, float]] = []
        self.prints, self._printed_at, self._validated = prints, time.monotonic(), False

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._validated = True

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        stale = trainer.check_val_every_n_epoch != 1 and not self._validated
        figures = {name: float(v) for name, v in trainer.callback_metrics.items() if not (stale and "val" in name)}
        self.rows.append({"epoch": trainer.current_epoch + 1, **figures})
        self._validated = False
        if self.prints and time.monotonic() - self._printed_at > _SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            line = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
            module.print(f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}: {line}", flush=True)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]


class GiveUp(Callback):
    """Ends a search's trial whose accuracy on validation is below the bar for its epoch."""

    def __init__(self, bars: Mapping[int, float]) -> None:
        self.bars = bars

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.callback_metrics.get("val_accuracy", 1.0) < self.bars.get(trainer.current_epoch + 1, 0.0):
            raise Hopeless(f"given up after epoch {trainer.current_epoch + 1}")
