"""The trained outliner: what a run of `model=unet` saves."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch

from ...data.reading.images import to_rgb8
from ...errors import CytolabError
from ...models import saving
from ...outputs import model_files
from ..base import Segmentation, Segmenter
from .outliner import cell_labels
from .view import parts_of, resize

if TYPE_CHECKING:
    from ...models.unet.network import UNet


class TrainedOutliner(Segmenter, saving.Saveable):
    """Averages its U-Nets over each image and its half turn. `trained_on` has the digests of the images they learnt."""

    outlines_cells = True
    device = "cpu"

    def __init__(self, networks: list[UNet], trained_on: list[str]) -> None:
        self.networks = [network.cpu().eval() for network in networks]
        self.trained_on = trained_on
        self.settings = {"networks": networks, "trained_on": trained_on}

    def to(self, device: torch.device) -> TrainedOutliner:
        self.networks, self.device = [network.to(device) for network in self.networks], str(device)
        return self

    def __call__(self, images: Sequence[np.ndarray]) -> list[Segmentation]:
        return [self._outline(to_rgb8(image)) for image in images]

    @torch.no_grad()
    def _outline(self, rgb: np.ndarray) -> Segmentation:
        square = torch.from_numpy(resize(rgb, (self.networks[0].size,) * 2))
        views = torch.stack([square, square.flip(0, 1)]).to(self.device)
        upright, turned = torch.stack([network(views) for network in self.networks]).mean(0).cpu()
        in_cell, in_nucleus = (resize(m.contiguous().numpy(), rgb.shape) for m in (upright + turned.flip(1, 2)) / 2)
        nucleus = _surest_parts(in_nucleus)
        cell = _main_part((in_cell > 0) | nucleus, nucleus)
        return cell_labels(cell, nucleus & cell)


def load_outliner(run: Path | str, key: str = "segmenter") -> TrainedOutliner:
    """The outliner of a run folder or its `model.pt`; for a `fold=all` run, its folds' together."""
    path = Path(run).expanduser()
    folds = [saving.load(file) for file in model_files(path, key)]
    if not all(isinstance(fold, TrainedOutliner) for fold in folds):
        raise CytolabError(f"{path} holds no segmenter; set {key} to a folder made by `cytolab train model=unet`")
    return TrainedOutliner(
        [network for fold in folds for network in fold.networks],
        sorted({digest for fold in folds for digest in fold.trained_on}),
    )


def _surest_parts(logits: np.ndarray) -> np.ndarray:
    """Leaves out specks that are far less sure than the nucleus, as one would stretch its diameter."""
    parts, areas = parts_of(logits > 0)
    return ((np.bincount(parts[logits > logits.max() / 3], minlength=len(areas)) > 0) & (areas > 0))[parts]


def _main_part(cell: np.ndarray, nucleus: np.ndarray) -> np.ndarray:
    """The part that holds the most nucleus, with its holes filled."""
    if not nucleus.any():
        return nucleus
    parts = parts_of(cell)[0]
    main = (parts == np.bincount(parts[nucleus]).argmax()).view(np.uint8)
    border = cv2.findContours(main, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(main, border, -1, (1,), cv2.FILLED).view(bool)
