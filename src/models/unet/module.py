"""Teaching a U-Net to outline cells."""

from typing import Any

import lightning
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ...errors import CytolabError
from .network import UNet

_IMAGES_SHOWN = 9600  # enough for the pretrained encoder to settle, whatever the size of the data


class UNetModule(lightning.LightningModule):
    """conf/model/unet.yaml explains the settings. The last epoch is the model; validation only draws the curve.

    A batch is N×size×size×5 uint8: the colours, then how much of each pixel is cell and how much is nucleus.
    """

    def __init__(
        self,
        backbone: str,
        pretrained: bool,
        weights: str | None,
        size: int,
        lr: float,
        batch_size: int,
        duration: float,
    ) -> None:
        super().__init__()
        if batch_size < 2 or lr <= 0 or size < 32:
            raise CytolabError("set model.batch_size to 2 or more, model.lr above 0 and model.size to 32 or more")
        self.network = UNet(backbone, size, weights or pretrained)
        self.lr, self.batch_size, self.duration = lr, batch_size, duration

    def epochs(self, images: int) -> int:
        return max(1, round(self.duration * min(max(_IMAGES_SHOWN / images, 10), 80)))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return self._loss(batch[0], "train_loss")

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self._loss(batch[0], "val_loss")

    def configure_optimizers(self) -> Any:
        decoder = [value for name, value in self.network.named_parameters() if not name.startswith("encoder.")]
        groups: list[dict[str, Any]] = [{"params": self.network.encoder.parameters()}, {"params": decoder}]
        optimizer = torch.optim.AdamW(groups, weight_decay=0.05, fused=not self.trainer.gradient_clip_val)
        steps = max(20, int(self.trainer.estimated_stepping_batches))
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [self.lr / 4, self.lr], steps, pct_start=0.15)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _loss(self, examples: Tensor, name: str) -> Tensor:
        """Cross-entropy plus each image's Dice loss, by which a small nucleus counts as much as a large one."""
        logits, truth = self.network(examples[..., :3]).float(), examples[..., 3:].permute(0, 3, 1, 2) / 255
        found = logits.sigmoid()
        dice = (2 * (found * truth).sum((2, 3)) + 1) / ((found.square() + truth.square()).sum((2, 3)) + 1)
        loss = binary_cross_entropy_with_logits(logits, truth) + 2 * (1 - dice.mean())
        self.log(name, loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(examples))
        return loss
