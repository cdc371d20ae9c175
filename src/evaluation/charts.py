"""The report's charts and pictures."""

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


def svg(figure: Figure) -> str:
    buffer = io.StringIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def svg_url(text: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(text.encode()).decode()


def picture_url(rgb: np.ndarray, side: int = 192) -> str:
    picture, buffer = Image.fromarray(rgb), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(buffer, "JPEG", quality=92)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def with_heat(rgb: np.ndarray, heat: np.ndarray) -> np.ndarray:
    colours = matplotlib.colormaps["inferno"](heat)[..., :3] * 255
    return (0.5 * rgb.mean(axis=2, keepdims=True) + 0.5 * colours).astype(np.uint8)


def roc(scorer: Scorer, sensitivity: float | None, specificity: float | None) -> Figure:
    figure, axes = _chart("1 − specificity", "Sensitivity")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    everyone, palette = np.ones((1, len(scorer.truth))), matplotlib.colormaps["tab10"]
    curves = [
        (name, ranking, {"color": palette(k % 10), "linestyle": ("-", "--", "-.")[k // 10 % 3], "linewidth": 1.1})
        for k, (name, ranking) in enumerate(zip(scorer.classes, scorer.rankings, strict=True))
    ]
    if scorer.screening:
        curves = [*curves * (len(curves) > 2), ("Abnormal", scorer.screening, {"color": "black", "linewidth": 1.8})]
    lines, titles = [], []
    for name, ranking, style in curves:
        if 0 < ranking.positive.sum() < len(ranking.positive):
            false, true = ranking.curve(everyone)
            lines += axes.plot(false[0], true[0], **style)  # type: ignore[arg-type]
            titles.append(f"{name}, {ranking.area(everyone)[0]:.3f}")
    if sensitivity is not None and specificity is not None:
        lines += axes.plot(1 - specificity, sensitivity, "o", color=ORANGE)
        titles.append("The threshold")
    axes.legend(lines, titles, loc="lower right", frameon=False, fontsize=8 if len(lines) < 10 else 5.5)
    return figure


def froc(alarms: np.ndarray, sensitivities: np.ndarray, point: tuple[float, float]) -> Figure:
    figure, axes = _chart("Flags in each field with no abnormal mark", "Marked abnormal cells flagged")
    axes.step([0, *alarms], [0, *sensitivities], where="post", color=BLUE)
    axes.plot(*point, "o", color=ORANGE, label="The threshold")
    axes.set(xlim=(0, max(5, 2 * point[0])), ylim=(0, 1.02))
    axes.legend(loc="lower right", frameon=False)
    return figure


def confusion(counts: np.ndarray, names: list[str]) -> Figure:
    figure = Figure(figsize=(max(3.0, 0.42 * len(names)),) * 2)
    axes = figure.add_axes((0, 0, 1, 1), xlabel="Called", ylabel="True")
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center", color=colour)
    axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=45, ha="right")
    axes.set_yticks(np.arange(len(names)) + 0.5, names)
    axes.invert_yaxis()
    return figure


def calibration(scorer: Scorer) -> Figure:
    figure, axes = _chart("Probability of the likeliest class", "Share that was right")
    cells, sureness, rightness = (values[0] for values in scorer.reliability(np.ones((1, len(scorer.truth)))))
    used = cells > 0
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    sizes = 15 + 250 * cells[used] / max(cells.sum(), 1)
    axes.scatter(sureness[used] / cells[used], rightness[used] / cells[used], sizes, color=BLUE)
    return figure


def learning_curves(history: pd.DataFrame) -> Figure:
    figure, axes = _chart("Epoch", "Loss")
    for column, label, colour in (("train_loss", "Training", BLUE), ("val_loss", "Validation", ORANGE)):
        if column in history:
            for index, (_, rows) in enumerate(history.dropna(subset=column).groupby(["fold", "model"])):
                axes.plot(rows["epoch"], rows[column], ".-", color=colour, linewidth=1, label=None if index else label)
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True)
    axes.legend(frameon=False, fontsize=9)
    return figure


def _chart(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(3.6, 3.3))
    axes = figure.add_axes((0.17, 0.15, 0.8, 0.82), xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes
