"""Differential counts: each class's share of a patient's cells, allowing for the model's known confusions."""

from typing import Any

import numpy as np

_CHAINS, _STEPS, _WARM_UP = 16, 160, 60
_TRIALS, _TRIAL_CELLS = 100, 200
_PRIOR = 0.5


def counting_rule(labels: np.ndarray, calls: np.ndarray, n_classes: int) -> dict[str, Any]:
    """The validation cells' `confusion`, and whether it `corrects` counts.

    It does if the confusions of half the cells bring the counts of patients made of the other half nearer the truth.
    """
    labels, calls, random = labels[calls >= 0], calls[calls >= 0], np.random.default_rng(0)
    halves = random.random((_TRIALS, len(labels))) < 0.5
    known, other = (
        np.stack([_confusion(labels[own], calls[own], n_classes) for own in side]) for side in (halves, ~halves)
    )
    truth = random.dirichlet(np.ones(n_classes), _TRIALS)
    called = random.multinomial(_TRIAL_CELLS, np.einsum("tk,tkj->tj", truth, _shares(_smoothed(other))))
    corrected = _posterior(called, known, random).mean(0)
    errors = [np.abs(shares - truth).mean() for shares in (corrected, called / _TRIAL_CELLS)]
    return {"confusion": _confusion(labels, calls, n_classes).tolist(), "corrects": bool(errors[0] < errors[1])}


def class_shares(called: np.ndarray, counted: np.ndarray, rule: dict[str, Any] | None) -> np.ndarray:
    """3×K for a patient's count of each call: the share among the `counted` classes, and its 95% interval.

    The interval allows for the number of cells, for the confusions, and for how few cells those were measured on.
    """
    if not called[counted].sum():
        return np.full((3, counted.sum()), np.nan)
    confusion = np.array(rule["confusion"]) if rule else 1e6 * np.eye(len(called))
    chains = np.tile(called, (_CHAINS, 1)), np.tile(confusion, (_CHAINS, 1, 1))
    draws = _shares(_posterior(*chains, np.random.default_rng(0)).reshape(-1, len(called))[:, counted])
    share = draws.mean(0) if rule and rule["corrects"] else _shares(called[counted])
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    # A class that is absent has a share of exactly 0, which no draw has.
    return np.stack([share, np.minimum(np.where(low < 0.005, 0, low), share), np.maximum(high, share)])


def _posterior(called: np.ndarray, confusion: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """draws × patients × K true shares, by Gibbs sampling over the true classes of the cells.

    The confusions are drawn from validation alone, once for each stretch, so that a patient cannot bend them.
    """
    shares, draws = _shares(called + _PRIOR), []
    for step in range(_STEPS):
        if step % 10 == 0:
            rates = _shares(random.gamma(_smoothed(confusion)) + 1e-12)
        origins = _shares((shares[:, :, None] * rates).swapaxes(1, 2) + 1e-30)
        shares = _shares(random.gamma(random.multinomial(called, origins).sum(1) + _PRIOR))
        draws.append(shares)
    return np.stack(draws[_WARM_UP:])


def _confusion(labels: np.ndarray, calls: np.ndarray, n_classes: int) -> np.ndarray:
    return np.bincount(labels * n_classes + calls, minlength=n_classes**2).reshape(n_classes, n_classes)


def _smoothed(confusion: np.ndarray) -> np.ndarray:
    """One more right call, and one wrong one shared among the classes."""
    return confusion + np.eye(confusion.shape[-1]) + 1 / confusion.shape[-1]


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(-1, keepdims=True)
