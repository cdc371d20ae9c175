"""Fine-tuning an image network: the Lightning module, and the learner behind `model=resnet`."""

import math
from dataclasses import dataclass, field
from typing import Any

import lightning
import torch
from torch import Tensor, nn

from ...data.augment import Augmentation
from ...data.batches import BatchLoader, EpochPlan, ImageBatches, in_order
from ...errors import CytolabError
from ...losses.recipes import LossRecipe, plain
from ...parallel import usable_cores
from ..task import Task
from .network import ImageNetwork

_WARM_UP_SHARE = 0.1
_MOST_WORKERS = 12


@dataclass
class ResNetLearner:
    """conf/model/resnet.yaml explains the settings."""

    backbone: str = "resnet18.tv_in1k"
    pretrained: bool = True
    weights: str | None = None
    backbone_arguments: dict[str, Any] | None = None
    size: int | None = None
    readout: str = "backbone"
    depth: float = 1.0
    loss: LossRecipe = field(default_factory=plain)
    balance: float | None = None
    frozen_stages: int = 2
    lr: float = 1e-3
    head_lr: float | None = None
    weight_decay: float = 0.05
    batch_size: int = 32
    duration: float = 1.0
    stain: float = 1.0
    views: int = 4
    rules: int | None = None
    workers: int | None = None

    spreads_over_devices = True
    shifts_priors = True

    def __post_init__(self) -> None:
        if self.batch_size < 2 or self.lr <= 0 or (self.size is not None and self.size < 32):
            raise CytolabError("set model.batch_size to 2 or more, model.lr above 0 and model.size to 32 or more")

    def __call__(self, task: Task) -> ImageNetwork:
        loss = self.loss(task.classes)
        network = self.network(len(task.classes.names), task.train.inputs.shape[1])
        # Small sets need many passes, and large ones few.
        epochs = max(1, round(self.duration * min(max(450 / math.sqrt(len(task.train.labels)), 5), 20)))
        if task.train.inputs.shape[1] <= 64:
            epochs = math.ceil(epochs / 2)
        task.fit(ResNetModule(network, loss, task, self), None, max_epochs=epochs, precision="fastest")
        return network

    def network(self, n_classes: int, size: int) -> ImageNetwork:
        weights = self.weights or self.pretrained
        network = ImageNetwork(
            self.backbone,
            n_classes,
            size,
            self.views,
            self.rules,
            self.backbone_arguments,
            weights,
            self.readout,
            self.depth,
        )
        network.freeze(self.frozen_stages if weights else 0)
        return network


class ResNetModule(lightning.LightningModule):
    """The last epoch is the model. Nothing is chosen on validation here, which keeps it fair for the threshold."""

    resumes_in_mid_epoch = True

    def __init__(self, network: ImageNetwork, loss: nn.Module, task: Task, settings: ResNetLearner) -> None:
        super().__init__()
        self.network, self.loss, self.task, self.settings = network, loss, task, settings
        self.position = (0, 0)

    def setup(self, stage: str) -> None:
        if self.trainer.check_val_every_n_epoch == 1 and self.trainer.max_epochs:  # five points draw the curve
            self.trainer.check_val_every_n_epoch = max(1, self.trainer.max_epochs // 5)

    def train_dataloader(self) -> BatchLoader:
        train, settings = self.task.train, self.settings
        plan = EpochPlan(
            train.labels,
            settings.batch_size,
            settings.balance,
            self.task.seed,
            self.global_rank,
            self.trainer.world_size,
        )
        plan.epoch, plan.resume_at = self.position[0], self.position
        return self._loader(ImageBatches(train.inputs, train.labels, Augmentation(settings.stain)), plan)

    def val_dataloader(self) -> BatchLoader:
        part = self.task.validation
        return self._loader(ImageBatches(part.inputs, part.labels, None), in_order(len(part.labels), 64))

    def training_step(self, batch: tuple[Tensor, Tensor], index: int) -> Tensor:
        # Dropout then depends on the step alone, and not on where the run was resumed.
        generator = torch.cuda.default_generators[self.device.index] if self.on_gpu else torch.default_generator
        generator.manual_seed(hash((self.task.seed, self.current_epoch, index, self.global_rank)))
        epoch_ends = index + 1 == self.trainer.num_training_batches
        self.position = (self.current_epoch + 1, 0) if epoch_ends else (self.current_epoch, index + 1)
        images, labels = batch
        loss = self.loss(self.network(images).float(), labels)
        self.log("train_loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(labels))
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        images, labels = batch
        logits = self.network.one_view(images).float()
        figures = {"val_loss": self.loss(logits, labels), "val_accuracy": (logits.argmax(1) == labels).float().mean()}
        self.log_dict(figures, prog_bar=True, batch_size=len(labels))

    def configure_optimizers(self) -> Any:
        rates = {self.network.backbone: self.settings.lr, self.network.head: self.settings.head_lr or self.settings.lr}
        groups: list[dict[str, Any]] = []
        for part, lr in rates.items():
            trained = [parameter for parameter in part.parameters() if parameter.requires_grad]
            groups += [
                {"params": [parameter for parameter in trained if parameter.ndim > 1], "lr": lr},
                {"params": [parameter for parameter in trained if parameter.ndim <= 1], "lr": lr, "weight_decay": 0.0},
            ]
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = not self.trainer.gradient_clip_val
        optimizer = torch.optim.AdamW(groups, self.settings.lr, weight_decay=self.settings.weight_decay, fused=fused)
        steps = max(1, int(self.trainer.estimated_stepping_batches))

        def rate(step: int) -> float:
            return min(1, (step + 1) / (_WARM_UP_SHARE * steps)) * (1 + math.cos(math.pi * step / steps)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["position"] = self.position

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.position = checkpoint["position"]

    def _loader(self, batches: ImageBatches, orders: Any) -> BatchLoader:
        on_cpu = self.trainer.strategy.root_device.type == "cpu"
        workers = self.settings.workers
        if workers is None:  # on a CPU the network needs every core
            workers = 0 if on_cpu else min(_MOST_WORKERS, usable_cores() // self.trainer.num_devices - 1)
        return BatchLoader(batches, orders, max(0, workers), pinned=self.trainer.strategy.root_device.type == "cuda")
