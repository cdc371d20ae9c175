"""Reading cell masks, however they are coloured."""

from pathlib import Path

import numpy as np

from ...errors import CytolabError
from .images import read_pixels

BACKGROUND, CYTOPLASM, NUCLEUS = 0, 1, 2


def read_cell_mask(path: Path | str, shape: tuple[int, ...]) -> np.ndarray:
    """BACKGROUND, CYTOPLASM and NUCLEUS for an image of `shape`, from Herlev's colours, 0/1/2 or 0/128/255."""
    pixels = read_pixels(path, labels=True)
    if pixels.shape[:2] != shape[:2]:
        raise CytolabError(
            f"{path} is {pixels.shape[1]}×{pixels.shape[0]} and its image {shape[1]}×{shape[0]}; save both at one size"
        )
    if pixels.ndim == 3 and (pixels[..., 1:] == pixels[..., :1]).all():
        pixels = pixels[..., 0]
    if pixels.ndim == 3:
        blue = np.where(pixels[..., :2].any(axis=2), 0, pixels[..., 2])
        if np.isin(blue, (0, 128, 255)).all() and (blue == 255).any():
            return (blue // 127).astype(np.uint8)
        pixels = read_pixels(path, palette_indices=True)
    if pixels.ndim == 2 and pixels.max() <= NUCLEUS:
        return pixels.astype(np.uint8)
    # Drawing tools leave a few in-between greys along the edges.
    if pixels.ndim == 2 and np.isin(pixels, (0, 127, 128, 255)).mean() > 0.9 and (pixels == 255).any():
        return np.digitize(pixels, (64, 192)).astype(np.uint8)
    raise CytolabError(
        f"{path} is not a cell mask; mark background, cytoplasm and nucleus as 0, 1, 2, as 0, 128, 255, "
        "or in Herlev's colours"
    )
