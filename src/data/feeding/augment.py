"""Augmentation for cells. The only module that imports albumentations."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import CytolabError

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it calls the network

import albumentations as A
import cv2

cv2.setNumThreads(0)  # the images are small, and the cores belong to the network or to the loader's workers

_NEAR_SCALE = 1.08


class Augmentation:
    """Runs a pipeline over a batch. The seed alone decides the result, whichever worker does the work."""

    def __init__(self, pipeline: Any) -> None:
        """Takes an albumentations pipeline, one step or a list of them, or a file that `albumentations.save` wrote."""
        if isinstance(pipeline, str | os.PathLike):
            pipeline = _load(Path(pipeline).expanduser())
        steps = pipeline if isinstance(pipeline, list) else [pipeline]
        if not all(isinstance(step, A.BaseCompose | A.BasicTransform) for step in steps):
            raise CytolabError("augmentation is not an albumentations pipeline; give one, or the file that it saved")
        self.pipeline = pipeline if isinstance(pipeline, A.Compose) else A.Compose(steps)

    def __call__(self, images: np.ndarray, seed: int) -> np.ndarray:
        """Channels beyond the colours are masks, and move with them."""
        self.pipeline.set_random_seed(seed)
        return np.stack([self._change(image) for image in images])

    def _change(self, image: np.ndarray) -> np.ndarray:
        if image.shape[2] > 3:
            return np.dstack([*self.pipeline(image=image[..., :3].copy(), mask=image[..., 3:].copy()).values()])
        changed = self.pipeline(image=image)["image"]
        if (changed.shape, changed.dtype) != (image.shape, image.dtype):
            raise CytolabError(
                f"the augmentation turns {image.shape} uint8 pixels into {tuple(changed.shape)} {changed.dtype}; "
                "leave out Normalize, ToTensorV2 and any resizing, which cytolab does itself"
            )
        return changed


class OtherLaboratory(A.ImageOnlyTransform):
    """The same cells under another stain, lamp and focus. Dyes add up as optical densities, so those are mixed."""

    def __init__(self, strength: float, p: float) -> None:
        super().__init__(p=p)
        self.strength = strength

    def get_params(self) -> dict[str, Any]:
        def spread(low: float, high: float, *shape: int) -> Any:
            return self.strength * self.random_generator.uniform(low, high, shape or None)

        mixing = spread(-0.2, 0.2, 3, 3)
        np.fill_diagonal(mixing, np.exp(spread(-0.3, 0.3, 3)))
        focus = self.random_generator.choice([-1, 0, spread(0.5, 2)], p=[0.3, 0.4, 0.3])
        return {
            "mixing": mixing * np.exp(spread(-0.7, 0.3)),
            "contrast": np.exp(spread(-0.4, 0.4)),
            "lamp": 255 * np.exp(spread(-0.3, 0.05, 3)),
            "focus": focus,
            "blur": spread(0.7, 1.8) / 112,
        }

    def apply(self, img: np.ndarray, *_: Any, **drawn: Any) -> np.ndarray:
        white = np.quantile(img[::4, ::4].reshape(-1, 3), 0.97, axis=0).clip(min=75)
        densities = np.log(white / np.arange(256).clip(min=2)[:, None]).astype(np.float32)
        density = cv2.max(cv2.transform(cv2.LUT(img, densities[None]), drawn["mixing"]), (1e-3,) * 3)
        usual = float(np.mean(cv2.mean(density)[:3])) + 0.05
        light = cv2.exp(cv2.pow(density * (1 / usual), drawn["contrast"]) * -usual) * drawn["lamp"].astype(np.float32)
        if focus := drawn["focus"]:  # −1 blurs, and above 0 sharpens
            blurred = cv2.GaussianBlur(light, (0, 0), drawn["blur"] * len(img))
            light = cv2.addWeighted(light, 1 + focus, blurred, -focus, 0)
        return light.clip(0, 255).astype(np.uint8)


def for_finding(stain: float) -> Augmentation:
    linear = {"mask_interpolation": cv2.INTER_LINEAR, "border_mode": cv2.BORDER_REFLECT_101}
    warp = A.Affine((0.8, 1.3), rotate=(-180, 180), keep_ratio=True, p=0.5, **linear)
    return Augmentation([A.D4(), warp, OtherLaboratory(0.6 * stain, p=0.5 * bool(stain))])


def for_classes(stain: float, foreign_share: float, scale_range: float) -> Augmentation:
    """Cells have no upright. Some stay much as they are at home, and the others are made to look foreign."""

    def turn(most: float, p: float) -> Any:
        moves = {"rotate": (-180, 180), "keep_ratio": True, "balanced_scale": True}
        return A.Affine((1 / most, most), (-0.05, 0.05), border_mode=cv2.BORDER_REFLECT_101, p=p, **moves)

    colour = A.ColorJitter(0.15 * stain, 0.15 * stain, 0.2 * stain, 0.03 * stain, p=0.8 if stain else 0)
    # Resampling blurs chromatin, so half of these stay as sharp as the images at prediction.
    home = A.Sequential([turn(_NEAR_SCALE, 0.5), colour], p=1 - foreign_share)
    foreign = A.Sequential(
        [turn(max(scale_range, _NEAR_SCALE), 1), OtherLaboratory(stain, p=bool(stain))], p=foreign_share
    )
    return Augmentation([A.D4(), A.OneOf([home, foreign], p=1)])


def for_outlines() -> Augmentation:
    """Crops stay framed much as they came, because the wanted cell is the central one."""
    linear = {"mask_interpolation": cv2.INTER_LINEAR, "border_mode": cv2.BORDER_REPLICATE}
    warp = A.Affine((0.93, 1.07), (-0.025, 0.025), rotate=(-3, 3), shear=(-3, 3), p=1, **linear)
    return Augmentation([A.D4(), warp, A.RandomGamma((77, 130), p=1), A.RandomToneCurve(0.08, per_channel=True, p=1)])


def _load(path: Path) -> Any:
    try:
        return A.load(path, "json" if path.suffix.lower() == ".json" else "yaml")
    except Exception as error:  # a parser's, or any step's
        cause = " ".join(str(error).split())
        raise CytolabError(f"{path} is not a pipeline ({cause}); write it with albumentations.save") from None
