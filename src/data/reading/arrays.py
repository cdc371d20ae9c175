"""Images as Python programs hold them: arrays, tensors, PIL images, lists of those or of paths, and data frames."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from ...errors import CytolabError
from ..samples import Samples
from .images import InMemory, pixels_of
from .labels import COLUMN_NAMES
from .tables import column_key

_CHANNELS = (1, 3, 4)


def samples_of_images(images: Any) -> Samples:
    """In the order given. A file is named by its path, and any other image by its place."""
    if isinstance(images, pd.DataFrame):
        columns = {column_key(name): name for name in images}
        if (column := next((name for name in ("path", *COLUMN_NAMES["image"]) if name in columns), None)) is None:
            raise CytolabError("the data frame has no images; add a column called image, with paths or arrays")
        images = images[columns[column]]
    several = isinstance(images, Iterable) and not isinstance(images, str) and not _is_one_image(images)
    sources = [_source(image, place) for place, image in enumerate(images if several else [images])]
    if not sources:
        raise CytolabError("there are no images; give one or more")
    return Samples(pd.DataFrame({"image": map(str, sources), "path": sources, "mask": None}))


def _is_one_image(value: Any) -> bool:
    shape: Any = getattr(value, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and (shape[2] in _CHANNELS or shape[0] in (1, 3)))


def _source(image: Any, place: int) -> Path | InMemory:
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser()
    if isinstance(image, Image.Image):
        return InMemory(str(place), pixels_of(ImageOps.exif_transpose(image)))
    if hasattr(image, "detach"):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if not (isinstance(image, np.ndarray) and _is_one_image(image) and image.size and image.dtype.kind in "uif"):
        found = f"{type(image).__name__} {getattr(image, 'shape', '')}".strip()
        raise CytolabError(f"image {place} is a {found}; give a path, a PIL image, or H×W, H×W×3 or 3×H×W numbers")
    if image.ndim == 3 and image.shape[2] not in _CHANNELS:
        image = np.moveaxis(image, 0, 2)
    if not 0 <= image.min() <= image.max() < np.inf:
        raise CytolabError(f"image {place} has negative or missing values; give its pixels as they were, unnormalised")
    overshot = image.dtype.kind == "f" and image.max() < 1.5  # resampling overshoots 1 a little
    return InMemory(str(place), image.clip(max=1) if overshot else image)
