"""Teaching a finder, from marks that leave many cells out."""

from typing import Any

import lightning
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits

from .network import STRIDE, Finder

_MARK_WEIGHT = 4
_DOUBT = 0.8
"""How far an unmarked place is excused when the network is sure that it holds a cell."""


class FinderModule(lightning.LightningModule):
    """A batch is N×H×W×6 uint8: the colours, the two maps to learn, and where the second is known to be whole."""

    def __init__(self, network: Finder, lr: float) -> None:
        super().__init__()
        self.network, self.lr = network, lr

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        examples = batch[0]
        logits = self.network(examples[..., :3]).float()
        maps = avg_pool2d(examples[..., 3:].permute(0, 3, 1, 2) / 255, STRIDE)
        truth, unmarked = maps[:, :2], maps[:, :1] < 0.01
        doubtful = unmarked * torch.cat([torch.ones_like(maps[:, 2:]), 1 - maps[:, 2:]], 1)
        weights = (1 + _MARK_WEIGHT * truth) * (1 - _DOUBT * doubtful * logits.detach().sigmoid())
        loss = 10 * binary_cross_entropy_with_logits(logits, truth, weights)
        self.log("train_loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(examples))
        return loss

    def configure_optimizers(self) -> Any:
        own = [value for name, value in self.network.named_parameters() if not name.startswith("encoder.")]
        groups: list[dict[str, Any]] = [{"params": self.network.encoder.parameters()}, {"params": own}]
        optimizer = torch.optim.AdamW(groups, weight_decay=0.05, fused=not self.trainer.gradient_clip_val)
        steps = max(20, int(self.trainer.estimated_stepping_batches))
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [self.lr / 3, self.lr], steps, pct_start=0.1)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
