"""Bringing new images to the magnification of a model's training images. Size is evidence, so it is never guessed."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..data.reading.images import InMemory
from ..data.reading.pixel_size import read_pixel_size
from ..data.samples import Samples
from ..errors import CytolabError, some_of
from ..models.checks import require_number

_LEAST_SCALE, _MOST_SCALE = 0.02, 50


def scale_of(
    path: object, stated: float | None, trained: float | None, scale: float | None, pixel_size: float | None
) -> tuple[float, str]:
    """An image's µm per pixel over the training images', and where that came from. The last two are the user's."""
    for name, value in (("scale", scale), ("pixel_size", pixel_size)):
        require_number(name, value, optional=True)
    if scale:
        source = "as given"
    elif not trained:
        if pixel_size:
            raise CytolabError(
                "pixel_size cannot be used, as the model does not know its training images'; "
                "set scale to the new images' µm per pixel over theirs, or train with data.pixel_size"
            )
        lacking = "the training images' pixel size is unknown" + ", and the file states none" * (not stated)
        return 1.0, f"as {lacking}; set scale if the magnification differs"
    elif own := pixel_size or stated:
        scale = own / trained
        source = f"from {'pixel_size' if pixel_size else 'the pixel size in the file'} over {trained:g} µm in training"
    else:
        return 1.0, f"as the file states no pixel size; set pixel_size if it is not {trained:g} µm, as in training"
    if not _LEAST_SCALE <= scale <= _MOST_SCALE:
        raise CytolabError(
            f"the scale of {path} is {scale:g} ({source}), outside {_LEAST_SCALE} to {_MOST_SCALE}; "
            "set pixel_size in µm, or scale to its µm per pixel over the training images'"
        )
    return round(float(scale), 3), source


def scales_in_words(scales: Iterable[tuple[float, str]], things: str) -> list[str]:
    scales = list(scales)
    return [
        f"Scale: {some_of(dict.fromkeys(f'{own:.3g}' for own, origin in scales if origin == source))} "
        f"for {count:,} of {len(scales):,} {things}, {source}"
        for source, count in Counter(source for _, source in scales).items()
    ]


def with_resampling(
    samples: Samples, crops: Mapping[str, Any] | None, pixel_size: float | None, scale: float | None = None
) -> Samples:
    """Adds `resampling` to crops, if any of them is known to have another scale than those of training."""
    trained = (crops or {}).get("pixel_size")
    if crops is None or not (trained or pixel_size or scale):
        return samples
    scales = [
        scale_of(path, read_pixel_size(path) if isinstance(path, Path) else None, trained, scale, pixel_size)
        for path in samples.table["path"]
    ]
    if all(own == 1 for own, _ in scales):
        return samples
    return samples.having(resampling=[own for own, _ in scales]).noting("; ".join(scales_in_words(scales, "images")))


def at_training_scale(samples: Samples, crops: Mapping[str, Any]) -> Samples:
    """Windows of one size get that size again, round their middles; crops that fit their cells stay whole."""
    from ..data.fields.scenes import Scene, around

    def resampled(path: Any, scale: float) -> InMemory:
        scene = Scene(path)
        box = scene.box(scale)
        window = box if crops["fitted"] else around(box[2] / 2, box[3] / 2, crops["width"], crops["height"])
        return InMemory(str(path), scene.read(window, scale))

    return samples.having(path=list(map(resampled, samples.table["path"], samples.table["resampling"], strict=True)))
