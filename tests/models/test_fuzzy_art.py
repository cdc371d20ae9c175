import numpy as np
import pytest
import torch
from artlib.optimized.backends.cpp.FuzzyART import FuzzyART as Artlib
from skimage import data
from sklearn.base import clone
from torch.nn.utils.rnn import pad_sequence

from cytolab.errors import CytolabError
from cytolab.models import FuzzyART, saving
from cytolab.models.art import Rules, fuzzy_art

PHOTO = data.astronaut()[::4, ::4].reshape(-1, 3)
RANDOM = np.random.default_rng(0)
INPUTS = {
    "colour": PHOTO,
    "scaled colour": PHOTO[:6000] / 255,
    "single precision": PHOTO[:6000].astype(np.float32) / 255,
    "grey": PHOTO[:, :1],
    "16 bits": RANDOM.integers(65536, size=(3000, 2)).astype(np.uint16),
    "noise": RANDOM.integers(256, size=(1500, 3)).astype(np.uint8),
    "floats": RANDOM.random((1500, 2)),
    "wide": RANDOM.random((500, 12)),
    "binary": RANDOM.random((500, 6)) > 0.5,
}


def coded(X):
    X = X / np.float64(np.iinfo(X.dtype).max if X.dtype.kind == "u" else 1)
    return np.hstack([X, 1 - X])


def improved_by_the_book(X, rho, alpha, delta):
    weights, labels = [], []
    for sample in coded(X):
        overlaps = [np.minimum(sample, w).sum() for w in weights]
        order = sorted(range(len(weights)), key=lambda j: -overlaps[j] / (alpha + weights[j].sum()))
        winner = next((j for j in order if overlaps[j] / X.shape[1] >= rho), len(weights))
        if winner == len(weights):
            weights.append(sample.copy())
        gaps = sample - weights[winner]
        weights[winner][gaps > 0] += delta * gaps[gaps > 0].min(initial=1)
        weights[winner][gaps < 0] -= delta * (-gaps[gaps < 0]).min(initial=1)
        labels.append(winner)
    return labels, weights


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize(
    ("rho", "alpha", "beta"),
    [(0.9, 1e-6, 1), (0.8, 1e-3, 1), (0, 1e-3, 1), (0.75, 0.5, 1), (0.8, 1e-3, 0.5), (0.75, 1e-3, 0.1)],
)
def test_classic_matches_artlib(name, rho, alpha, beta):
    X = INPUTS[name]
    peer, model = Artlib(float(rho), alpha, float(beta)).fit(coded(X)), FuzzyART(rho, alpha, beta).fit(X)
    np.testing.assert_array_equal(model.labels_, peer.labels_)
    np.testing.assert_allclose(model.weights_, peer.W, atol=1e-12)
    if beta == 1:
        np.testing.assert_array_equal(model.predict(X), peer.predict(coded(X)))


@pytest.mark.parametrize(
    ("name", "rho", "delta"),
    [
        ("colour", 0.75, 1.5e-6),
        ("colour", 0.8, 0),
        ("grey", 0.8, 1e-4),
        ("noise", 0.8, 3e-4),
        ("floats", 0.85, 0.1),
        ("wide", 0.65, 1e-5),
    ],
)
def test_improved_matches_a_plain_loop(name, rho, delta):
    labels, weights = improved_by_the_book(INPUTS[name], rho, 1e-3, delta)
    model = FuzzyART(rho, 1e-3, rule="improved", delta=delta).fit(INPUTS[name])
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_allclose(model.weights_, weights, atol=1e-9)


@pytest.mark.parametrize("scale", [None, 0.003])
@pytest.mark.parametrize("settings", [{}, {"beta": 0.1}, {"rule": "improved", "delta": 1e-5}])
def test_each_set_of_a_padded_batch_is_learnt_alone(settings, scale):
    sets = [PHOTO[start : start + size] for start, size in ((0, 2500), (5000, 1), (9000, 700), (12000, 1900))]
    sets = [own * scale for own in sets] if scale else sets
    points = pad_sequence([torch.from_numpy(own) for own in sets], batch_first=True)
    present = pad_sequence([torch.ones(len(own)) for own in sets], batch_first=True)
    rules = Rules(rho=0.85, **settings)
    found = fuzzy_art(points, present, rules)
    for own, labels, weights in zip(sets, found.labels, found.weights, strict=True):
        if rules.rule == "improved":
            expected, learnt = improved_by_the_book(own, rules.rho, rules.alpha, rules.delta)
        else:
            peer = Artlib(rules.rho, rules.alpha, rules.beta).fit(coded(own))
            expected, learnt = peer.labels_, peer.W
        assert labels.tolist() == [*expected, *[-1] * (len(labels) - len(own))]
        np.testing.assert_allclose(weights, learnt, atol=1e-10)


