"""A crop as the outliner sees it: at one working size, as darkness, colour and fuzzy colour classes."""

from functools import cached_property

import cv2
import numpy as np
import torch

from ...models.fcm.algorithm import fuzzy_c_means
from ...models.fcm.steps import memberships
from .black import on_glass

SIDE = 128
"""The working image has the area of a square of this side; distances in the outliner are in its pixels."""
COLOUR_CLASSES = 12


class View:
    def __init__(self, rgb: np.ndarray) -> None:
        self.full_shape = height, width = rgb.shape[:2]
        zoom = SIDE / np.sqrt(height * width)
        self.shape = rows, columns = max(round(height * zoom), 16), max(round(width * zoom), 16)
        self.rgb = blur(resize(on_glass(rgb)[0], self.shape).astype(np.float32), 0.7)
        # Both stains absorb green the most. The offset keeps the noise of near-black pixels down.
        self.darkness = blur(-np.log(self.rgb @ np.array([0.2, 0.8, 0], np.float32) + 20), 0.8)
        self.lab = cv2.cvtColor(self.rgb / 255, cv2.COLOR_RGB2Lab) * np.array([1, 1.5, 1.5], np.float32)
        down, across = ((np.arange(count, dtype=np.float32) + 0.5) * 2 / count - 1 for count in self.shape)
        self.off_centre = np.hypot(down[:, None], across)
        """0 in the middle, and 1 on the ellipse that touches the frame."""
        self._middle = np.s_[rows // 4 : -rows // 4 : 3, columns // 4 : -columns // 4 : 3]

    @cached_property
    def colour_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The centres of fuzzy c-means in Lab, and each pixel's share in each of them (classes × pixels)."""
        sample = np.concatenate([self.lab[2::5, 2::5].reshape(-1, 3), self.lab[self._middle].reshape(-1, 3)])
        by_lightness = np.array_split(sample[sample[:, 0].argsort()], COLOUR_CLASSES)
        start = torch.from_numpy(np.stack([part.mean(axis=0) for part in by_lightness]))
        fit = fuzzy_c_means(torch.from_numpy(sample)[None], clusters=COLOUR_CLASSES, m=2, init=start, max_iter=10)
        centres = fit.centres[0].float()
        shares = memberships(torch.from_numpy(self.lab.reshape(-1, 3)), centres, m=2).numpy() ** 2
        return centres.numpy(), shares / shares.sum(axis=0)

    def purpleness(self) -> float:
        """How much more green than red and blue the darkest tenth of the middle absorbs, as an optical density."""
        white = np.percentile(self.rgb[::3, ::3].reshape(-1, 3), 97, axis=0)
        middle = self.off_centre < 0.6
        chromatin = self.rgb[middle & (self.darkness >= np.percentile(self.darkness[middle], 90))]
        red, green, blue = optical_density(np.median(chromatin, axis=0), white)
        return float(green - (red + blue) / 2)

    def is_open(self) -> bool:
        """Whether the glass of the corners also shows well inside the frame."""
        corners, ring = self.off_centre > 1.05, (self.off_centre > 0.6) & (self.off_centre < 0.85)
        return bool(abs(np.percentile(self.lab[corners, 0], 85) - np.percentile(self.lab[ring, 0], 85)) < 1)

    def at_full_size(self, polygon: np.ndarray) -> np.ndarray:
        return (polygon + 0.5) * np.divide(self.full_shape, self.shape)[::-1] - 0.5


def resize(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    shrinks = shape[0] * shape[1] < image.shape[0] * image.shape[1]
    return cv2.resize(image, (shape[1], shape[0]), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def optical_density(rgb: np.ndarray, white: np.ndarray) -> np.ndarray:
    """Of each colour. The offset keeps the noise of near-black pixels down."""
    return np.log((white.astype(np.float32) + 10) / (rgb + np.float32(10)))


def steepness(image: np.ndarray) -> np.ndarray:
    return cv2.magnitude(cv2.Sobel(image, -1, 1, 0), cv2.Sobel(image, -1, 0, 1))


def depth_in(region: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest one outside the region."""
    return cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 3)


def grown(region: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(region.view(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)).view(bool)


def opened(region: np.ndarray, width: int) -> np.ndarray:
    """The region less whatever is narrower than `width`."""
    return cv2.morphologyEx(region.view(np.uint8), cv2.MORPH_OPEN, np.ones((width, width), np.uint8)).view(bool)


def parts_of(region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's part, numbered from 1, and the area of each number, with none for number 0."""
    _, parts, statistics, _ = cv2.connectedComponentsWithStats(region.view(np.uint8))
    areas = statistics[:, cv2.CC_STAT_AREA]
    areas[0] = 0
    return parts, areas


def centre_and_radius(region: np.ndarray) -> tuple[np.ndarray, float]:
    """The centroid as x, y, and the radius of a disc of the same area."""
    moments = cv2.moments(region.view(np.uint8))
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"], float(np.sqrt(moments["m00"] / np.pi))
