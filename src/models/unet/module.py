"""Teaching a U-Net to outline cells."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import lightning
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ...data.batches import BatchLoader, EpochPlan, ImageBatches, in_order
from ...data.reading.images import read_rgb
from ...data.reading.masks import NUCLEUS, read_cell_mask
from ...data.samples import Samples
from ...errors import CytolabError
from ...parallel import parallel_map
from ...segmentation.cells.trained import TrainedOutliner
from ...segmentation.cells.view import resize
from ..task import Fit
from .network import UNet

_IMAGES_SHOWN = 9600  # enough for the pretrained encoder to settle, whatever the size of the data


@dataclass
class UNetLearner:
    """conf/model/unet.yaml explains the settings."""

    backbone: str = "resnet18.tv_in1k"
    pretrained: bool = True
    weights: str | None = None
    size: int = 96
    lr: float = 3e-3
    batch_size: int = 8
    duration: float = 1.0

    def __post_init__(self) -> None:
        if self.batch_size < 2 or self.lr <= 0 or self.size < 32:
            raise CytolabError("set model.batch_size to 2 or more, model.lr above 0 and model.size to 32 or more")

    def __call__(self, train: Samples, validation: Samples, seed: int, fit: Fit) -> TrainedOutliner:
        """The last epoch is the model; validation only draws the curve."""
        examples, held_out = self._examples(train), self._examples(validation)
        torch.manual_seed(seed)
        network = self.network()
        plan = EpochPlan(np.zeros(len(train), int), self.batch_size, balance=0, seed=seed)
        epochs = max(1, round(self.duration * min(max(_IMAGES_SHOWN / len(train), 10), 80)))
        fit(
            UNetModule(network, self.lr),
            _loader(examples, augment, plan),
            _loader(held_out, None, in_order(len(held_out), 16)),
            max_epochs=epochs,
            precision="fastest",
        )
        return TrainedOutliner([network], sorted(set(train.table["digest"])))

    def network(self) -> UNet:
        return UNet(self.backbone, self.size, self.weights or self.pretrained)

    def _examples(self, samples: Samples) -> np.ndarray:
        """N×size×size×5 uint8: the colours, then how much of each pixel is cell and how much is nucleus."""

        def example(files: tuple[Path, Path]) -> np.ndarray:
            rgb = read_rgb(files[0])
            mask = read_cell_mask(files[1], rgb.shape)
            shares = np.dstack([mask > 0, mask == NUCLEUS]) * np.uint8(255)
            return np.dstack([resize(layers, (self.size, self.size)) for layers in (rgb, shares)])

        files = list(zip(samples.table["path"], samples.table["mask"], strict=True))
        return np.stack(list(parallel_map(example, files, chunk=64)))


class UNetModule(lightning.LightningModule):
    def __init__(self, network: UNet, lr: float) -> None:
        super().__init__()
        self.network, self.lr = network, lr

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


def augment(examples: np.ndarray, seed: int) -> np.ndarray:
    """Flips, quarter turns, a slight warp and a change of stain. Crops stay framed much as they came."""
    random = np.random.default_rng(seed)
    size = examples.shape[1]
    middle = np.full(2, (size - 1) / 2)
    changed = np.empty_like(examples)
    for example, result in zip(examples, changed, strict=True):
        warp = random.permutation(np.diag(random.choice([-1, 1], 2))) @ (np.eye(2) + random.normal(0, 0.04, (2, 2)))
        matrix = np.column_stack([warp, middle - warp @ middle + random.normal(0, 0.015 * size, 2)])
        rgb, shares = (
            cv2.warpAffine(np.ascontiguousarray(layers), matrix, (size, size), borderMode=cv2.BORDER_REPLICATE)
            for layers in (example[..., :3], example[..., 3:])
        )
        gamma = np.exp(random.normal(0, 0.15) + random.normal(0, 0.1, 3))
        result[..., :3] = cv2.LUT(rgb, np.rint(255 * np.linspace(0, 1, 256)[:, None, None] ** gamma).astype(np.uint8))
        result[..., 3:] = shares
    return changed


def _loader(examples: np.ndarray, change: Any, orders: Any) -> BatchLoader:
    return BatchLoader(ImageBatches(examples, np.zeros(len(examples), int), change), orders, workers=0, pinned=False)
