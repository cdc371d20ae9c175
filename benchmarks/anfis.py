"""ANFIS beside neuro-fuzzy-toolbox and anfis-toolbox, as a whole command, and on a million rows."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.anfis_accuracy import herlev_sheet
from benchmarks.harness import Timing, data_folder, fastest, run_cytolab
from cytolab.models.anfis.learner import ANFISLearner


def _anfis_toolbox(x: np.ndarray, y: np.ndarray, rules: int, epochs: int) -> None:
    from anfis_toolbox import ANFISClassifier

    own_terms = [[rule] * x.shape[1] for rule in range(rules)]
    ANFISClassifier(n_mfs=rules, init="fcm", rules=own_terms, epochs=epochs, random_state=0).fit(x, y)


def _neuro_fuzzy_toolbox(x: np.ndarray, y: np.ndarray, rules: int, epochs: int, hybrid: bool) -> None:
    import neuro_fuzzy_toolbox as toolbox

    rows, inputs = torch.tensor(x), x.shape[1]
    model = toolbox.rule_reduced_ANFIS(inputs, rules, outputs=int(y.max()) + 1, output_type="softmax")
    # Its own start gives NaN on 20 inputs, so it gets wide bells at the first rows, free of charge.
    model.set_premises(
        torch.stack([torch.full((inputs, rules), 3.0), torch.ones(inputs, rules), rows[:rules].T + 0.01], 2)
    )
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(rows, torch.tensor(y)), batch_size=len(x))
    kind = (
        partial(toolbox.Hybrid_learning_algorithm, ridge_lambda=1.0)
        if hybrid
        else toolbox.Basic_optimizer_training_algorithm
    )
    with contextlib.redirect_stdout(io.StringIO()):
        kind(epochs, torch.nn.CrossEntropyLoss())(model, loader, verbose=False)


_PEERS = {
    "anfis-toolbox, Adam": _anfis_toolbox,
    "neuro-fuzzy-toolbox, hybrid": partial(_neuro_fuzzy_toolbox, hybrid=True),
    "neuro-fuzzy-toolbox, Adam": partial(_neuro_fuzzy_toolbox, hybrid=False),
}


def _fit(name: str, x: np.ndarray, y: np.ndarray, rules: int, epochs: int, target: str = "") -> Timing:
    scaled = (x - x.mean(0)) / x.std(0)
    ours = fastest(partial(ANFISLearner(rules=rules, epochs=epochs, patience=None).fit, x, y), 5)
    peers = {peer: fastest(partial(fit, scaled, y, rules, epochs), 2) for peer, fit in _PEERS.items()}
    peer = min(peers, key=peers.__getitem__)
    others = "; ".join(f"{other} {seconds:.2f} s" for other, seconds in peers.items() if other != peer)
    return Timing(f"ANFIS fit, {name}, {rules} rules, {epochs} epochs", ours, peer, peers[peer], target, others)


def _generated(rows: int, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(0).standard_normal((rows, inputs), np.float32)
    return x, np.digitize(x[:, 0] * x[:, 1] + x[:, 2], [-0.5, 0.5])


def fits() -> Iterator[Timing]:
    x, classes, folds = herlev_sheet()
    x, classes = x[folds != 0], classes[folds != 0]
    yield _fit("Herlev sheet, 2 classes", x, (classes > 3).astype(int), 4, 50, "5×")
    yield _fit("Herlev sheet, 7 classes", x, classes - 1, 4, 50, "5×")
    yield _fit("Herlev sheet, 7 classes", x, classes - 1, 4, 10)
    yield _fit("Herlev sheet, 7 classes", x, classes - 1, 12, 30)
    yield _fit("20,000 generated rows of 10", *_generated(20_000, 10), 6, 5)


def commands() -> Iterator[Timing]:
    herlev = data_folder() / "herlev"
    with tempfile.TemporaryDirectory() as folder:
        sheet = ("data=herlev_features", f"data.root={herlev / 'smear2005.zip'}", f"data.labels={herlev / 'folds.csv'}")
        seconds, _ = run_cytolab("train", "model=anfis", *sheet, "fold=all", f"output={folder}/folds")
        yield Timing("`train model=anfis`, Herlev sheet, five folds", seconds, target="under 15 s")

        x, y = _generated(1_000_000, 10)
        table = Path(folder, "million.csv")
        pd.DataFrame((x * 1000).astype(int)).add_prefix("x").assign(label=y).to_csv(table, index=False)
        settings = ("model.epochs=3", "data=table", f"data.root={table}", "report=false")
        seconds, memory = run_cytolab("train", "model=anfis", *settings, f"output={folder}/million")
        work = "`train model=anfis`, a million rows of 10, 12 rules, 3 epochs"
        yield Timing(work, seconds, target="bounded memory", note=f"{memory:.1f} GB at its peak")


def timings() -> Iterator[Timing]:
    yield from fits()
    yield from commands()
