"""The Lightning module that ANFIS and the BP network share."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from ...data.classes import Classes
from ...errors import CytolabError
from .. import saving
from ..module import ClassifierModule
from .learner import IterativeLearner, TrainingRows
from .learning_rule import LearningRule


class TabularModule(ClassifierModule):
    """Takes unscaled N×F rows. Its scaling and its shape come from the training rows, so `fit` makes its `network`.

    That, and a checkpoint's, is the epoch of least validation loss so far.
    """

    def __init__(self, classes: Classes | Iterable[object], learner: IterativeLearner, seed: int) -> None:
        super().__init__(classes, {"seed": seed, **asdict(learner)})
        self.learner, self.network = learner, None
        self.rule: LearningRule | None = None

    @property
    def loading(self) -> dict[str, Any]:  # type: ignore[override]
        batches = {"batch_size": self.rule.batch_size, "shuffle": self.rule.shuffle} if self.rule else {}
        return {"inputs": "measurements", **batches}

    def trainer_defaults(self, examples: Any, epochs: int | None) -> dict[str, Any]:
        return {"max_epochs": self.learner.epochs, "accelerator": "cpu"}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit" or self.rule:
            return
        if self.trainer.world_size > 1:
            raise CytolabError(f"{type(self).__name__} trains on one device; set devices=1")
        if self.inputs and hasattr(self.datamodule, "examples"):
            rows, labels = self.datamodule.examples("train")
        else:
            self.trainer.fit_loop.setup_data()
            rows, labels = map(torch.cat, zip(*self.trainer.train_dataloader or (), strict=True))
        train, names = (rows, torch.as_tensor(labels)), self.inputs.names if self.inputs else None
        self.rule = self.learner.start(TrainingRows.of(train, None, names, self.classes.names, self.hparams["seed"]))
        self.automatic_optimization = self.rule.has_optimiser

    def forward(self, inputs: Tensor) -> Tensor:
        if self.network is None:
            raise CytolabError(f"this {type(self).__name__} has learnt nothing yet; fit it, or load a checkpoint")
        with self._in_full_precision():
            return self.network(inputs.float())

    def training_step(self, batch: tuple[Tensor, Tensor], *_: int) -> Tensor | None:
        assert self.rule
        with self._in_full_precision():
            loss = self.rule.step(*self._scaled(batch))
        if loss is None:
            self.optimizers().step()  # type: ignore[union-attr]
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        assert self.rule
        if self.trainer.is_last_batch or self.global_step == self.trainer.max_steps:
            loss = self.rule.end_epoch()
            self.log("train_loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=1)
            if not self.trainer.enable_validation:
                self._judge(None)

    def validation_step(self, batch: tuple[Tensor, Tensor], *_: int) -> None:
        if not (self.rule and self.trainer.state.fn == "fit"):
            return super().validation_step(batch)
        with self._in_full_precision():
            loss = self.rule.mean_loss(self.rule.candidate, self._scaled(batch))
        return self.log("val_loss", loss, prog_bar=True, batch_size=len(batch[1]))

    def on_validation_epoch_end(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self._judge(float(self.trainer.callback_metrics["val_loss"]))

    def on_fit_end(self) -> None:
        assert self.rule
        if self.rule.epoch and not self.rule.best_epoch:  # it ended before its first validation
            self.rule.judge(None)
        self.network = self.rule.trained()

    def configure_optimizers(self) -> Any:
        """Closed-form rules get one that moves nothing: Lightning counts steps, and saves, only by an optimiser's."""
        assert self.rule
        return self.rule.optimiser() if self.rule.has_optimiser else torch.optim.SGD(self.rule.parameters(), lr=0)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["network"] = saving.pack(self.rule.trained() if self.rule else self.network)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.network = saving.unpack(checkpoint["network"])
        progress = {key: value for key, value in checkpoint["state_dict"].items() if key.startswith("rule.")}
        checkpoint["state_dict"] = self.state_dict() | (progress if self.rule else {})

    def _scaled(self, batch: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        assert self.rule
        return self.rule.network.scaler(batch[0].float()), self.rule.targets(batch[1])

    def _judge(self, validation_loss: float | None) -> None:
        assert self.rule
        self.rule.judge(validation_loss)
        self.trainer.should_stop |= self.rule.finished

    def _in_full_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)
