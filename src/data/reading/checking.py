"""Opening every image once before any work, to find the broken and the identical, and to settle their depth."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from tqdm import tqdm

from ...errors import CytolabError, some_of
from ...parallel import parallel_map
from ..samples import Samples
from .images import FORMAT_1, InMemory, UnreadableImage, read_picture, with_depth
from .images.depth import UNIT, own_depth, shared_depth

_NAMED_IN_FULL = 200


class _Inspected(NamedTuple):
    digest: str
    height: int
    width: int
    depth: int | None
    """Its own, if that is left to the data set."""
    share: float


def pixel_digest(rgb: np.ndarray) -> str:
    """The same for a picture in any lossless form."""
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(rgb).data, seed=rgb.shape[1])


def check_images(
    samples: Samples, skip_broken: bool, skip_key: str = "data.skip_broken", depth: int | None = None
) -> Samples:
    """Adds `digest`, `width` and `height`, and settles the depth. `depth` is the one that a model keeps."""
    samples, found = _settled(samples, depth)
    broken = {
        name: result for name, result in zip(samples.table["image"], found, strict=True) if isinstance(result, str)
    }
    if broken and (not skip_broken or len(broken) == len(found)):
        raise broken_images_error(broken, skip_key)
    digests, heights, widths, *_ = zip(*(result for result in found if not isinstance(result, str)), strict=True)
    samples = samples.take([not isinstance(result, str) for result in found])
    samples = replace(samples.having(digest=digests, width=widths, height=heights), skipped=broken)
    return samples.noting(f"Skipped {len(broken)} broken images: {some_of(broken, 20)}.") if broken else samples


def settle_depth(samples: Samples, depth: int | None = None) -> Samples:
    """For the commands that report broken images themselves."""
    return _settled(samples, depth)[0]


def depth_of(paths: Iterable[Path | InMemory]) -> int | None:
    """The depth that was settled for these images, for a model to keep."""
    depths = {getattr(path, "depth", None) for path in paths} - {None}
    return depths.pop() if len(depths) == 1 else None


def broken_images_error(broken: dict[str, str], skip_key: str) -> CytolabError:
    first, *others = broken
    also = f". Also unreadable: {some_of(others, _NAMED_IN_FULL)}" if others else ""
    return CytolabError(f"{broken[first]}{also}. {skip_key}=true skips and lists such files")


def _settled(samples: Samples, kept: int | None) -> tuple[Samples, list[_Inspected | str]]:
    """The paths of deep images that declare no depth are given one."""
    paths = samples.table["path"].tolist()
    if kept == FORMAT_1:
        paths = [with_depth(path, kept) for path in paths]
        return samples.having(path=paths), _inspect_all(paths)
    found: list[Any] = _inspect_all(paths)
    own = {row: result.depth for row, result in enumerate(found) if not isinstance(result, str) and result.depth}
    if not own:
        return samples, found
    depths = {row: kept for row in own if kept and own[row] <= kept}
    if depths:
        samples = samples.noting(_note(samples, own, depths, "as the training images were"))
    if rest := [row for row in own if row not in depths]:
        shared = shared_depth(np.array([own[row] for row in rest]), np.array([found[row].share for row in rest]))
        depths |= (settled := {row: shared or own[row] for row in rest})
        reason = "the least that holds them all" if shared else "as they plainly differ in depth"
        if kept:
            reason = f"as they do not fit the {kept} bits of the training images"
        samples = samples.noting(_note(samples, own, settled, reason))
    for row, depth in depths.items():
        paths[row] = with_depth(paths[row], depth)
    darker = [row for row in own if own[row] != depths[row]]
    for row, result in zip(darker, _inspect_all([paths[row] for row in darker]), strict=True):
        found[row] = result
    return samples.having(path=paths), found


def _note(samples: Samples, own: dict[int, int], depths: dict[int, int], reason: str) -> str:
    read = ", ".join(f"{count:,} as {depth}-bit" for depth, count in sorted(Counter(depths.values()).items()))
    dark = samples.table["image"].iloc[[row for row, depth in depths.items() if own[row] < depth]]
    also = f" Dark at that depth: {some_of(dark, 3)}; if from another camera, save as 8-bit." if len(dark) else ""
    return f"Of the images that declare no bit depth, read {read}, {reason}.{also}"


def _inspect_all(paths: Sequence[Path | InMemory]) -> list[_Inspected | str]:
    inspected = parallel_map(lambda row: _inspect(paths[row]), range(len(paths)), chunk=256)
    return list(tqdm(inspected, "Checking images", len(paths), leave=False, delay=2, disable=None))


def _inspect(path: Path | InMemory) -> _Inspected | str:
    try:
        picture = read_picture(path)
    except UnreadableImage as error:
        return str(error)
    depth, share = own_depth(picture.pixels) if picture.depth_is_open else (None, 1)
    rgb = picture.rgb8(getattr(path, "depth", None) or depth)
    return _Inspected(pixel_digest(rgb), rgb.shape[0], rgb.shape[1], None if depth == UNIT else depth, share)
