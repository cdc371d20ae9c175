import numpy as np
import pytest
import skfuzzy
import torch
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cytolab.errors import CytolabError
from cytolab.models import FuzzyCMeans, saving
from cytolab.models.fcm.algorithm import STARTS, fuzzy_c_means
from cytolab.models.fcm.swarm import Swarm
from cytolab.models.unique_rows import unique_rows


def blobs(count=600, features=3, clusters=4, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(count, features)) + 3 * random.integers(clusters, size=(count, 1))


@pytest.mark.parametrize(
    ("m", "features", "count", "pixels"),
    [(2, 1, 6000, True), (2, 3, 6000, True), (1.3, 2, 500, False), (3, 16, 5000, False), (2, 16, 20000, False)],
)
def test_matches_scikit_fuzzy_from_the_same_start(m, features, count, pixels):
    X = blobs(count, features)
    X = (X * 12 + 60).astype(np.uint8) if pixels else X
    start = np.quantile(X, [0.1, 0.4, 0.6, 0.9], axis=0) + 0.01
    first = skfuzzy.cmeans_predict(X.T.astype(float), start, m, 0, 1)[0]
    centres, u, _, _, J, _, coefficient = skfuzzy.cmeans(X.T.astype(float), 4, m, 1e-6, 500, init=first)
    model = FuzzyCMeans(4, m, init=start, tol=1e-6).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-4 * X.std())
    np.testing.assert_array_equal(model.labels_, u.argmax(0))
    np.testing.assert_allclose(model.predict_proba(X), u.T, atol=1e-3)
    figures = model.validity(X)
    assert (figures["J"], figures["Vpc"]) == pytest.approx((J[-1], coefficient), rel=1e-4)


def test_entropy_and_xie_beni_follow_their_formulas():
    X = blobs()
    model = FuzzyCMeans().fit(X)
    u, v = model.predict_proba(X), model.cluster_centers_
    gap = min(np.sum((a - b) ** 2) for i, a in enumerate(v) for b in v[:i])
    assert model.validity(X)["Vpe"] == pytest.approx(-(u * np.log(u)).sum() / len(X))
    assert model.validity(X)["xie_beni"] == pytest.approx((u**2 * ((X[:, None] - v) ** 2).sum(2)).sum() / len(X) / gap)


def test_weights_are_repeats():
    X, counts = blobs(200), np.random.default_rng(1).integers(4, size=200)
    weighted = FuzzyCMeans(tol=1e-9).fit(X, sample_weight=counts)
    repeated = FuzzyCMeans(tol=1e-9).fit(X.repeat(counts, 0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-6)


@pytest.mark.parametrize("init", STARTS)
def test_a_padded_batch_matches_its_sets_alone(init):
    sets = [torch.from_numpy(blobs(count, seed=count)) for count in (90, 400, 1500)]
    points = torch.nn.utils.rnn.pad_sequence(sets, batch_first=True)
    batch = fuzzy_c_means(points, points.any(2), init=init, tol=1e-9)
    for place, own in enumerate(sets):
        torch.testing.assert_close(batch.centres[place], fuzzy_c_means(own[None], init=init, tol=1e-9).centres[0])
    assert (batch.centres.sum(2).diff() > 0).all()


@pytest.mark.parametrize("init", ["pso", "ga", "pso_ga"])
def test_a_swarm_starts_near_the_minimum(init):
    X = blobs(features=1)
    starts = [FuzzyCMeans(init=init, max_iter=0, seed=seed).fit(X).validity(X)["J"] for seed in range(5)]
    assert np.median(starts) < 1.02 * FuzzyCMeans().fit(X).validity(X)["J"]


@pytest.mark.parametrize("m", [1.01, 2, 30])
@pytest.mark.parametrize("init", STARTS)
def test_samples_exactly_on_centres(m, init):
    X = np.repeat([10.0, 20.0, 200.0], 5)
    model = FuzzyCMeans(3, m, init).fit(X)
    assert np.isfinite(model.cluster_centers_).all()
    np.testing.assert_array_equal(model.predict_proba(model.cluster_centers_), np.eye(3))
    if m <= 2:
        np.testing.assert_allclose(model.cluster_centers_[:, 0], [10, 20, 200], atol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e100, 0), (1, 1e9)])
