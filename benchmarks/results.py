"""`python -m benchmarks.results OUTPUT`: the table of docs/results.md. Finished runs in OUTPUT are used again."""

import sys
from dataclasses import dataclass
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd

from cytolab.data.classes import Classes
from cytolab.evaluation.comparison import Tested
from cytolab.evaluation.summary import figure, summarise
from cytolab.outputs import is_finished

from .commands import ROW_MODELS, quietly
from .harness import data_folder, herlev_settings

MODELS = {name: [f"model={name}"] for name in ("resnet_weighted", "probe", *ROW_MODELS)}
MODELS["best"] = ["experiment=best"]
MODELS["frozen_dino"] = [
    "model=probe",
    "embeddings.backbone=vit_small_patch14_dinov2.lvd142m",
    "embeddings.size=224",
    "embeddings.depth=0.67",
]
FIGURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}


@dataclass(frozen=True)
class Data:
    name: str
    settings: list[str]
    folds: int

    def runs(self, output: Path, model: str) -> list[Path]:
        folders = [output / self.name / model / f"fold{fold}" for fold in range(self.folds)]
        for fold, folder in enumerate(folders):
            if not is_finished(folder):
                words = [*MODELS[model], *self.settings, f"fold={fold}", f"output={folder}"]
                start = process_time()
                quietly("train", *words, "report=false", "join_copies=false")
                (folder / "seconds.txt").write_text(str(process_time() - start))
        return folders


def data_sets() -> dict[str, Data]:
    cric, sheet = ["data=tct", f"data.root={data_folder() / 'cric'}"], herlev_settings("herlev_features")
    marrow = ["data=bone_marrow", f"data.root={data_folder() / 'marrow'}"]
    return {
        "Herlev": Data("herlev", herlev_settings(), 5),
        "Herlev by cell": Data("by_cell", [*herlev_settings(), "data.use_groups=false", "data.use_folds=false"], 5),
        "CRIC": Data("cric", cric, 2),
        "marrow": Data("marrow", marrow, 2),
        "sheet": Data("sheet", sheet, 5),
        "sheet, 2 classes": Data("binary_sheet", [*sheet, "data.binary=true"], 5),
    }


def models_for(data: str) -> list[str]:
    more = {
        "Herlev": ["best", "resnet_weighted", "frozen_dino", "probe"],
        "CRIC": ["resnet_weighted", "probe"],
        "marrow": ["probe"],
    }
    return ["frozen_dino", "probe", "svm"] if data == "Herlev by cell" else [*more.get(data, ()), *ROW_MODELS]


def results(output: Path) -> pd.DataFrame:
    rows = []
    for name, data in data_sets().items():
        for model in models_for(name):
            runs = data.runs(output, model)
            tested = Tested.read(model, runs)
            metrics = summarise(tested.cells, tested.classes, tested.cells["group"])
            figures = {title: _short(metrics, key) for key, title in FIGURES.items()}
            seconds = np.median([float((run / "seconds.txt").read_text()) for run in runs])
            time = f"{seconds / 60:.0f} min" if seconds > 100 else f"{seconds:.0f} s" if seconds > 1 else "1 s"
            rows.append({"Data": name, "Model": f"`{model}`", **figures, "Two classes": _binary(tested), "Time": time})
    return pd.DataFrame(rows).replace("not defined", "")


def _binary(tested: Tested) -> str:
    """The accuracy of the call, counting only whether it is a normal class."""
    if not tested.classes.screens:
        return ""
    cells, suspicion = tested.cells, tested.classes.suspicion(tested.cells[tested.classes.probability_columns].values)
    sides = {name: "normal" if name in tested.classes.normal else "abnormal" for name in tested.classes.names}
    two = cells.replace({"label": sides, "predicted": sides}).assign(p_normal=1 - suspicion, p_abnormal=suspicion)
    return _short(summarise(two, Classes(["normal", "abnormal"], ["normal"]), cells["group"]), "accuracy")


def _short(metrics: dict, name: str) -> str:
    return figure(metrics, name).replace("%", "").replace(" to ", "–")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(results(Path(sys.argv[1])).to_markdown(index=False, disable_numparse=True))
