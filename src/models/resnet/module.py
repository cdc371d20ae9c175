"""Fine-tuning an image network under Lightning."""

import inspect
import math
import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ...data.classes import Classes
from ...data.feeding.inputs import Pixels
from ...defaults import defaults
from ...errors import CytolabError
from ...losses.recipes import Loss, build_loss
from ..module import ClassifierModule
from ..network import seeded
from .backbones import patch_side
from .network import ImageNetwork

_RESNET = defaults("model/resnet")
_WARM_UP_SHARE = 0.1
_USUAL_SIZE = 96  # until the data is known
_LOADING = ("size", "batch_size", "balance", "stain", "workers")


class ResNetModule(ClassifierModule):
    """conf/model/resnet.yaml explains the settings. It takes N×H×W×3 uint8 images, or normalised N×3×H×W floats.

    The last epoch is the model. Nothing is chosen on validation here, which keeps that fair for the threshold.
    A checkpoint holds no objects of your own, so give such a backbone, loss or augmentation again when you load it.
    """

    resumes_in_mid_epoch = True

    def __init__(
        self,
        classes: Classes | Iterable[object],
        backbone: str | nn.Module | None = _RESNET["backbone"],
        pretrained: bool = _RESNET["pretrained"],
        weights: str | os.PathLike | None = None,
        backbone_arguments: dict[str, Any] | None = None,
        size: int | None = None,
        readout: str = _RESNET["readout"],
        depth: float = _RESNET["depth"],
        frozen_stages: int = _RESNET["frozen_stages"],
        loss: Loss = "plain",
        balance: float | None = None,
        lr: float = _RESNET["lr"],
        head_lr: float | None = None,
        weight_decay: float = _RESNET["weight_decay"],
        batch_size: int = _RESNET["batch_size"],
        duration: float = _RESNET["duration"],
        stain: float = _RESNET["stain"],
        augmentation: Any = None,
        views: int = _RESNET["views"],
        rules: int | None = None,
        workers: int | None = None,
        seed: int = 0,
    ) -> None:
        settings = {name: value for name, value in locals().items() if name not in ("self", "classes", "__class__")}
        if backbone is None:
            raise CytolabError("there is no backbone; if a checkpoint's was your own, give it again as backbone=")
        if batch_size < 2 or lr <= 0 or (size is not None and size < 32):
            raise CytolabError("set model.batch_size to 2 or more, model.lr above 0 and model.size to 32 or more")
        storable = {
            "backbone": backbone if isinstance(backbone, str) else None,
            "loss": "plain" if isinstance(loss, nn.Module) else loss,
            "weights": weights and os.fspath(weights),
            "augmentation": None,
        }
        super().__init__(classes, settings | storable)
        self.loss, self.augmentation = build_loss(loss, self.classes), augmentation
        self.patch = patch_side(backbone)
        self._build(backbone, size or round(_USUAL_SIZE / self.patch) * self.patch)

    @property
    def loading(self) -> dict[str, Any]:  # type: ignore[override]
        own = {"inputs": "pixels", "patch": self.patch, "augmentation": self.augmentation}
        return own | {name: self.hparams[name] for name in _LOADING}

    def trainer_defaults(self, examples: Any, epochs: int | None) -> dict[str, Any]:
        if epochs is None:  # small sets need many passes, and large ones few
            epochs = max(1, round(self.hparams["duration"] * min(max(450 / math.sqrt(len(examples)), 5), 20)))
            epochs = math.ceil(epochs / 2) if examples.shape[1] <= 64 else epochs
        # Five points draw the validation curve.
        return {"max_epochs": epochs, "check_val_every_n_epoch": max(1, epochs // 5), "precision": "fastest"}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if isinstance(self.inputs, Pixels) and (size := self.inputs.frame.size) != self.network.size:
            backbone, self.network.size = self.network.backbone, size
            if not self.hparams["backbone"] or "img_size" in inspect.signature(type(backbone)).parameters:
                self._build(self.hparams["backbone"] or backbone, size)  # a transformer is made for one size

    def criterion(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.loss(logits, labels)

    def training_step(self, batch: tuple[Tensor, Tensor], *_: int) -> Tensor:
        images, labels = batch
        loss = self.loss(self(images).float(), labels)
        self.log("train_loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(labels))
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor], *_: int) -> None:
        self.log_figures("val", self.network.one_view(batch[0]), batch[1])

    def configure_optimizers(self) -> Any:
        lr = self.hparams["lr"]
        groups: list[dict[str, Any]] = []
        for part, rate in ((self.network.backbone, lr), (self.network.head, self.hparams["head_lr"] or lr)):
            trained = [parameter for parameter in part.parameters() if parameter.requires_grad]
            groups += [
                {"params": [weights for weights in trained if weights.ndim > 1], "lr": rate},
                {"params": [weights for weights in trained if weights.ndim <= 1], "lr": rate, "weight_decay": 0.0},
            ]
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = not self.trainer.gradient_clip_val
        optimizer = torch.optim.AdamW(groups, lr, weight_decay=self.hparams["weight_decay"], fused=fused)
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:  # training with no set end has no schedule
            return optimizer

        def share(step: int) -> float:
            return min(1, (step + 1) / (_WARM_UP_SHARE * steps)) * (1 + math.cos(math.pi * step / steps)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """So that loading it needs neither the hub nor the file that training began from."""
        super().on_save_checkpoint(checkpoint)
        own = {"pretrained": False, "weights": None, "size": self.network.size}
        if self.hparams["backbone"]:
            built = self.network.settings
            own |= {"backbone": built["backbone"], "backbone_arguments": built["arguments"]}
        checkpoint["origin"] = {name: self.hparams[name] for name in ("pretrained", "weights")}
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = dict(self.hparams) | own

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.hparams.update(checkpoint["origin"])
        self._freeze()

    def _build(self, backbone: str | nn.Module, size: int) -> None:
        own = self.hparams
        with seeded(own["seed"]):
            self.network = ImageNetwork(
                backbone,
                len(self.classes),
                size,
                arguments=own["backbone_arguments"],
                weights=own["weights"] or own["pretrained"],
                **{name: own[name] for name in ("views", "rules", "readout", "depth")},
            )
        self._freeze()

    def _freeze(self) -> None:
        self.network.freeze(self.hparams["frozen_stages"] * bool(self.hparams["weights"] or self.hparams["pretrained"]))
