"""What every segmenter takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Segmentation:
    labels: np.ndarray
    figures: dict[str, float] = field(default_factory=dict)
    """The method's own figures, such as J and Vpc; they become columns of `metrics.csv`."""
    problem: str = ""
    """Why the image could not be outlined, if it could not."""


class Segmenter:
    outlines_cells = False
    """Whether labels are BACKGROUND, CYTOPLASM and NUCLEUS rather than unnamed regions."""

    def __call__(self, images: Sequence[np.ndarray]) -> list[Segmentation]:
        """Images are as `read_pixels` gives them, and may differ in size."""
        raise NotImplementedError
