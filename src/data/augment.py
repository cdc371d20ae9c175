"""Augmentation for cells. The only module that imports albumentations."""

import os

import numpy as np

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it calls the network

import albumentations as A
import cv2

cv2.setNumThreads(0)  # the images are small, and the cores belong to the network or to the loader's workers


class Augmentation:
    """Cells have no upright, and stains vary. Size is evidence, so it varies little."""

    def __init__(self, stain: float = 1.0) -> None:
        self.steps = A.Compose(
            [
                A.D4(),
                # Resampling blurs chromatin, so half the images stay as sharp as those at prediction.
                A.Affine(
                    scale=(0.92, 1.08),
                    keep_ratio=True,
                    translate_percent=(-0.05, 0.05),
                    rotate=(-180, 180),
                    border_mode=cv2.BORDER_REFLECT_101,
                    p=0.5,
                ),
                A.ColorJitter(0.15 * stain, 0.15 * stain, 0.2 * stain, 0.03 * stain, p=0.8 if stain else 0),
            ]
        )

    def __call__(self, images: np.ndarray, seed: int) -> np.ndarray:
        """The seed alone decides the result, whichever worker does the work."""
        self.steps.set_random_seed(seed)
        return np.stack([self.steps(image=image)["image"] for image in images])
