"""Finding the breast on a film, so that its background, labels and tape stay out of the clusters."""

import cv2
import numpy as np

from ..pictures import fitted, grey

_WORKING_SIDE = 512
_SKIN_LEVEL = 0.1  # of the way from the film's darkest to the tissue's usual brightness
_NARROWEST = 0.05  # of the film's longer side; what hangs on by less is cut off


def breast_area(image: np.ndarray) -> np.ndarray:
    """True on the largest broad bright region. A film that has no background is breast throughout."""
    film = cv2.medianBlur(grey(fitted(image, _WORKING_SIDE)).astype(np.float32), 5)
    darkest = np.percentile(film, 1)
    tissue = np.median(film[film >= min(film.mean(), film.max())])
    bright = (film >= darkest + _SKIN_LEVEL * (tissue - darkest)).view(np.uint8)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(_NARROWEST * max(film.shape)) | 1,) * 2)
    broad = cv2.morphologyEx(bright, cv2.MORPH_OPEN, disc, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    outlines = cv2.findContours(broad, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not outlines:
        return np.zeros(image.shape[:2], bool)
    breast = cv2.drawContours(np.zeros_like(broad), [max(outlines, key=cv2.contourArea)], -1, (255,), cv2.FILLED)
    breast = cv2.dilate(breast, disc) * bright | breast  # gives back the nipple and the corners that opening took
    return cv2.resize(breast, image.shape[1::-1], interpolation=cv2.INTER_LINEAR) > 127