@pytest.mark.parametrize("settings", [{}, {"beta": 0.3}, {"rule": "improved"}])
def test_a_device_without_float64_is_seldom_waited_for(settings, simulated_device, simulator):
    simulator.float64 = False
    points = torch.from_numpy(np.random.default_rng(1).random((4, 600, 2)))
    rules = Rules(rho=0.7, **settings)
    found = fuzzy_art(points.float().to(simulated_device), None, rules)
    assert simulator.synchronisations.total() < 50
    assert found.labels.device == found.weights[0].device == simulated_device
    assert (found.labels.cpu() == fuzzy_art(points, None, rules).labels).float().mean() > 0.99
    X = PHOTO[:300] / 255
    there, here = (FuzzyART(0.87, device=device, **settings).fit(X).partial_fit(X) for device in ("meta", "cpu"))
    assert (there.predict(X) == here.predict(X)).mean() > 0.95


@pytest.mark.parametrize("settings", [{}, {"beta": 0.3}, {"rule": "improved"}])
def test_learning_goes_on_after_saving(settings, tmp_path):
    model, labels = FuzzyART(0.85, **settings), []
    for part in np.split(PHOTO, [1, 700, 9000]):
        labels += model.partial_fit(torch.from_numpy(part)).labels_.tolist()
        saving.save(model, tmp_path / "model.pt")
        model = saving.load(tmp_path / "model.pt")
    assert labels == clone(model).fit_predict(PHOTO).tolist()


def test_the_improved_rule_does_not_carry_on_from_boxes():
    with pytest.raises(CytolabError, match="cannot carry on"):
        FuzzyART().fit(PHOTO[:500]).set_params(rule="improved").partial_fit(PHOTO[:5])


def test_a_value_range_is_a_rescaling():
    X = PHOTO[:, :2] * np.uint16(4) + np.uint16(500)
    expected = Artlib(0.9, 1e-6, 1.0).fit(coded((X - 500.0) / 1020)).labels_
    np.testing.assert_array_equal(FuzzyART(0.9, value_range=(500, 1520)).fit_predict(X), expected)


def test_a_constant_image_is_one_category():
    for X in (np.full((5000, 3), 0.5), np.zeros(5000, np.uint8)):
        assert FuzzyART().fit(X).n_categories_ == FuzzyART(rule="improved").fit(X).n_categories_ == 1


def test_runaway_growth_stops_and_loses_nothing():
    model = FuzzyART(0.99, max_categories=50).fit(PHOTO[:5])
    before = model.weights_.copy()
    with pytest.raises(CytolabError, match="over 50 categories"):
        model.partial_fit(PHOTO)
    np.testing.assert_array_equal(model.weights_, before)


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({}, [0.5, 1.5], "from 0 to 1"),
        ({}, [-1, 0], "from 0 to 1"),
        ({"value_range": (0, 100)}, PHOTO, "from 0 to 100"),
        ({}, [0.5, np.nan], "NaN"),
        ({"rho": 2}, [0.5], "rho"),
        ({"rule": "new"}, [0.5], "classic or improved"),
    ],
)
def test_bad_input(settings, X, message):
    with pytest.raises(CytolabError, match=message):
        FuzzyART(**settings).fit(X)


@pytest.mark.parametrize("value", [1.5, -0.1, np.nan, 1])
def test_a_batch_is_of_bytes_or_unit_floats(value):
    with pytest.raises(CytolabError, match="from 0 to 1"):
        fuzzy_art(torch.full((2, 5, 1), value))


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, {"beta": 0.3}, {"rule": "improved"}])
def test_cuda_matches_the_cpu(settings):
    cpu, cuda = (FuzzyART(0.85, device=device, **settings).fit(PHOTO) for device in ("cpu", "cuda"))
    np.testing.assert_array_equal(cuda.labels_, cpu.labels_)
