"""How well a segmentation agrees with the truth."""

import numpy as np

from ..data.reading.masks import NUCLEUS


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    """Of two masks, in which what is not 0 is inside. Two empty masks agree fully."""
    sizes = np.count_nonzero(found) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero(np.logical_and(found, truth)) / sizes) if sizes else 1.0


def iou(found: np.ndarray, truth: np.ndarray) -> float:
    overlap = dice(found, truth)
    return overlap / (2 - overlap)


def cell_scores(found: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    parts = {"nucleus": (found == NUCLEUS, truth == NUCLEUS), "cell": (found, truth)}
    return {f"{score.__name__}_{part}": score(*masks) for score in (dice, iou) for part, masks in parts.items()}


def region_scores(found: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """The Rand index, plain and adjusted for chance, and the variation of information in bits.

    All three come from one table of counts; scikit-learn and scikit-image take a second to import and sort the pixels.
    """
    pairs = found.ravel().astype(np.int64) * (int(truth.max()) + 1) + truth.ravel()
    joint = np.bincount(pairs) if pairs.max() < 2**22 else np.unique(pairs, return_counts=True)[1]
    tallies = [
        counts[counts > 0].astype(float) for counts in (joint, *map(np.bincount, (found.ravel(), truth.ravel())))
    ]
    both, one, other = (counts @ (counts - 1) / max(found.size * (found.size - 1), 1) for counts in tallies)
    entropies = [-(counts / found.size) @ np.log2(counts / found.size) for counts in tallies]
    chance, most = one * other, (one + other) / 2
    return {
        "rand_index": float(1 + 2 * both - one - other),
        "adjusted_rand_index": float((both - chance) / (most - chance)) if most > chance else 1.0,
        "variation_of_information": float(abs(2 * entropies[0] - entropies[1] - entropies[2])),
    }


def silhouette(image: np.ndarray, labels: np.ndarray) -> float:
    """How well the labels part the values of 1,000 pixels, from −1 to 1. It needs no truth, and suits any method."""
    from sklearn.metrics import silhouette_score

    drawn = np.random.default_rng(0).choice(labels.size, min(labels.size, 1000), replace=False)
    values, owners = image.reshape(labels.size, -1)[drawn].astype(float), labels.ravel()[drawn]
    return float(silhouette_score(values, owners)) if 1 < len(np.unique(owners)) < len(owners) else 0.0
