"""`python -m benchmarks.results OUTPUT [MODEL ...]`: each classifier on each data set, as in docs/results.md.

Finished runs in OUTPUT are used again.
"""

import sys
from pathlib import Path

import pandas as pd

from cytolab.evaluation.results import is_finished, read_metrics
from cytolab.evaluation.summary import figure

from .commands import ROW_MODELS, quietly
from .harness import data_folder, herlev_settings

MODELS = {"best": "experiment=best"} | {name: f"model={name}" for name in ("resnet_weighted", "probe", *ROW_MODELS)}
FIGURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}


def data_sets() -> dict[str, list[str]]:
    sheet = [*herlev_settings("herlev_features"), "fold=all"]
    return {
        "Herlev": [*herlev_settings(), "fold=all"],
        "CRIC": ["data=tct", f"data.root={data_folder() / 'cric'}"],
        "marrow": ["data=bone_marrow", f"data.root={data_folder() / 'marrow'}"],
        "sheet": sheet,
        "sheet, 2 classes": [*sheet, "data.binary=true"],
    }


def results(output: Path, models: list[str]) -> pd.DataFrame:
    rows = []
    for data, settings in data_sets().items():
        for model in models:
            if data.startswith("sheet") and model not in ROW_MODELS:
                continue
            folder = output / data / model
            if not is_finished(folder):
                quietly("train", MODELS[model], *settings, "report=false", f"output={folder}")
            metrics = read_metrics(folder)
            figures = {
                title: figure(metrics, name).replace("%", "").replace(" to ", "–") for name, title in FIGURES.items()
            }
            rows.append({"Data": data, "Model": f"`{model}`", **figures})
    return pd.DataFrame(rows).replace("not defined", "")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print(results(Path(sys.argv[1]), sys.argv[2:] or list(MODELS)).to_markdown(index=False, disable_numparse=True))
