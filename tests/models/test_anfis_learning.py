import copy

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from cytolab.errors import CytolabError
from cytolab.models.anfis.learner import ANFISLearner
from cytolab.models.anfis.learning_rules import Gradient, Hybrid, Sequential, SmallHybrid, step_factor
from cytolab.models.anfis.least_squares import BatchLeastSquares, Design, SequentialLeastSquares
from cytolab.models.anfis.network import ANFIS, ANFISRegressor
from cytolab.models.tabular import scaling


def trained_by(kind, layer, train, epochs, **settings):
    network = ANFISRegressor(list("abc"), ["y0", "y1"], copy.deepcopy(layer))
    rule = kind(network, train, 0, ANFISLearner(step=0.05, patience=None, **settings))
    rule.run(train, None, epochs)
    return rule


def layer_and_rows(rows):
    torch.manual_seed(0)
    x = torch.randn(rows, 3)
    return ANFIS(3, 2, 3, fixed_slope=True), (x, torch.stack([x.prod(1), x[:, 0].sin()], 1))


def rings(rows, seed):
    x = np.random.default_rng(seed).uniform(-1, 1, (rows, 2))
    return x, (np.hypot(*x.T) > 0.75).astype(int)


@pytest.mark.parametrize("rows", [7, 300])
def test_sequential_and_batch_least_squares_equal_numpy(rows, monkeypatch):
    monkeypatch.setattr(scaling, "CHUNK_VALUES", 1)
    layer, (x, y) = layer_and_rows(rows)
    design = Design(layer)
    a = design.rows(x).numpy()
    expected = np.linalg.lstsq(np.vstack([a, 1e-3 * np.eye(12)]), np.vstack([y, np.zeros((12, 2))]))[0]
    sequential = SequentialLeastSquares(12, 2, gamma=1e6)
    sequential.update(design.rows(x), y)
    np.testing.assert_allclose(sequential.solution, expected, atol=1e-6)
    np.testing.assert_allclose(BatchLeastSquares(design, (x, y)).solve(1e-6), expected, atol=1e-6)


def test_sharing_is_a_common_model_with_a_lighter_ridge():
    layer, (x, y) = layer_and_rows(40)
    a = np.hstack([x, np.ones((40, 1)), Design(layer).rows(x)])
    expected = a @ np.linalg.solve(a.T @ a + np.diag([2 / 5] * 4 + [2] * 12), a.T @ y.numpy())
    design = Design(layer, sharing=5)
    design.apply(BatchLeastSquares(design, (x, y)).solve(2))
    np.testing.assert_allclose(layer(x).detach(), expected, atol=1e-5)


def test_forgetting_is_exponentially_weighted_least_squares():
    a, b = np.split(np.random.default_rng(0).normal(size=(200, 5)), [4], axis=1)
    squares = SequentialLeastSquares(4, 1, forgetting=0.95)
    squares.update(torch.tensor(a), torch.tensor(b))
    weights = np.sqrt(0.95 ** np.arange(200)[::-1, None])
    np.testing.assert_allclose(squares.solution, np.linalg.lstsq(a * weights, b * weights)[0], atol=1e-7)


def test_forgetting_survives_a_direction_that_no_row_excites():
    x = torch.randn(3000, 1, generator=torch.Generator().manual_seed(0))
    squares = SequentialLeastSquares(3, 1, forgetting=0.7)
    squares.update(torch.cat([x, 0 * x, x], 1), 2 * x)
    assert float(squares.solution[0] + squares.solution[2]) == pytest.approx(2, abs=1e-3)


def test_online_learning_tracks_a_drifting_target_only_if_it_forgets():
    x = np.random.default_rng(0).normal(size=(600, 2))
    y = np.linspace(-1, 1, 600) * x[:, 0] + x[:, 1]

    def error_at_the_end(forgetting):
        learner = ANFISLearner(rules=2, learning="online", forgetting=forgetting, shuffle=False, epochs=1)
        return np.std(learner.fit_regression(x, y).predict(x) - x.sum(1))

    assert error_at_the_end(0.95) < 0.15
    assert error_at_the_end(1.0) > 0.7


@pytest.mark.parametrize("rule", [SmallHybrid, Sequential])
@pytest.mark.parametrize("ridge", [1e-2, 3.0])
def test_every_form_of_the_hybrid_rule_takes_the_same_path(rule, ridge, monkeypatch):
    monkeypatch.setattr(scaling, "CHUNK_VALUES", 1)
    layer, train = layer_and_rows(150)
    plain, other = (trained_by(kind, layer, train, 4, ridge=ridge) for kind in (Hybrid, rule))
    assert plain.train_losses[-1] < plain.train_losses[0]
    np.testing.assert_allclose(other.train_losses, plain.train_losses, rtol=1e-4)
    torch.testing.assert_close(other.gradient, plain.gradient, atol=1e-2, rtol=1e-3)


def test_a_gradient_step_has_length_k():
    layer, train = layer_and_rows(50)
    before = parameters_to_vector(layer.parameters()).detach()
    layer = trained_by(Gradient, layer, train, 1).layers
    assert (parameters_to_vector(layer.parameters()) - before).norm().item() == pytest.approx(0.05, rel=1e-4)


def test_k_adapts_as_jang_says():
    assert [step_factor(errors) for errors in ([5, 4, 3, 2, 1], [3, 4, 2, 3, 1], [5, 4, 5, 2, 1], [2, 1])] == [
        1.1,
        0.9,
        1,
        1,
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"membership": "bell", "order": 0, "source": "grid", "terms": 3},
        {"learning": "sequential", "epochs": 3, "learn_slope": True},
        {"learning": "online", "epochs": 1},
        {"learning": "gradient", "epochs": 60},
        {"learning": "gradient", "epochs": 2, "batch_size": 1},
        {"learning": "adam", "epochs": 20},
    ],
    ids=str,
)
def test_each_rule_learns_what_no_line_can(settings):
    x, y = rings(1000, 1)
    assert (ANFISLearner(**settings).fit(*rings(300, 0), rings(80, 2)).predict(x) == y).mean() > 0.88


def test_a_class_between_two_others_is_not_masked():
    y = np.arange(300) % 3
    x = np.random.default_rng(0).normal(size=(300, 2)) + 6 * y[:, None]
    assert (ANFISLearner(rules=1).fit(x, y).predict(x) == y).mean() > 0.99
    assert (ANFISLearner(rules=1, discriminant=False, compress=False).fit(x, y).predict(x) == y).mean() < 0.9


def test_regression_gives_several_outputs_in_their_own_units():
    x, _ = rings(200, 0)
    y = np.stack([1000 + 50 * x.prod(1), 1e-3 * x[:, 0] ** 2], 1)
    assert (np.std(ANFISLearner().fit_regression(x, y).predict(x) - y, 0) < 0.05 * y.std(0)).all()


def test_too_many_consequents_are_refused_with_the_rule_count():
    x = np.random.default_rng(0).normal(size=(2000, 13))
    with pytest.raises(CytolabError, match="8,192 rules"):
        ANFISLearner(source="grid").fit(x, x[:, 0] > 0)


def test_mackey_glass(real_data):
    train, check = (np.loadtxt(real_data / "mackey_glass" / name) for name in ("train.txt", "check.txt"))
    learner = ANFISLearner(source="grid", membership="bell", epochs=300, patience=None)
    network = learner.fit_regression(train[:, :4], train[:, 4])
    assert len(network.rules_text()) == 16
    assert np.sqrt(np.mean((network.predict(check[:, :4]) - check[:, 4]) ** 2)) <= 0.002
