"""Whether a batch of cells is like those that a model's figures were measured on."""

from scipy.special import bdtrc

UNFAMILIAR_SHARE = 0.02
"""Of validation cells."""
_ALARMING_SHARE = 0.1
_CHANCE = 1e-3


def unfamiliar_warning(unfamiliar: int, cells: int) -> str | None:
    """Only where there are far more than at home, and too many for chance."""
    if unfamiliar <= _ALARMING_SHARE * cells or bdtrc(unfamiliar - 1, cells, UNFAMILIAR_SHARE) > _CHANCE:
        return None
    return (
        f"Warning: {unfamiliar / cells:.0%} of these cells are unfamiliar to the model, against {UNFAMILIAR_SHARE:.0%} "
        "at home, so the run's figures and threshold do not hold here. `cytolab adapt` fits it to a few labelled cells."
    )
