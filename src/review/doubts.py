"""What the other cells say of each cell: its likeliest class, and how far it lies from them all."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import normalize, quantile_transform

_REFERENCES, _CHUNK = 4000, 4096
_RIDGE, _WRONG_SHARE, _MEASUREMENTS_SHARE = 0.4, 0.05, 0.25
_NEIGHBOUR = 10


def describe(embeddings: np.ndarray, measurements: np.ndarray | None) -> np.ndarray:
    """Vectors of about unit length. Measurements may have gaps."""
    parts = [normalize(_standard(embeddings)) * np.float32(np.sqrt(1 - _MEASUREMENTS_SHARE))]
    if measurements is not None and not np.isnan(measurements).all():
        ranks = quantile_transform(measurements, n_quantiles=min(len(measurements), 1000), random_state=0)
        parts.append(_standard(np.nan_to_num(ranks, nan=0.5)) * np.sqrt(_MEASUREMENTS_SHARE / measurements.shape[1]))
    return np.hstack(parts, dtype=np.float32)


def class_probabilities(vectors: np.ndarray, labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each cell, from the cells of the other units. `labels` are 0, 1, 2 and so on.

    Kernel ridge regression can leave out each unit exactly, with no refitting. Its scores are calibrated by class,
    and a second pass learns from the labels as the first has amended them.
    """
    known = _references(labels)
    inverse = np.linalg.inv(_kernel(vectors[known], vectors[known]).astype(float) + _RIDGE * np.eye(len(known)))
    within = np.where(units[known] == units[known, None], inverse, 0)
    targets = given = np.eye(labels.max() + 1)[labels]
    for _ in range(2):
        weights = inverse @ targets[known]
        own_part, scores = np.linalg.solve(within, weights), np.empty_like(targets)
        for rows in _chunks(len(vectors)):
            near = _kernel(vectors[rows], vectors[known])
            scores[rows] = near @ weights - np.where(units[rows, None] == units[known], near @ inverse, 0) @ own_part
        calibration = LogisticRegression(alpha=0.1, max_iter=1000)
        calibration.fit(scores, labels, sample_weight=(targets * given).sum(axis=1))
        probabilities = calibration.predict_proba(scores)
        targets = normalize(probabilities * np.where(given, 1 - _WRONG_SHARE, _WRONG_SHARE / labels.max()), "l1")
    return probabilities


def remoteness(embeddings: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """The logarithm of the distance to the tenth nearest cell that is no copy."""
    vectors, known, found = _standard(embeddings), _references(labels), np.empty(len(embeddings))
    nearest = min(_NEIGHBOUR, len(known) // 4)
    for rows in _chunks(len(vectors)):
        distances = euclidean_distances(vectors[rows], vectors[known])
        distances[copies[rows, None] == copies[known]] = distances.max()
        found[rows] = np.partition(distances, nearest)[:, nearest]
    return np.log(found + 1e-6)


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + np.float32(1e-6))


def _references(labels: np.ndarray) -> np.ndarray:
    """The cells that the others are judged by. In large data the classes take turns, so that rare ones are whole."""
    return np.argsort(pd.Series(labels).groupby(labels).cumcount().to_numpy(), kind="stable")[:_REFERENCES]


def _kernel(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    squares = (rows**2).sum(axis=1)[:, None] + (columns**2).sum(axis=1)
    return np.exp(rows @ columns.T - squares / 2)


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))
