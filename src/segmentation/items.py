"""The images of a segmenting job, each with its truth and the place of its mass."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..data.reading.sources import match_masks, open_root
from ..errors import CytolabError
from .job import Item
from .regions.mass_locations import BOX, POINT, MassLocation, checked_location, read_locations


def items_of(images: dict[str, Path], truths: dict[str, list[Path]], settings: Mapping[str, Any]) -> list[Item]:
    locations = _mass_locations(settings, list(images))
    return [Item(name, path, truths.get(name, ()), locations.get(name)) for name, path in images.items()]


def without_regions(place: str, key: str = "input") -> tuple[str, str | None]:
    """A folder of `images` and `regions`, as BSDS is laid out, has its truth in the second."""
    root = open_root(str(place), key)
    if (root / "images").is_dir() and (root / "regions").is_dir():
        return str(root / "images"), str(root / "regions")
    return str(place), None


def truths_in(images: dict[str, Path], place: str | None) -> dict[str, list[Path]]:
    if not place:
        return {}
    root = open_root(str(place), "truth")
    if root.is_file() and len(images) == 1 and not root.samefile(*images.values()):
        return {name: [root] for name in images}
    return match_masks(images, str(place), "truth")


def _mass_locations(settings: Mapping[str, Any], names: list[str]) -> dict[str, MassLocation]:
    given = [key for key in ("box", "point", "marks") if settings.get(key) is not None]
    if len(given) > 1:
        raise CytolabError(f"{' and '.join(given)} each say where the mass is; give only one")
    if not given:
        return {}
    if (key := given[0]) == "marks":
        return read_locations(str(settings[key]), names)
    if len(names) > 1:
        raise CytolabError(f"{key} is for one image, and there are {len(names):,}; list each one's in marks=CSV")
    return {names[0]: checked_location(key, settings[key], BOX if key == "box" else POINT)}
