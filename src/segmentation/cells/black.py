"""Black round a cell, which would pass for its nucleus: the padding of a crop, or the ground that it was cut out on."""

import cv2
import numpy as np

_BLACK, _NEARLY_BLACK = 7, 40  # in the brightest channel; JPEG leaves the second beside an edge
_GLASS = 240
_SQUARE = np.ones((3, 3), np.uint8)


def on_glass(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The image with no black round it; and, if cells were cut out along their own outlines, where they are."""
    if min(side.max(axis=1).min() for side in (rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1])) > _BLACK:
        return rgb, None
    shown = _shown(rgb.max(axis=2))
    if shown.all() or not shown.any():
        return rgb, None
    if _is_window(shown):  # the picture goes on as it ends
        nearest = cv2.distanceTransformWithLabels(1 - shown, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1]
        return rgb[shown > 0][nearest - 1], None
    glass = np.maximum(np.percentile(rgb[shown > 0], 99, axis=0), _GLASS).astype(np.uint8)
    return np.where(shown[..., None], rgb, glass), shown.view(bool)


def _shown(brightness: np.ndarray) -> np.ndarray:
    """1 but on the black that reaches the frame, and on the pixels beside it that are blended with it."""
    parts: np.ndarray = cv2.connectedComponents((brightness <= _NEARLY_BLACK).view(np.uint8))[1]
    areas = np.bincount(parts.ravel())
    black = np.bincount(parts[brightness <= _BLACK], minlength=len(areas)) > areas / 2
    at_frame = np.isin(np.arange(len(areas)), np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]]))
    ground = (black & at_frame)[parts].view(np.uint8)
    blended = (cv2.dilate(ground, _SQUARE, iterations=2) > 0) & (brightness < 0.75 * cv2.dilate(brightness, _SQUARE))
    return cv2.morphologyEx(1 - (ground | blended), cv2.MORPH_OPEN, _SQUARE)


def _is_window(shown: np.ndarray) -> bool:
    """Whether it is a rectangle, turned or not, or an eyepiece's circle, as far as the frame lets that be seen."""
    points, area = cv2.findNonZero(shown), cv2.countNonZero(shown)
    if area == np.prod(cv2.boundingRect(points)[2:]):
        return True
    height, width = shown.shape
    if area < 0.7 * min(height, width) ** 2:
        return False
    # The sides of a turned crop and the rim of an eyepiece are exact to a pixel, which no cell's outline is.
    contour = max(cv2.findContours(shown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    corners = cv2.approxPolyDP(contour, 1.5, closed=True)
    edge = contour[:, 0][((contour[:, 0] > 0) & (contour[:, 0] < (width - 1, height - 1))).all(axis=1)]
    radii = np.linalg.norm(edge - ((width - 1) / 2, (height - 1) / 2), axis=1)
    return len(corners) <= 8 or not len(edge) or float(radii.std()) < 0.7
