"""Checkpoints that are whole, fresh, and written when a scheduler stops the job."""

import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ..models.saving import read_checkpoint, write_tensors

_TRAINING_PER_SAVING = 30
_LONGEST_UNSAVED_SECONDS = 300


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer goes through the system's temporary folder, which may be another file system."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_tensors(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class KeepProgress(Checkpoint):
    """Saves at an epoch's end, as often as costs about 3% of the time.

    A module that `resumes_in_mid_epoch` is also saved every five minutes, and when the job is told to stop.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved_at, self._saving_seconds = time.monotonic(), 0.0
        self._requeue: Any = None
        self._requeue_asked = False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # submitit requeues the job and exits at USR2; we hold that back until the step is saved.
        if threading.current_thread() is threading.main_thread() and callable(signal.getsignal(signal.SIGUSR2)):
            self._requeue = signal.signal(signal.SIGUSR2, lambda *_: setattr(self, "_requeue_asked", True))

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        stopping = trainer.received_sigterm or self._requeue_asked
        overdue = time.monotonic() - self._saved_at > _LONGEST_UNSAVED_SECONDS
        can_save = getattr(module, "resumes_in_mid_epoch", False) and trainer.accumulate_grad_batches == 1
        if (stopping or overdue) and can_save and trainer.world_size == 1 and not trainer.is_last_batch:
            self._save(trainer)
        if not trainer.is_last_batch:
            self._pass_on_requeue()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        due = time.monotonic() - self._saved_at > _TRAINING_PER_SAVING * self._saving_seconds
        # A checkpoint does not record that training chose to stop, and the last epoch's would be of no use.
        ends = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if trainer.strategy.broadcast((due or self._requeue_asked) and not ends):
            self._save(trainer)
        self._pass_on_requeue()

    def teardown(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self._pass_on_requeue()
        if self._requeue:
            signal.signal(signal.SIGUSR2, self._requeue)

    def _pass_on_requeue(self) -> None:
        if self._requeue_asked:
            self._requeue_asked = False
            signal.signal(signal.SIGUSR2, self._requeue)
            os.kill(os.getpid(), signal.SIGUSR2)

    def _save(self, trainer: Trainer) -> None:
        start = time.monotonic()
        trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_at = time.monotonic()
        self._saving_seconds = self._saved_at - start
