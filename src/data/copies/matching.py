"""Whether two pictures show one piece of a slide: keypoints propose how one lies on the other, and pixels decide."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

# The pictures are too small for OpenCV's threads, and its pool does not survive a fork.
cv2.setNumThreads(0)

_SIDE = 128
_KEYPOINTS, _MATCHES_TRIED, _FEWEST_MATCHES = 64, 40, 4
_LEAST_OVERLAP = 1 / 3
_MOST_ZOOM, _MOST_STRETCH = 3, 2
_FEWEST_GREYS, _LEAST_TEXTURE = 8, 0.01
_LEAST_AGREEMENT = 0.6  # unrelated cells reach about 0.45


def _waves() -> tuple[np.ndarray, np.ndarray]:
    """The slow waves over SIFT's 4×4 places and 8 directions: those that a mirror keeps, and those that it negates."""
    places = np.cos(np.outer(range(3), np.arange(4) + 0.5) * np.pi / 4)
    turns = np.outer([1, 2], range(8)) * np.pi / 4
    waves = np.kron(np.kron(places, places), np.vstack([np.ones(8), np.cos(turns), np.sin(turns)]))[1:]
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    mirrored = waves.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)].reshape(waves.shape)
    kept = (waves * mirrored).sum(axis=1) > 0
    return waves[kept], waves[~kept]


_EVEN, _ODD = _waves()
EVEN = len(_EVEN)
"""So many of a descriptor's first numbers are the same in a mirror image; the rest change sign."""


@dataclass(frozen=True, slots=True)
class Sketch:
    """What is kept of a picture, in about 8 kB. Each keypoint has a place and an arrow (its size and direction)."""

    thumbnail: bytes
    places: np.ndarray
    arrows: np.ndarray
    descriptors: np.ndarray

    @classmethod
    def of(cls, rgb: np.ndarray) -> Sketch:
        grey: Any = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
        left, top, width, height = cv2.boundingRect(cv2.inRange(grey, int(grey[0, 0]) - 1, int(grey[0, 0]) + 1) ^ 255)
        grey = grey[top : top + height, left : left + width] if width else grey  # less any padding
        drawn = np.count_nonzero(np.bincount(grey.ravel())) < _FEWEST_GREYS  # flat shapes all fit one another
        scale = _SIDE / np.sqrt(grey.size)
        size = [min(max(round(side * scale), _SIDE // 4), _SIDE * 4) for side in grey.shape[::-1]]
        grey = cv2.resize(grey.astype(np.float32), size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
        grey = cv2.normalize(grey, grey, 0, 255, cv2.NORM_MINMAX).round().astype(np.uint8)
        sift = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=0.005, enable_precise_upscale=True)
        points, histograms = ((), np.empty(0)) if drawn else sift.detectAndCompute(grey, None)
        x, y, length, angle = np.reshape([(*point.pt, point.size, point.angle) for point in points], (-1, 4)).T
        descriptors = np.sqrt(histograms if points else np.empty((0, 128))) @ np.vstack([_EVEN, _ODD]).T
        descriptors *= 127 / (np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-9)
        return cls(
            cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes(),
            (x + 1j * y).astype(np.complex64),
            (length * np.exp(1j * np.radians(angle))).astype(np.complex64),
            descriptors.round().astype(np.int8),
        )


def likeness(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each descriptor with each, and a number that is negative where they are more alike in a mirror."""
    first, second = first.astype(np.float32), second.astype(np.float32)
    handedness = first[:, EVEN:] @ second[:, EVEN:].T
    alike = first[:, :EVEN] @ second[:, :EVEN].T
    alike += np.abs(handedness)
    return alike, handedness


def agreement(first: Sketch, second: Sketch) -> float:
    """For copies, the correlation of their fine detail where they overlap; otherwise 0."""
    if (warp := _placement(first, second)) is None:
        return 0
    ours, theirs = (
        np.asarray(cv2.imdecode(np.frombuffer(own.thumbnail, np.uint8), cv2.IMREAD_GRAYSCALE), np.float32)
        for own in (first, second)
    )
    halving = np.array([1, 1, 0.5], np.float32)
    coarse = _detail(cv2.pyrDown(ours)), _detail(cv2.pyrDown(theirs))
    steps, everywhere = (cv2.TERM_CRITERIA_COUNT + cv2.TERM_CRITERIA_EPS, 8, 3e-3), np.ones(coarse[1].shape, np.uint8)
    try:
        warp = cv2.findTransformECC(*coarse, warp * halving, cv2.MOTION_AFFINE, steps, everywhere, 1)[1] / halving
    except cv2.error:  # it does not converge on unlike pictures
        return 0
    size, back = ours.shape[::-1], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    shared = cv2.warpAffine(np.ones_like(theirs), warp, size, flags=back) > 0.99
    most, least = np.linalg.svdvals(warp[:, :2])
    if shared.mean() * max(1, most * least) < _LEAST_OVERLAP or most > _MOST_STRETCH * least or not shared.any():
        return 0
    a, b = _detail(ours), _detail(cv2.warpAffine(theirs, warp, size, flags=back, borderMode=cv2.BORDER_REPLICATE))
    ab, aa, bb = (cv2.blur(product * shared, (15, 15))[shared] for product in (a * b, a * a, b * b))
    # Blank glass, filled corners and smooth outlines would fit many pictures, and count for little.
    texture = np.minimum(cv2.cornerMinEigenVal(a, 11), cv2.cornerMinEigenVal(b, 11))[shared]
    if texture.sum() < _LEAST_TEXTURE * a.size:
        return 0
    score = float(np.average(ab / np.sqrt(np.abs(aa * bb) + 1e-6), weights=texture))
    return score if score >= _LEAST_AGREEMENT else 0


def _placement(first: Sketch, second: Sketch) -> np.ndarray | None:
    """Each match proposes a flip, turn, zoom and shift. Gives the affine map of the one that most others agree with."""
    alike, handedness = likeness(first.descriptors, second.descriptors)
    ours = np.argsort(-alike.max(axis=1), kind="stable")[:_MATCHES_TRIED]
    theirs = alike.argmax(axis=1)[ours]
    mirrored = handedness[ours, theirs] < 0
    start, arrows = (np.where(mirrored, z.conj(), z) for z in (first.places[ours], first.arrows[ours]))
    end, turn = second.places[theirs], (second.arrows[theirs] / arrows)[:, None]
    reach = turn * (start - start[:, None])
    agree = (abs(end - end[:, None] - reach) < 2 + 0.25 * abs(reach)) & (abs(turn.T / turn - 1) < 0.4)
    agree &= (mirrored == mirrored[:, None]) & (abs(np.log(abs(turn))) < np.log(_MOST_ZOOM))
    best = (agree & (abs(reach) > 3)).sum(axis=1).argmax()
    ends = [z[agree[best]] for z in (start, end)]
    if (matches := min(len(set(z.tolist())) for z in ends)) < _FEWEST_MATCHES:
        return None
    fit = cv2.estimateAffine2D if matches > _FEWEST_MATCHES else cv2.estimateAffinePartial2D
    source, target = (z.view(np.float32).reshape(-1, 2) for z in ends)
    warp = fit(source, target, ransacReprojThreshold=2.5, maxIters=50)[0]
    return None if warp is None else (warp * [1, -1 if mirrored[best] else 1, 1]).astype(np.float32)


def _detail(grey: np.ndarray) -> np.ndarray:
    """Texture at even contrast, so that faint chromatin counts as much as the outline that all round nuclei share."""
    band = cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 2.5)
    return band / np.sqrt(cv2.blur(band * band, (7, 7)) + 1.5**2)
