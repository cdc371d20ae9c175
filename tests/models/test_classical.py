import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC

from cytolab.models.baselines import networks as classical
from cytolab.models.baselines.learners import KNNLearner, LeastSquaresLearner, SVMLearner


@pytest.fixture(params=[2, 5])
def data(request):
    """Raw rows, the same rows standardised on the first 300, and labels."""
    x, y = make_classification(500, 8, n_informative=6, n_classes=request.param, random_state=0)
    x = x * np.arange(1, 9) + 50
    return x, StandardScaler().fit(x[:300]).transform(x), y


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_knn_agrees_with_scikit_learn(data, metric, monkeypatch):
    monkeypatch.setattr(classical, "_BLOCK_ROWS", 99)
    x, scaled, y = data
    scaled = normalize(scaled) if metric == "cosine" else scaled
    peer = KNeighborsClassifier(7, weights="distance").fit(scaled[:300], y[:300])
    assert (KNNLearner(7, metric, compress=False).fit(x[:300], y[:300]).predict(x) == peer.predict(scaled)).all()


def test_svm_agrees_with_scikit_learn_wherever_a_class_wins_all_its_duels(data):
    x, scaled, y = data
    peer = SVC(C=3, gamma=0.1, decision_function_shape="ovo").fit(scaled[:300], y[:300])
    network = SVMLearner(3, 0.1, compress=False).fit(x[:300], y[:300])
    rows = torch.tensor(x).float()
    margins = network.margins(network.scaler(rows)).numpy()
    np.testing.assert_allclose(-margins[:, 0] if y.max() == 1 else margins, peer.decision_function(scaled), atol=5e-3)
    outright = network(rows).amax(1).numpy() > 0.01
    assert outright.mean() > 0.95
    assert (network.predict(x) == peer.predict(scaled))[outright].all()


def test_least_squares_is_regression_on_indicators(data):
    x, _, y = data
    peer = LinearRegression().fit(x[:300], np.eye(y.max() + 1)[y[:300]])
    assert (LeastSquaresLearner(0).fit(x[:300], y[:300]).predict(x) == peer.predict(x).argmax(1)).all()


@pytest.mark.parametrize("learner", [KNNLearner(), SVMLearner()], ids=str)
def test_the_search_leaves_the_usual_setting_when_the_data_asks(learner):
    x = np.random.default_rng(0).uniform(0, 3, (1200, 2))
    y = np.floor(x).sum(1) % 2
    assert (learner.fit(x[:600], y[:600]).predict(x[600:]) == y[600:]).mean() > 0.85


def test_svm_says_when_it_samples_and_keeps_a_rare_class():
    y = np.array([0] * 200 + [1] * 200 + [2] * 3)
    x = np.random.default_rng(0).normal(size=(403, 2)) + 9 * y[:, None]
    with pytest.warns(UserWarning, match="of the 403 training rows"):
        assert (SVMLearner(max_rows=50).fit(x, y).predict(x) == y).all()
