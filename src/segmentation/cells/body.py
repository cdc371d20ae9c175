"""Finding the cytoplasm round a nucleus.

Each fuzzy colour class counts for the cell as far as it is commoner inside the present outline than outside. The best
outline for that evidence replaces the present one, and the classes are counted again.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .nucleus import Nucleus
from .rays import Rays, fill, signed_root
from .view import View, centre_and_radius, depth_in, grown, parts_of


@dataclass(frozen=True)
class Membrane:
    """What a cell's edge is like: the weights of any change of colour, of brightening outwards, and of smoothness."""

    change: float
    brightening: float
    stiffness: float
    darkening: float
    """The cost of passing into something darker, which is likely to be a neighbour."""


def spread_cell(view: View, nucleus: Nucleus) -> np.ndarray:
    """The outline of an epithelial cell: thin, folded, and filling the crop unless glass shows where it ends."""
    glass = _likeness_to_glass(view, 8)
    outside = _colour_shares(view, view.off_centre > 1.1)
    against = (0.5 + (glass @ outside) ** 2) * glass
    in_frame = 0.5 * np.clip((1.05 - view.off_centre) * 4, -1, 1)

    def evidence(_: np.ndarray, inside: np.ndarray) -> np.ndarray:
        return _by_pixel(view, 0.8 * (inside - outside) / (inside + outside + 0.05) - against) + in_frame

    start = (view.off_centre < 0.9) | nucleus.region
    return _settle(view, nucleus, start, evidence, Membrane(0.005, 0.01, 0.025, 0.001), rounds=2)


def compact_cell(view: View, nucleus: Nucleus) -> np.ndarray:
    """The outline of a blood or marrow cell: rounded, and close about its nucleus unless its colour says otherwise."""
    glass = _likeness_to_glass(view, 10)
    suspicion = 1.5 + 3 * _likeness_to_red_cells(view)
    lobes = fill(nucleus.outline, view.shape) | nucleus.region
    radius = centre_and_radius(lobes)[1]
    remoteness = 0.06 * depth_in(~nucleus.region) / radius

    def evidence(cell: np.ndarray, inside: np.ndarray) -> np.ndarray:
        outside = suspicion * _colour_shares(view, ~grown(cell, 3) & (view.off_centre > 0.6))
        return _by_pixel(view, (inside - outside) / (inside + outside + 0.08) * (1 - glass) - glass) - remoteness

    start = depth_in(~lobes) < 0.35 * radius
    return _settle(view, nucleus, start, evidence, Membrane(0.02, 0.025, 0.3, 0.002), rounds=3)


def lies_in_wide_cytoplasm(view: View, nucleus: Nucleus) -> bool:
    """An even stain on every side, further out than a blood cell reaches."""
    lobes = fill(nucleus.outline, view.shape) | nucleus.region
    distance = depth_in(~lobes) / centre_and_radius(lobes)[1]
    ring = view.lab[(distance > 0.5) & (distance < 1.3)][::3]
    if not len(ring):
        return False
    glass = view.lab.reshape(-1, 3)[view.lab[..., 0].argmax()]
    from_glass, unevenness = (np.linalg.norm(ring - colour, axis=1) for colour in (glass, np.median(ring, axis=0)))
    return bool(np.percentile(from_glass, 15) > max(20, 2 * np.percentile(unevenness, 75)) and ring[:, 0].mean() > 50)


def _settle(
    view: View,
    nucleus: Nucleus,
    cell: np.ndarray,
    evidence: Callable[[np.ndarray, np.ndarray], np.ndarray],
    membrane: Membrane,
    rounds: int,
) -> np.ndarray:
    distance = depth_in(~nucleus.region)
    parts, areas = parts_of((view.darkness > nucleus.level) & (distance > 2))
    other_nuclei = ((np.bincount(parts[view.off_centre > 0.85], minlength=len(areas)) > 0) & (areas > 0))[parts]
    own_colours = 0.3 * _colour_shares(view, nucleus.region)  # lobes that were missed belong to the cell too
    for _ in range(rounds):
        belongs = evidence(cell, _colour_shares(view, cell & ~nucleus.region) + own_colours).astype(np.float32)
        belongs[other_nuclei] = -1
        belongs[nucleus.region] = 2
        centre, radius = centre_and_radius(cell)
        rays = Rays(centre, 0.4 * radius, 2.2 * radius)
        inside = np.where(rays.beyond(view.shape), -2, rays.sample(belongs))
        slope = rays.slope(rays.sample(view.lab))
        clear = np.clip((rays.sample(distance) - 1.5) / 2, 0, 1)  # the nucleus's own edge is the strongest of all
        change = np.sqrt(np.minimum(np.linalg.norm(slope, axis=2), 180))
        edge = clear * (membrane.change * change + membrane.brightening * signed_root(slope[..., 0]))
        inside -= membrane.darkening * clear * np.clip(-slope[..., 0], 0, 180)
        outline = rays.best_outline(inside, edge, membrane.stiffness)
        cell = fill(outline, view.shape) | nucleus.region
    return outline


def _colour_shares(view: View, region: np.ndarray) -> np.ndarray:
    totals = view.colour_classes[1] @ region.ravel().astype(np.float32)
    return totals / (totals.sum() + 1e-6)


def _by_pixel(view: View, by_class: np.ndarray) -> np.ndarray:
    return (by_class.astype(np.float32) @ view.colour_classes[1]).reshape(view.shape)


def _likeness_to_glass(view: View, tolerance: float) -> np.ndarray:
    centres = view.colour_classes[0]
    return np.exp(-((centres - centres[centres[:, 0].argmax()]) ** 2).sum(axis=1) / tolerance**2)


def _likeness_to_red_cells(view: View) -> np.ndarray:
    """Haemoglobin takes out blue light, which most white cells' cytoplasm lets through."""
    centres, shares = view.colour_classes
    colours = shares @ view.rgb.reshape(-1, 3) / (shares.sum(axis=1, keepdims=True) + 1e-6) + 5
    _, green, blue = np.log(colours[centres[:, 0].argmax()] / colours).T
    return np.clip(4 * blue / np.maximum(green, 0.05) - 1, 0, 1)
