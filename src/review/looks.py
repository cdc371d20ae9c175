"""What a picture shows beside its cell: focus, contrast and background; and whether such things give the class away."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import cv2
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GroupKFold, cross_val_predict
from tqdm import tqdm

from ..data.reading.images import read_rgb
from ..parallel import parallel_map

BACKGROUND = [f"{part} {colour}" for part in ("rim", "glass") for colour in "RGB"]
_LONGEST, _MOST_PER_CLASS = 256, 1000
_LEAST_GAIN, _LEAST_DEVIATIONS = 0.15, 3


def measure_looks(paths: Sequence[Any]) -> pd.DataFrame:
    """`sharpness`, `contrast` and the BACKGROUND colours."""
    looks = parallel_map(lambda row: _looks(read_rgb(paths[row])), range(len(paths)), chunk=64)
    rows = list(tqdm(looks, "Judging images", len(paths), leave=False, delay=2, disable=None))
    return pd.DataFrame(rows, columns=["sharpness", "contrast", *BACKGROUND])


def shortcuts(table: pd.DataFrame) -> list[str]:
    """In words, how well a forest tells the class of other units' cells from one thing that is not the cell."""
    table = table.groupby("label").head(_MOST_PER_CLASS)
    clues = {
        "image size": table[["width", "height"]].assign(area=table["width"] * table["height"]),
        "file format": pd.get_dummies(table["image"].map(lambda name: PurePath(name).suffix.lower())),
        "background": table[BACKGROUND],
    }
    chance, units = 1 / table["label"].nunique(), table.groupby("label")["unit"].nunique()
    deviation = chance * np.sqrt((chance * (1 - chance) / units).sum())
    forest = RandomForestClassifier(50, min_samples_leaf=3, class_weight="balanced", random_state=0)
    folds, telling = GroupKFold(min(5, table["unit"].nunique())), {}
    for name, values in clues.items():
        calls = cross_val_predict(forest, values.to_numpy(float), table["label"], groups=table["unit"], cv=folds)
        right = (table["label"] == calls).groupby(table["label"]).mean().mean()
        if right - chance > max(_LEAST_GAIN * (1 - chance), min(_LEAST_DEVIATIONS * deviation, 0.8 * (1 - chance))):
            telling[name] = right
    notes = [
        f"The class can be told from {name} alone: {right:.0%} balanced accuracy, where chance is {chance:.0%}. "
        "A model may learn that in place of the cell."
        for name, right in telling.items()
    ]
    harmless = " or ".join(name for name in clues if name not in telling)
    return notes + [f"The class cannot be told from {harmless} alone."] * bool(harmless)


def _looks(rgb: np.ndarray) -> list[float]:
    if (shrink := _LONGEST / max(rgb.shape)) < 1:
        rgb = cv2.resize(rgb, [max(1, round(side * shrink)) for side in rgb.shape[1::-1]], interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY).astype(np.float32)
    finest, fine, coarse, coarsest = (cv2.GaussianBlur(grey, (0, 0), size) for size in (0.7, 1.4, 2.8, 5.6))
    # Fourth powers heed the strongest edges, and not the noise of the glass.
    edges, shapes = (np.square(np.square(band)).mean() + 1e-6 for band in (finest - fine, coarse - coarsest))
    rim = np.concatenate([rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]])
    return [np.log(edges / shapes) / 4, float(np.ptp(coarse)), *np.quantile(rim, [0.5, 0.9], axis=0).ravel()]
