"""Pixels made fit to look at or to measure, and the pictures that `cytolab segment` writes."""

from pathlib import Path

import cv2
import numpy as np

from ..data.reading.images import to_rgb8
from ..storage import atomic

OVERLAY_SIDE = 1600
_PANEL_SIDE = 512
_CAPTION_HEIGHT = 28


def grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def fitted(image: np.ndarray, side: int, *, labels: bool = False) -> np.ndarray:
    """Shrunk, if need be, so that its longer side is `side`."""
    if (scale := side / max(image.shape[:2])) >= 1:
        return image
    size = [max(1, round(length * scale)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT if labels else cv2.INTER_AREA)


def overlay(image: np.ndarray, labels: np.ndarray, truth: np.ndarray | None = None) -> np.ndarray:
    """The image with each label but 0 tinted and outlined, and the truth outlined in white."""
    shown, labels = to_rgb8(fitted(image, OVERLAY_SIDE)), fitted(labels, OVERLAY_SIDE, labels=True)
    hues = np.arange(int(labels.max()) + 1) * 0.618 % 1 * 180  # golden-ratio steps keep neighbours apart
    hsv = np.stack([hues, np.full_like(hues, 220), np.full_like(hues, 255)], axis=1).astype(np.uint8)
    colours = cv2.cvtColor(hsv[None], cv2.COLOR_HSV2RGB)[0].take(labels, axis=0)
    picture = cv2.addWeighted(shown, 0.8, colours, 0.2, 0)
    cv2.copyTo(shown, (labels == 0).view(np.uint8), picture)
    cv2.copyTo(colours, (_borders(labels) & (labels > 0)).view(np.uint8), picture)
    if truth is not None:
        picture[_borders(fitted(truth, OVERLAY_SIDE, labels=True))] = 255
    return picture


def side_by_side(image: np.ndarray, results: dict[str, np.ndarray]) -> np.ndarray:
    """The image, and beside it each method's regions in their mean colours."""
    shown = to_rgb8(fitted(image, _PANEL_SIDE))
    panels = {"image": shown}
    for name, labels in results.items():
        small = fitted(labels, _PANEL_SIDE, labels=True)
        panels[name] = region_means(shown, small).astype(np.uint8)[small]
    scale = max(1, _PANEL_SIDE // max(shown.shape[:2]))
    captioned = []
    for name, panel in panels.items():
        panel = panel.repeat(scale, 0).repeat(scale, 1)
        margin = max(6, 200 - panel.shape[1])
        panel = np.pad(panel, ((_CAPTION_HEIGHT, 0), (0, margin), (0, 0)), constant_values=255)
        captioned.append(cv2.putText(panel, name, (4, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 1, cv2.LINE_AA))
    return np.hstack(captioned)


def region_means(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """labels × channels; 0 for a label that no pixel has."""
    flat, channels = labels.ravel(), image.reshape(labels.size, -1).T
    return np.stack([np.bincount(flat, channel) for channel in channels], 1) / np.bincount(flat).clip(1)[:, None]


def write_png(picture: np.ndarray, path: Path) -> None:
    encoded = cv2.imencode(".png", picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1]
    with atomic(path) as draft:
        draft.write_bytes(encoded.data)


def _borders(labels: np.ndarray) -> np.ndarray:
    """The pixels that have a lower label beside them."""
    return cv2.erode(labels, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) != labels
