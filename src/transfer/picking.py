"""Of many cells with no labels, the few that stand best for the rest."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from ..data.classes import NO_CELL
from ..data.reading.images import read_rgb
from ..data.reading.tables import write_table
from ..errors import CytolabError
from ..hardware import best_device
from ..inference.classifier import load
from ..models.checks import require_count
from ..outputs import new_folder
from ..review.page import write_review

_MOST_CONSIDERED = 1000


def pick(settings: dict[str, Any]) -> pd.DataFrame:
    """Writes `to_label.csv`, and `review.html` to label them in."""
    require_count("pick", count := settings["pick"], 2)
    classifier, root = load(settings["run"]), settings["data"]["root"]
    classifier.device = best_device(settings["accelerator"])
    if classifier.columns:
        raise CytolabError(f"{settings['run']} was trained on a table; pick works on images, so label any rows")
    with new_folder(settings["output"]) as folder:
        samples = classifier.read(root, settings["data"]["skip_broken"])
        samples = samples.take(samples.table.drop_duplicates("digest").sort_values("digest").index[:_MOST_CONSIDERED])
        vectors = np.nan_to_num(classifier.embed(samples))
        vectors = (vectors - vectors.mean(0)) / (vectors.std(0) + 0.1 * vectors.std(0).mean() + 1e-9)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
        calls = classifier.score(samples)
        chosen = _typical(vectors, calls["predicted"], count)
        calls = calls.iloc[chosen].assign(picture=list(map(read_rgb, samples.table["path"].iloc[chosen])))
        calls = calls.sort_values(["predicted", "image"], ignore_index=True)
        table = calls[["image"]].assign(label="", suggestion=calls["predicted"])
        write_table(table, folder / "to_label.csv")
        cards = calls.assign(
            row=calls.index, category=calls["predicted"], caption=calls["image"], suggestion=calls["predicted"]
        )
        notes = [
            "The suggestions are the model's, and are often wrong in a new laboratory. Label each cell, and download."
        ]
        choices = [name for name in classifier.classes if name != NO_CELL]
        write_review(
            folder / "review.html", "Cells to label", cards, table[["image"]].assign(label=None), choices, notes=notes
        )
    print(
        f"Label the {len(table)} cells of {folder / 'review.html'} or of {folder / 'to_label.csv'}. Then run: "
        f"cytolab adapt run={settings['run']} data.root={root} data.labels=FILE output=DIR"
    )
    return table


def _typical(vectors: np.ndarray, calls: pd.Series, count: int) -> list[int]:
    """The middles of clusters within each call. Calls share the picks by the roots of their sizes."""
    turns = (calls.groupby(calls).cumcount() + 0.5) / calls.map(calls.value_counts()) ** 0.5
    chosen = []
    for call, share in calls[turns.nsmallest(count).index].value_counts().items():
        rows = np.flatnonzero(calls == call)
        chosen += rows[np.unique(KMeans(share, random_state=0).fit_transform(vectors[rows]).argmin(0))].tolist()
    return chosen
