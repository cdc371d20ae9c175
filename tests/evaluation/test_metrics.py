import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, softmax
from scipy.stats import norm
from sklearn import metrics as sk

from cytolab.data.classes import Classes
from cytolab.evaluation.calibration import fit_calibration, safe_threshold
from cytolab.evaluation.intervals import Bootstrap
from cytolab.evaluation.metrics import Scorer
from cytolab.evaluation.summary import figure, summarise

GRADED = Classes(["n", "a", "b", "c"], ["n"], [0, 1, 2, 3])
BINARY = Classes(["n", "a"], ["n"], [0, 1])


def table(truth, probabilities, classes=GRADED, threshold=0.4):
    names = np.array(classes.names)
    columns = dict(zip(classes.probability_columns, probabilities.T, strict=True))
    calls = {"predicted": names[probabilities.argmax(1)], "flagged": 1 - probabilities[:, 0] >= threshold}
    return pd.DataFrame({"label": names[truth], **calls, **columns})


@pytest.mark.parametrize("seed", range(4))
def test_figures_equal_scikit_learns_with_ties_and_weights(seed):
    random = np.random.default_rng(seed)
    truth, weight = random.integers(4, size=200), random.integers(4, size=200) if seed else np.ones(200)
    p = softmax(np.round(random.normal(size=(200, 4)) + 1.5 * np.eye(4)[truth]), axis=1)
    cells, calls, w = table(truth, p), p.argmax(1), {"sample_weight": weight}
    false, true, _ = sk.roc_curve(truth > 0, p[:, 1:].sum(1), drop_intermediate=False, **w)
    bins = np.minimum(p.max(1) * 10, 9).astype(int)
    expected = {
        "accuracy": sk.accuracy_score(truth, calls, **w),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, calls, **w),
        "macro_f1": sk.f1_score(truth, calls, average="macro", **w),
        "quadratic_kappa": sk.cohen_kappa_score(truth, calls, weights="quadratic", **w),
        "auroc": sk.roc_auc_score(truth > 0, p[:, 1:].sum(1), **w),
        "macro_auroc": sk.roc_auc_score(truth, p, multi_class="ovr", **w),
        "sensitivity": sk.recall_score(truth > 0, cells["flagged"], **w),
        "specificity": sk.recall_score(truth == 0, ~cells["flagged"], **w),
        "top_class_sensitivity": sk.recall_score(truth > 0, calls > 0, **w),
        "missed_at_90_specificity": 1 - true[false <= 0.1 + 1e-12].max(),
        "calibration_error": sum(abs((weight * (p.max(1) - (calls == truth)))[bins == b].sum()) for b in range(10))
        / weight.sum(),
        ("precision", "b"): sk.precision_score(truth == 2, calls == 2, **w),
        ("recall", "b"): sk.recall_score(truth == 2, calls == 2, **w),
        ("miss_rate", "a"): 1 - sk.recall_score(truth == 1, cells["flagged"], **w),
        ("paper_false_negative_rate", "a"): weight[(truth == 1) & (calls == 0)].sum() / weight.sum(),
    }
    figures = Scorer(cells, GRADED).figures(weight[None].astype(float))
    assert {key: figures[key][0] for key in expected} == pytest.approx(expected)


def test_an_absent_class_is_not_defined_and_spoils_no_average():
    truth = np.tile([0, 1, 3], 5)
    metrics = summarise(table(truth, np.eye(4)[truth]), GRADED, map(str, range(15)))
    assert [metrics[name] for name in ("macro_auroc", "balanced_accuracy", "macro_f1")] == [1, 1, 1]
    assert figure(metrics["per_class"]["b"], "recall") == "not defined"
    assert metrics["intervals"]["sensitivity"][0] < 0.75  # no miss in ten cells is no certainty


def test_a_cell_that_cannot_be_scored_counts_as_wrong():
    truth = np.tile([0, 1], 5)
    cells = table(truth, np.eye(2)[truth], BINARY)
    cells.loc[0, ["predicted", "p_n", "p_a", "flagged"]] = ["not scored", np.nan, np.nan, True]
    metrics = summarise(cells, BINARY, map(str, range(10)))
    assert (metrics["accuracy"], metrics["specificity"], metrics["unscored"]) == (0.9, 0.8, 1)


