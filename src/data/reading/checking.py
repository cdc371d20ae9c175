"""Opening every image once before any work, to find the broken and the identical."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import xxhash
from tqdm import tqdm

from ...errors import CytolabError, some_of
from ...parallel import parallel_map
from ..samples import Samples
from .images import UnreadableImage, read_rgb

_NAMED_IN_FULL = 200


def pixel_digest(rgb: np.ndarray) -> str:
    """The same for a picture in any lossless form."""
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(rgb).data, seed=rgb.shape[1])


def check_images(samples: Samples, skip_broken: bool, skip_key: str = "data.skip_broken") -> Samples:
    """Adds `digest`, `width` and `height`."""
    paths = samples.table["path"].tolist()
    inspected = parallel_map(lambda row: _inspect(paths[row]), range(len(paths)), chunk=256)
    found = list(tqdm(inspected, "Checking images", len(paths), leave=False, delay=2, disable=None))
    broken = {
        name: result for name, result in zip(samples.table["image"], found, strict=True) if isinstance(result, str)
    }
    if broken and (not skip_broken or len(broken) == len(found)):
        raise broken_images_error(broken, skip_key)
    digests, heights, widths = zip(*(result for result in found if not isinstance(result, str)), strict=True)
    samples = samples.take([not isinstance(result, str) for result in found])
    samples = replace(samples.having(digest=digests, width=widths, height=heights), skipped=broken)
    return samples.noting(f"Skipped {len(broken)} broken images: {some_of(broken, 20)}.") if broken else samples


def broken_images_error(broken: dict[str, str], skip_key: str) -> CytolabError:
    first, *others = broken
    also = f". Also unreadable: {some_of(others, _NAMED_IN_FULL)}" if others else ""
    return CytolabError(f"{broken[first]}{also}. {skip_key}=true skips and lists such files")


def _inspect(path: Path) -> tuple[str, int, int] | str:
    try:
        rgb = read_rgb(path)
    except UnreadableImage as error:
        return str(error)
    return pixel_digest(rgb), rgb.shape[0], rgb.shape[1]
