"""What the Lightning modules of all classifiers share."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from lightning import LightningModule
from torch import Tensor, nn

from ..data.classes import Classes
from ..data.feeding.inputs import Inputs
from . import saving


class ClassifierModule(LightningModule):
    """Takes batches of `(inputs, class numbers)`. `forward` gives logits, and `predict_step` their softmax.

    These are the network's own: `cytolab.train` adds the calibration and the threshold.
    """

    network: Any
    loading: dict[str, Any]
    """What it asks of a CellDataModule."""

    def __init__(self, classes: Classes | Iterable[object], settings: dict[str, Any]) -> None:
        super().__init__()
        self.classes = Classes.of(classes)
        self.inputs: Inputs | None = None
        """How its training cells were framed or measured, which travels with its checkpoints."""
        # Plain values alone, so that a checkpoint loads with weights_only.
        self.save_hyperparameters({"classes": asdict(self.classes), **settings})

    def trainer_defaults(self, examples: Any, epochs: int | None) -> dict[str, Any]:
        """The Trainer's arguments that suit these training inputs. `epochs` is the user's max_epochs."""
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.inputs = getattr(self.datamodule, "inputs", self.inputs)

    @property
    def datamodule(self) -> Any:
        return getattr(self.trainer, "datamodule", None)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def criterion(self, logits: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits, labels)

    def validation_step(self, batch: tuple[Tensor, Tensor], *_: int) -> None:
        self.log_figures("val", self(batch[0]), batch[1])

    def test_step(self, batch: tuple[Tensor, Tensor], *_: int) -> None:
        self.log_figures("test", self(batch[0]), batch[1])

    def predict_step(self, batch: Any, *_: int) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0]).float().softmax(1)

    def log_figures(self, part: str, logits: Tensor, labels: Tensor) -> None:
        loss, accuracy = self.criterion(logits.float(), labels), (logits.argmax(1) == labels).float().mean()
        figures = {f"{part}_loss": loss, f"{part}_accuracy": accuracy}
        self.log_dict(figures, prog_bar=True, batch_size=len(labels), sync_dist=True)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["inputs"] = saving.pack(self.inputs)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.inputs = self.inputs or saving.unpack(checkpoint["inputs"])
