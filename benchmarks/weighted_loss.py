"""Xie and Xia's experiment, repeated on CRIC: plain loss, a·n², KNN and SVM at three training sizes.

python -m benchmarks.weighted_loss OUTPUT               # heads on a frozen ResNet-18: minutes on a CPU
python -m benchmarks.weighted_loss OUTPUT --fine-tune   # whole ResNets: for a GPU
python -m benchmarks.weighted_loss OUTPUT --sweep       # a and the under-call factor, on validation alone
"""

import argparse
import contextlib
import itertools
from pathlib import Path

import pandas as pd

from cytolab.evaluation.comparison import Tested, compare
from cytolab.evaluation.summary import shown
from cytolab.outputs import read_metrics
from cytolab.training.run_folder import AlreadyFinished

from .commands import quietly
from .harness import data_folder

SEEDS, SHARES = (0, 1, 2), (0.3, 0.65, 1.0)  # the paper's sizes stand as 0.30 : 0.64 : 1
FIGURES = {
    "top_class_sensitivity": "Abnormal not called Normal",
    "top_class_specificity": "Normal called Normal",
    "missed_at_90_specificity": "Missed at 90% specificity",
    "balanced_accuracy": "Balanced accuracy",
}


def train(output: Path, *settings: str) -> Path:
    folder = output / ",".join(settings).replace("model.", "")
    cric = [
        "data=tct",
        f"data.root={data_folder() / 'cric'}",
        "fold=all",
        "report=false",
        "embeddings.readout=backbone",
    ]
    with contextlib.suppress(AlreadyFinished):
        quietly("train", *cric, *settings, f"output={folder}")
    return folder


def weighted(a: float, under_call: float) -> list[str]:
    return ["model.loss=weighted", f"model.loss.a={a}", f"model.loss.under_call={under_call}"]


def sweep(output: Path, network: str) -> pd.DataFrame:
    rows = []
    for a, under_call in [(None, None), *itertools.product((1.0, 1.4, 1.8), (1, 2, 3))]:
        runs = [
            train(output, network, *(weighted(a, under_call) if a else []), f"seed={seed}", "test=false")
            for seed in SEEDS[:2]
        ]
        folds = pd.DataFrame(read_metrics(fold)["validation"] for run in runs for fold in run.glob("fold*"))
        means = {title: f"{folds[name].mean():.1%}" for name, title in FIGURES.items()}
        rows.append({"a": a or "plain loss", "Under-call": under_call or "", **means})
    return pd.DataFrame(rows)


def experiment(output: Path, network: str) -> pd.DataFrame:
    # As in the paper, the classes are drawn as they come. KNN and SVM do not depend on the seed.
    network_as_is = [network, "model.balance=0"]
    models = {
        "plain": (network_as_is, SEEDS),
        "a·n²": ([*network_as_is, *weighted(1.4, 1)], SEEDS),
        "KNN": (["model=knn", "model.inputs=embeddings"], SEEDS[:1]),
        "SVM": (["model=svm", "model.inputs=embeddings"], SEEDS[:1]),
    }
    rows = []
    for share in SHARES:
        tested = {
            name: [
                Tested.read(name, [train(output, *own, f"seed={seed}", f"split.train_share={share}")]) for seed in seeds
            ]
            for name, (own, seeds) in models.items()
        }
        for name, figures in compare(tested).set_index("metric").groupby("run", sort=False):
            rows.append(
                {
                    "Training share": f"{share:.0%}",
                    "Model": name,
                    **{title: _cell(figures.loc[key]) for key, title in FIGURES.items()},
                }
            )
    return pd.DataFrame(rows)


def _cell(row: pd.Series) -> str:
    if pd.isna(row["difference"]):
        return shown("", row["value"], (row["low"], row["high"]))
    return shown("", row["difference"], (row["difference_low"], row["difference_high"]), "+").replace("%", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--fine-tune", action="store_true")
    parser.add_argument("--sweep", action="store_true")
    options = parser.parse_args()
    work = sweep if options.sweep else experiment
    print(
        work(options.output, "model=resnet" if options.fine_tune else "model=probe").to_markdown(
            index=False, disable_numparse=True
        )
    )
