"""The peer: what a competent user writes with timm, Lightning and albumentations, left at their defaults."""

import os

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import lightning
import numpy as np
import timm
import torch
from PIL import Image

BACKBONE, SIZE, BATCH, EPOCHS = "resnet18.a1_in1k", 224, 32, 15


class Files(torch.utils.data.Dataset):
    def __init__(self, paths: list, labels: list[int], size: int, training: bool) -> None:
        self.rows = list(zip(paths, labels, strict=True))
        changes = [A.D4(), A.ColorJitter(0.2, 0.2, 0.2, 0.05)] * training
        self.prepare = A.Compose([A.Resize(size, size), *changes, A.Normalize(), A.ToTensorV2()])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        path, label = self.rows[row]
        return self.prepare(image=np.array(Image.open(path).convert("RGB")))["image"], label


class Recipe(lightning.LightningModule):
    def __init__(self, paths: list, labels: list[int]) -> None:
        super().__init__()
        self.files = Files(paths, labels, SIZE, training=True)
        self.model = timm.create_model(BACKBONE, pretrained=True, num_classes=max(labels) + 1)

    def train_dataloader(self) -> torch.utils.data.DataLoader:
        return torch.utils.data.DataLoader(self.files, BATCH, shuffle=True, drop_last=True)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        return torch.nn.functional.cross_entropy(self.model(images), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 1e-3)
