"""Placing a cell of any size on the square that a network sees."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

# ImageNet's mean colour, which a pretrained network sees as nothing.
PADDING = (124, 116, 104)
_STEPS = [100 * 2 ** (power / 2) for power in range(-8, 16)]


@dataclass(frozen=True)
class Frame:
    """Images of `reference` pixels or more fill the square. Smaller ones stay smaller, since size is evidence.

    With `zoom` above 1 the square shows only the middle of a large image.
    """

    size: int
    reference: float
    zoom: float = 1.0

    @classmethod
    def suited_to(cls, longer_sides: np.ndarray, size: int | None = None, zoom: float = 1.0, patch: int = 1) -> Frame:
        """A size that is not given is a whole number of the backbone's patches."""
        reference = float(np.quantile(longer_sides, 0.75))
        if (longer_sides > reference).any():  # in coarse steps, so that the folds of a data set can share a cache
            reference = float(round(min(_STEPS, key=lambda step: abs(np.log(step / reference)))))
        if size is None:
            size = 128 if np.median(longer_sides) >= 200 else 96 if reference > 64 else 64
            size = round(size / patch) * patch
        return cls(size, reference, zoom)

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        height, width = rgb.shape[:2]
        longer = max(height, width)
        scale = self.zoom * self.size / (longer * max(longer, self.reference)) ** 0.5
        shape = max(1, round(width * scale)), max(1, round(height * scale))
        square = Image.new("RGB", (self.size, self.size), PADDING)
        resized = Image.fromarray(rgb).resize(shape, Image.Resampling.BILINEAR)
        square.paste(resized, ((self.size - shape[0]) // 2, (self.size - shape[1]) // 2))
        return np.asarray(square)

    def recipe(self) -> dict[str, object]:
        """`__call__` in words, for programs that do without cytolab."""
        return {
            "size": self.size,
            "reference": self.reference,
            "zoom": self.zoom,
            "padding": PADDING,
            "steps": [
                "read as upright 8-bit sRGB; longer = max(width, height)",
                "scale = zoom * size / sqrt(longer * max(longer, reference))",
                "resize to w, h = max(1, round(width * scale)), max(1, round(height * scale)) with Pillow's BILINEAR",
                "paste at ((size - w) // 2, (size - h) // 2) on a size x size square of the padding colour",
                "stack as uint8 [batch, size, size, 3]",
            ],
        }
