"""`python -m benchmarks.audit`: how many of marrow's labels, swapped at random, the audit and cleanlab put on top."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

import cytolab
from cytolab.config import compose, plain
from cytolab.data.loading import load_samples
from cytolab.features.embeddings import Embeddings

from .harness import data_folder

SEEDS, SHARE = range(10), 0.05
PENALTIES = (10, 100, 1000)  # cleanlab is given the best of these, which flatters it


def main(scratch: Path) -> None:
    root, rows = data_folder() / "marrow", []
    clean = pd.read_csv(root / "labels.csv")
    truth, names = pd.factorize(clean["label"])
    for seed in SEEDS:
        random, given = np.random.default_rng(seed), truth.copy()
        swapped = random.choice(len(truth), round(SHARE * len(truth)), replace=False)
        given[swapped] = (truth[swapped] + random.integers(1, len(names), len(swapped))) % len(names)
        clean.assign(label=names[given]).to_csv(labels := scratch / "swapped.csv", index=False)
        row = {}
        for name, measure in (("cytolab", True), ("embeddings alone", False)):
            start, output = time.process_time(), scratch / f"{seed}-{measure}"
            found = cytolab.audit("bone_marrow", root, output, labels=labels, settings={"measure": measure})
            row[f"{name}, CPU s"] = time.process_time() - start
            top = found.query("problem == 'label'").nlargest(len(swapped), "score")["image"]
            row[name] = clean["image"][swapped].isin(top).mean()
        if not rows:
            vectors = StandardScaler().fit_transform(embeddings_of(root, clean["image"]))
        for penalty in PENALTIES:
            model = LogisticRegression(alpha=penalty, max_iter=300)
            quality = get_label_quality_scores(given, cross_val_predict(model, vectors, given, method="predict_proba"))
            row[f"cleanlab, penalty {penalty}"] = np.isin(quality.argsort()[: len(swapped)], swapped).mean()
        rows.append(row)
    table = pd.DataFrame(rows)
    print(pd.concat([table, table.agg(["mean"])]).round(3).to_markdown())


def embeddings_of(root: Path, images: pd.Series) -> np.ndarray:
    settings = plain(compose("audit", ["data=bone_marrow", f"data.root={root}", "output=unused"]))
    samples = load_samples(settings | {"fields": False})
    vectors = Embeddings.for_training(samples, settings).encode(samples, torch.device("cpu")).values
    return vectors[pd.Index(samples.table["image"]).get_indexer(images)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CYTOLAB_CACHE"] = f"{folder}/cache"  # so the first audit starts from nothing
        main(Path(folder))
