"""What is fitted on validation: honest probabilities, and the threshold for flagging a cell."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import bdtrc, betaincinv, log_softmax

from ..errors import CytolabError

# How sure we want to be that the sensitivity on new cells reaches its target.
CONFIDENCE = 0.75
# A cell that is more likely abnormal than not is flagged whatever validation showed.
HIGHEST_THRESHOLD = 0.5


def fit_calibration(logits: np.ndarray, labels: np.ndarray, with_bias: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each model's scale, and each class's bias, under which the mean of models×N×K logits best predicts the labels.

    Weak priors hold both near no change, so that few or perfectly separated cells cannot push them to extremes.
    Cells that some model could not score take no part.
    """
    scored = np.isfinite(logits).all(axis=(0, 2))
    logits = log_softmax(logits[:, scored].astype(np.float64), axis=2).clip(min=-100)
    models, truth = len(logits), np.eye(logits.shape[2])[labels[scored]]

    def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[:models, None, None]) * logits / models
        log_p = log_softmax(scaled.sum(axis=0) + parameters[models:], axis=1)
        error = np.exp(log_p) - truth
        slope = np.append((error * scaled).sum(axis=(1, 2)), error.sum(axis=0) * with_bias)
        return -(truth * log_p).sum() + parameters @ parameters, slope + 2 * parameters

    fitted = minimize(cost, np.zeros(models + logits.shape[2]), jac=True, method="L-BFGS-B").x
    return np.exp(fitted[:models]), fitted[models:]


def check_sensitivity(sensitivity: float) -> None:
    if not 0 < sensitivity < 1:
        raise CytolabError(f"sensitivity is {sensitivity}; set it to a share between 0 and 1, such as 0.95")


def safe_threshold(
    abnormal_scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, sensitivity: float
) -> tuple[float, bool]:
    """The threshold, and whether there were enough abnormal cells to vouch for it.

    Below the k-th lowest of n scores lies a share of all abnormal cells that exceeds 1 − sensitivity only if fewer
    than k of the n fell in that lowest share, which is a binomial event. We take the highest k that makes it unlikely.
    Cells of one group tend to be missed together, which widens that margin as it widens a standard error.
    """
    scores = np.sort(abnormal_scores)
    rank = int((bdtrc(np.arange(len(scores)), len(scores), 1 - sensitivity) >= CONFIDENCE).sum())
    if rank:
        unmargined = (1 - sensitivity) * (len(scores) + 1)
        margin = (unmargined - rank) * _design_effect(abnormal_scores, labels, groups) ** 0.5
        rank = max(1, round(unmargined - margin))
    threshold = scores[rank - 1] if rank else min([*scores[:1], 1 - sensitivity])
    # A hair lower, so that rounding cannot unflag the very cell that set it.
    return float(np.clip(threshold * (1 - 1e-4), 1e-12, HIGHEST_THRESHOLD)), rank > 0


def sensitivity_range(flagged: int, abnormal: int) -> tuple[float, float]:
    """The 95% interval of the share of new abnormal cases above a threshold that so many of these reached."""
    low, high = betaincinv(flagged, abnormal - flagged + 1, [0.025, 0.975])
    return float(low), float(high)


def _design_effect(scores: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    """How many times more the count of low scores varies than it would among independent cells.

    Low means the lowest quarter: the misses themselves are too few to measure it by. Validation is dealt a fixed share
    of each class, so a group adds variance only by differing from its own classes, not by holding an easy one.
    """
    low = scores <= np.quantile(scores, 0.25)
    if low.all():
        return 1.0
    excess = low - (np.bincount(labels, low) / np.bincount(labels).clip(min=1))[labels]
    by_group = np.bincount(np.unique(groups, return_inverse=True)[1], excess)
    return max(1.0, by_group @ by_group / (len(low) * low.var()))
