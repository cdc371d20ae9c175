"""What ANFIS, the BP network and the baselines must all do."""

import subprocess
import sys
from dataclasses import asdict

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from cytolab.config import compose
from cytolab.errors import CytolabError
from cytolab.models import saving
from cytolab.models.anfis.learner import ANFISLearner
from cytolab.models.baselines.learners import KNNLearner, LeastSquaresLearner, SVMLearner
from cytolab.models.bp.learner import BPLearner
from cytolab.models.tabular.scaling import Scaler

LEARNERS = {
    "anfis": ANFISLearner(epochs=3),
    "bp_mlp": BPLearner(epochs=4),
    "paper": BPLearner(epochs=60, paper=True, hidden=8, lr=1.0),
    "knn": KNNLearner(),
    "svm": SVMLearner(),
    "least_squares": LeastSquaresLearner(),
}


def cells(rows=90, seed=0):
    random, y = np.random.default_rng(seed), np.arange(rows) % 3
    table = pd.DataFrame(
        {
            "area": 1e4 * np.exp((y == 1) * 1.5 + 0.1 * random.normal(size=rows)),
            "stain": 1e-3 * ((y == 2) + 0.1 * random.normal(size=rows)),
            "constant": 0.1,
        }
    )
    return table, np.array([1, 4, 7])[y]


@pytest.fixture(scope="module")
def networks():
    return {name: learner.fit(*cells()) for name, learner in LEARNERS.items()}


@pytest.fixture(params=LEARNERS)
def network(request, networks):
    return networks[request.param]


def test_own_labels_reordered_columns_and_a_constant_column_give_the_right_answer(network):
    x, y = cells(seed=1)
    assert (network.predict(x) == y).mean() > 0.97
    changed = x.assign(constant=1e30, extra="text")[["stain", "extra", "constant", "area"]]
    np.testing.assert_array_equal(network.predict_proba(changed), network.predict_proba(x))
    assert np.isfinite(network.predict_proba([[3e38, -3e38, 0]])).all()
    assert network.predict(x[:0]).shape == (0,)


@pytest.mark.parametrize("bad", [np.nan, np.inf, "n/a", None])
def test_a_bad_cell_is_named_by_row_and_column(network, bad):
    x, y = cells()
    x = x.astype(object)
    x.loc[5, "stain"] = bad
    for use in (network.predict, lambda x: ANFISLearner().fit(x, y)):
        with pytest.raises(CytolabError, match=r"row 5 .*column stain"):
            use(x)


def test_missing_columns_and_nan_tensors_are_refused(network):
    with pytest.raises(CytolabError, match="lacks the columns area"):
        network.predict(cells()[0].drop(columns="area"))
    with pytest.raises(CytolabError, match="the 3 columns"):
        network(torch.zeros(4, 2))
    with pytest.raises(CytolabError, match=r"row 0 .*column area"):
        network(torch.full((1, 3), torch.nan))


@pytest.mark.parametrize("name", ["anfis", "bp_mlp", "knn", "svm", "least_squares"])
def test_few_rows_of_many_columns(name):
    y = np.arange(120) % 2
    x = np.random.default_rng(0).normal(size=(120, 2000)) + y[:, None] * (np.arange(2000) < 500)
    assert (LEARNERS[name].fit(x[:20], y[:20]).predict(x[20:]) == y[20:]).mean() > 0.95


def test_saved_models_predict_alike_without_lightning_or_scikit_learn(networks, tmp_path):
    rows = torch.tensor(cells(seed=1)[0].to_numpy(np.float32))
    for name, network in networks.items():
        saving.save(network, tmp_path / f"{name}.pt")
        assert torch.equal(saving.load(tmp_path / f"{name}.pt")(rows), network(rows))
    code = """import sys; from cytolab.models import saving
for path in sys.argv[1:]: saving.load(path).predict([[1, 2, 3]])
assert not {"lightning", "sklearn"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code, *tmp_path.glob("*.pt")], check=True)


def test_onnx_agrees_and_gives_nan_for_a_nan_row(network):
    rows = torch.tensor(cells(9, 1)[0].to_numpy(np.float32))
    program = torch.onnx.export(network, (rows[:2],), dynamic_shapes=({0: "batch"},), verbose=False)
    expected = network(rows).detach()
    rows[4, 0] = expected[4] = torch.nan
    found = onnxruntime.InferenceSession(program.model_proto.SerializeToString()).run(None, {"rows": rows.numpy()})
    np.testing.assert_allclose(found[0], expected, atol=1e-3, rtol=1e-4)


def test_scaling_standardises_and_can_be_undone():
    rows = torch.tensor(cells()[0].to_numpy(np.float32))
    scaler = Scaler(3)
    scaled = scaler.fit_transform(rows, compress=True)
    assert (scaler.knee > 0).tolist() == [True, False, False]
    torch.testing.assert_close(scaled.std(0, correction=0), torch.tensor([1.0, 1, 0]))
    torch.testing.assert_close(scaler(rows), scaled)
    torch.testing.assert_close(scaler.inverse(scaled), rows)


def test_scaling_never_sees_validation():
    x, y = cells()
    with_validation = KNNLearner().fit(x, y, (100 * x, y))
    torch.testing.assert_close(with_validation.scaler.state_dict(), KNNLearner().fit(x, y).scaler.state_dict())


@pytest.mark.parametrize("name", ["anfis", "bp_mlp", "knn", "svm", "least_squares"])
def test_python_and_the_command_line_have_the_same_defaults(name):
    listed = dict(compose("train", [f"model={name}"]).model)
    assert asdict(type(LEARNERS[name])()) == {key: listed[key] for key in list(listed)[4:]}


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (ANFISLearner, "learning", "magic"),
        (ANFISLearner, "forgetting", 1.5),
        (ANFISLearner, "rules", 0),
        (ANFISLearner, "order", 2),
        (ANFISLearner, "membership", "triangle"),
        (BPLearner, "lr", "fast"),
        (KNNLearner, "k", 1000),
        (SVMLearner, "C", 0),
        (LeastSquaresLearner, "ridge", -1),
    ],
)
def test_a_bad_setting_is_named(kind, name, value):
    with pytest.raises(CytolabError, match=f"^{name} is"):
        kind(**{name: value}).fit(*cells())


@pytest.mark.gpu
def test_networks_agree_on_cuda(network, tmp_path):
    saving.save(network, tmp_path / "model.pt")
    x, on_cuda = cells()[0], saving.load(tmp_path / "model.pt").cuda()
    np.testing.assert_allclose(on_cuda.predict_proba(x), network.predict_proba(x), atol=1e-3)