def test_intervals_cover_at_their_rate_on_grouped_data_and_would_not_by_cell():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(40), 8)
    # A cell's margin is 2 + its group's N(0, 1) + its own N(0, 1).
    right = norm.cdf(2 / np.sqrt(2))
    truths = {"accuracy": right, "sensitivity": right, "balanced_accuracy": right, "auroc": norm.cdf(2)}
    covered = {name: [] for name in (*truths, "by cell")}
    for _ in range(200):
        truth = (np.arange(40) % 2)[groups]
        margin = 2 + random.normal(size=40)[groups] + random.normal(size=320)
        p = softmax(np.column_stack([np.zeros(320), margin * (2 * truth - 1)]), axis=1)
        scorer = Scorer(table(truth, p, BINARY, 0.5), BINARY)
        for units, names in ((groups, truths), (np.arange(320), ["by cell"])):
            bootstrap = Bootstrap(units)
            bootstrap.resamples = 100
            intervals = bootstrap.intervals(scorer, bootstrap.figures(scorer))
            for name in names:
                low, high = intervals[name.replace("by cell", "accuracy")]
                covered[name].append(low <= truths.get(name, right) <= high)
    rates = {name: np.mean(hits) for name, hits in covered.items()}
    assert rates.pop("by cell") < 0.85
    assert all(0.9 <= rate <= 0.99 for rate in rates.values()), rates


def test_calibration_undoes_a_known_distortion():
    random = np.random.default_rng(0)
    honest = softmax(1.5 * random.normal(size=(8000, 3)), axis=1)
    labels = (honest.cumsum(1) < random.random((8000, 1))).sum(1)
    distorted = 3 * np.log(honest) + [0, 2, -1]
    scale, bias = fit_calibration(distorted[None], labels, with_bias=True)
    assert np.abs(softmax(scale * distorted + bias, axis=1) - honest).max() < 0.04


def test_a_model_that_knows_nothing_gets_no_say_and_unscored_cells_no_part():
    random = np.random.default_rng(0)
    informed, noise = 1.5 * random.normal(size=(2, 4000, 3))
    labels = (softmax(informed, axis=1).cumsum(1) < random.random((4000, 1))).sum(1)
    noise[:100] = np.nan
    scales, _ = fit_calibration(np.stack([informed, noise]), labels, with_bias=True)
    assert scales[0] / 2 == pytest.approx(1, abs=0.1) and scales[1] / 2 < 0.06


def threshold_of_one_class(scores, groups=None):
    groups = np.arange(len(scores)) if groups is None else groups
    return safe_threshold(scores, np.ones(len(scores), int), groups, 0.95)


@pytest.mark.parametrize("cells", [40, 90, 400])
def test_the_threshold_reaches_its_sensitivity_three_times_in_four(cells):
    random = np.random.default_rng(cells)
    # Scores are uniform, so a threshold is itself the share of abnormal cells that it misses.
    missed = np.array([threshold_of_one_class(random.random(cells))[0] for _ in range(2000)])
    assert 0.73 <= (missed <= 0.05).mean() <= 0.93 and 0.02 < missed.mean() < 0.05


@pytest.mark.parametrize("likeness", [0.3, 0.5])
def test_the_threshold_keeps_its_odds_when_the_cells_of_a_group_are_alike(likeness):
    random, missed = np.random.default_rng(0), []
    for _ in range(1000):
        groups = np.repeat(np.arange(25), random.geometric(1 / 12, 25))
        shared, own = random.normal(size=25)[groups], random.normal(size=len(groups))
        missed.append(threshold_of_one_class(ndtr(likeness**0.5 * shared + (1 - likeness) ** 0.5 * own), groups)[0])
    assert 0.7 <= (np.array(missed) <= 0.05).mean() <= 0.85


def test_one_large_group_of_an_easy_class_does_not_widen_the_margin():
    random, missed = np.random.default_rng(0), []
    labels, groups = np.repeat([1, 2], 150), np.append(np.arange(150) // 6, np.full(150, 25))
    for _ in range(1000):
        hard = ndtr(0.3**0.5 * random.normal(size=25)[groups[:150]] + 0.7**0.5 * random.normal(size=150))
        # The hard class fills the lower half of a uniform score, and the easy one the upper.
        missed.append(safe_threshold(np.append(hard, 1 + random.random(150)) / 2, labels, groups, 0.95)[0])
    assert 0.7 <= (np.array(missed) <= 0.05).mean() <= 0.85


def test_few_or_easy_validation_cells_give_a_cautious_threshold():
    assert threshold_of_one_class(np.array([0.9, 0.99])) == (pytest.approx(0.05, rel=1e-3), False)
    assert threshold_of_one_class(np.full(100, 0.999)) == (0.5, True)
