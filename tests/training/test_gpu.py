import numpy as np
import pandas as pd
import pytest
import torch

import cytolab as package

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("model", ["resnet_weighted", "anfis", "bp_mlp", "knn", "svm", "least_squares"])
def test_a_model_trained_on_a_gpu_predicts_the_same_on_a_cpu(cytolab, tiny, cells, tmp_path, model):
    settings = tiny if model == "resnet_weighted" else tiny[:2]
    cytolab("train", f"model={model}", *settings, "trainer=gpu", "trainer.accelerator=gpu", f"output={tmp_path}")
    classifier = package.load(tmp_path)
    classifier.device = torch.device("cpu")
    on_gpu = pd.read_csv(tmp_path / "predictions.csv")
    on_cpu = on_gpu[["image"]].merge(classifier.predict(cells))
    np.testing.assert_allclose(on_cpu.filter(regex="^p_"), on_gpu.filter(regex="^p_"), atol=1e-3)


def test_the_tuned_path_learns_on_a_gpu(cytolab, tiny, tmp_path):
    cytolab("train", *tiny, "trainer.accelerator=gpu", "trainer.max_epochs=8", "model.lr=0.01", f"output={tmp_path}")
    losses = pd.read_csv(tmp_path / "history.csv")["train_loss"]
    assert losses.iloc[-1] < 0.7 * losses.iloc[0]
