"""Makes runs.zip. Run it in an empty folder, with cytolab installed from commit 7aa43c6."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch

from cytolab.commands.main import run
from cytolab.data.demo import write_cells
from cytolab.models import ANFIS, ANFISLearner, BPLearner, FuzzyART, FuzzyCMeans, saving
from cytolab.models.swarm import Swarm

NARROW = {"channels": [8, 8, 8, 8], "stem_width": 8}
ARGUMENTS = "{channels:[8,8,8,8],stem_width:8}"
CELLS = ["data=tct", "data.root=cells", "report=false", "trainer.max_epochs=2", "trainer.logger=false"]
FROZEN = ["embeddings.backbone=test_resnet", "embeddings.weights=w.pth", f"embeddings.backbone_arguments={ARGUMENTS}"]


def network(key):
    own = ["backbone=test_resnet", "pretrained=false", "size=32", "lr=0.01", f"backbone_arguments={ARGUMENTS}"]
    return [f"{key}.{setting}" for setting in own]


CLASSIFIERS = {
    "resnet_weighted": ["model=resnet_weighted", *network("model")],
    "resnet_anfis_head": ["model=resnet", "model.rules=2", *network("model")],
    "ensemble": ["model=ensemble", *network("model.members.network"), "model.members.embeddings.hidden=8", *FROZEN],
    "probe": ["model=probe", "model.hidden=8", *FROZEN],
    "anfis": ["model=anfis", "fold=all"],
    "anfis_thesis": ["experiment=anfis_thesis", "data.binary=true"],
    "bp_mlp": ["model=bp_mlp", "model.hidden=8", "features.masks=given"],
    "bp_paper": ["experiment=bp_paper"],
    "knn": ["model=knn"],
    "svm": ["model=svm"],
    "least_squares": ["model=least_squares", "data=table", "data.root=table.csv"],
}
SEGMENTERS = ["fcm_pso_ga", "fuzzy_art", "fuzzy_art_improved", "kmeans", "otsu", "watershed", "cell", "unet"]

Path("format1").mkdir()
os.chdir("format1")
write_cells(Path("cells"), 48)
torch.save(timm.create_model("test_resnet", **NARROW).state_dict(), "w.pth")
run(["features", "input=cells", "output=table.csv"])
for name, settings in CLASSIFIERS.items():
    run(["train", *CELLS, *settings, f"output=runs/{name}"])
    source = "table.csv" if name == "least_squares" else "cells"
    run(["predict", f"run=runs/{name}", f"input={source}", f"output=expected/{name}.csv"])
for name in SEGMENTERS:
    own = ["model.backbone=lcnet_035", "model.pretrained=false", "model.size=32", "trainer.max_epochs=15"]
    run(["train", *CELLS, f"model={name}", *own * (name == "unet"), f"output=runs/{name}"])
    run(["segment", f"run=runs/{name}", "input=cells/HSIL/generated_00003.png", f"output=expected/{name}"])
    shutil.rmtree(f"expected/{name}/overlays")

table = pd.read_csv("table.csv")
x = table[["N/C", "Nelong", "Nround"]].clip(0, 1).to_numpy(np.float32)
saved = {
    "anfis": ANFISLearner(epochs=2).fit(x, table["label"]),
    "regressor": ANFISLearner(epochs=2).fit_regression(x, table["Narea"]),
    "bp": BPLearner(epochs=2, hidden=8).fit(x, table["label"]),
    "fcm": FuzzyCMeans(3, init="pso_ga", swarm=Swarm(generations=5)).fit(x),
    "art": FuzzyART(rho=0.9).fit(x),
    "layer": ANFIS(3, 2, 2),
}
for name, model in saved.items():
    saving.save(model, f"saved/{name}.pt")
answers = {name: model.predict(x) for name, model in saved.items() if name != "layer"}
np.savez("expected/saved.npz", x=x, layer=saved["layer"](torch.tensor(x)).detach(), **answers)
Path("w.pth").unlink()
shutil.make_archive("../runs", "zip")