def test_units_do_not_matter(scale, offset):
    X = blobs(5000)
    centres = FuzzyCMeans().fit(X * scale + offset).cluster_centers_
    np.testing.assert_allclose((centres - offset) / scale, FuzzyCMeans().fit(X).cluster_centers_, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({}, np.full(9000, 7, np.uint8), "the data has 1"),
        ({}, [1.0, 2, 3, 3, 3], "the data has 3"),
        ({}, [1.0, 2, 3, 4, np.nan], "NaN"),
        ({}, np.zeros((4, 4, 3)), "shape"),
        ({}, ["a"], "real numbers"),
        ({"m": 1}, range(9), "above 1"),
        ({"n_clusters": 0}, range(9), "whole number"),
        ({"init": "best"}, range(9), "pso_ga"),
        ({"init": [1, 2]}, range(9), "shape of init"),
        ({"device": "abacus"}, range(9), "no device"),
    ],
)
def test_bad_input(settings, X, message):
    with pytest.raises(CytolabError, match=message):
        FuzzyCMeans(**settings).fit(X)


def test_scikit_learn_tensors_and_saving(tmp_path):
    X = blobs()
    model = FuzzyCMeans(np.int64(4), init="pso_ga", swarm=Swarm(population=8))
    labels = make_pipeline(StandardScaler(), clone(model)).fit(X).predict(X)
    assert (labels == model.fit_predict(X)).mean() > 0.99
    assert clone(model).fit_predict(torch.from_numpy(X)).tolist() == model.labels_.tolist()
    saving.save(model, tmp_path / "model.pt")
    loaded = saving.load(tmp_path / "model.pt")
    np.testing.assert_array_equal(loaded.predict_proba(X[::-1]), model.predict_proba(X)[::-1])
    assert loaded.get_params() == model.get_params()


@pytest.mark.parametrize("columns", [1, 2, 3])
@pytest.mark.parametrize("kind", ["uint8", "uint16", "int64", "float32", "scaled", "continuous"])
def test_unique_rows_lose_nothing(columns, kind):
    random = np.random.default_rng(0)
    rows = random.integers(9, size=(40000, columns)) * (7001 if kind == "uint16" else 3)
    rows = {"scaled": rows / 255 - 3, "continuous": rows + random.random(rows.shape)}.get(kind, rows)
    rows = rows if kind in ("scaled", "continuous") else rows.astype(kind)
    unique = unique_rows(torch.from_numpy(rows))
    np.testing.assert_array_equal(unique.per_row(unique.values), rows)
    assert sorted(unique.weights.tolist()) == sorted(np.unique(rows, axis=0, return_counts=True)[1].tolist())


@pytest.mark.parametrize("init", ["k-means++", "pso_ga"])
def test_a_device_without_float64_is_seldom_waited_for(init, simulated_device, simulator):
    simulator.float64 = False
    points = torch.from_numpy(np.stack([blobs(300, 2, seed=seed) for seed in range(3)]))
    settings = {"clusters": 6, "init": init, "tol": 1e-4}
    there, here = fuzzy_c_means(points.float().to(simulated_device), **settings), fuzzy_c_means(points, **settings)
    assert simulator.synchronisations.total() < 40 < (here.iterations + here.generations).max()
    torch.testing.assert_close(there.centres.cpu().double(), here.centres, atol=0.01, rtol=0)
    assert (there.iterations.cpu() - here.iterations).abs().max() <= 1


def test_the_estimator_takes_float64_to_a_device_without_it(simulated_device, simulator):
    simulator.float64 = False
    X, weights = blobs(5000).round(), np.arange(5000.0)
    there, here = (FuzzyCMeans(device=device).fit(X, sample_weight=weights) for device in ("meta", "cpu"))
    np.testing.assert_allclose(there.predict_proba(X), here.predict_proba(X), atol=1e-3)
    assert there.validity(X) == pytest.approx(here.validity(X), rel=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("init", STARTS)
def test_cuda_matches_the_cpu(init):
    X = (blobs(20000) * 12 + 60).astype(np.uint8)
    cpu, cuda = (FuzzyCMeans(init=init, device=device).fit(X) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda.cluster_centers_, cpu.cluster_centers_, atol=0.02)
