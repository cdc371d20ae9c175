"""The report's pictures, as data URLs."""

import base64
import io
import warnings

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from .metrics import Scorer

BLUE, ORANGE, GREY = "#1f5fa8", "#d9641e", "#9aa3ad"
# Text stays text, so the browser finds fonts for any script, and a $ in a name is not a formula.
STYLE = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "svg.hashsalt": "cytolab"}


def svg_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def picture_url(rgb: np.ndarray) -> str:
    picture, buffer = Image.fromarray(rgb), io.BytesIO()
    picture.thumbnail((192, 192))
    picture.save(buffer, "JPEG", quality=92)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def with_heat(rgb: np.ndarray, heat: np.ndarray) -> np.ndarray:
    colours = matplotlib.colormaps["inferno"](heat)[..., :3] * 255
    return (0.5 * rgb.mean(axis=2, keepdims=True) + 0.5 * colours).astype(np.uint8)


def roc(scorer: Scorer, sensitivity: float | None, specificity: float | None) -> str:
    figure, axes = _chart("1 − specificity", "Sensitivity")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    everyone = np.ones((1, len(scorer.truth)))
    with np.errstate(invalid="ignore"):
        for ranking in [scorer.screening] if scorer.screening else scorer.rankings:
            false, true = ranking.curve(everyone)
            axes.plot(false[0], true[0], color=BLUE, alpha=1 if scorer.screening else 0.5)
    if sensitivity is not None and specificity is not None:
        axes.plot(1 - specificity, sensitivity, "o", color=ORANGE, label="The threshold, set on validation")
        axes.legend(loc="lower right", frameon=False, fontsize=9)
    return svg_url(figure)


def calibration(scorer: Scorer) -> str:
    figure, axes = _chart("Probability of the likeliest class", "Share that was right")
    cells, sureness, rightness = (values[0] for values in scorer.reliability(np.ones((1, len(scorer.truth)))))
    used = cells > 0
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    sizes = 15 + 250 * cells[used] / max(cells.sum(), 1)
    axes.scatter(sureness[used] / cells[used], rightness[used] / cells[used], sizes, color=BLUE)
    return svg_url(figure)


def learning_curves(history: pd.DataFrame) -> str:
    figure, axes = _chart("Epoch", "Loss")
    for column, label, colour in (("train_loss", "Training", BLUE), ("val_loss", "Validation", ORANGE)):
        if column in history:
            for index, (_, rows) in enumerate(history.dropna(subset=column).groupby(["fold", "model"])):
                axes.plot(rows["epoch"], rows[column], ".-", color=colour, linewidth=1, label=None if index else label)
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True)
    axes.legend(frameon=False, fontsize=9)
    return svg_url(figure)


def _chart(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.6, 3.3))
    axes = figure.add_axes((0.17, 0.15, 0.8, 0.82), xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes
