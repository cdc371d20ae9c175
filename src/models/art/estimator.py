"""Fuzzy ART as a scikit-learn estimator."""

from dataclasses import fields
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import CytolabError
from ..checks import as_tensor, require, widest_float
from ..clusterer import Clusterer
from ..unique_rows import computable, unique_rows
from .algorithm import fuzzy_art, rescaled
from .rules import ART, Rules, complemented, scaled, sizes, visible_alpha

_FULL_SCALE = {torch.uint8: 255, torch.uint16: 65535}


class FuzzyART(Clusterer):
    """Online clustering of an n×d array or tensor, with the labels of presenting its rows one at a time.

    Values lie in `value_range`: by default 0 to 1, or the full scale of uint8 and uint16 pixels. Complement coding
    is done here. `beta` is the classic rule's rate and `delta` the improved rule's. Fitting sets `labels_` (of the
    rows last given), `weights_` (K×2d) and `n_categories_`.
    """

    def __init__(
        self,
        rho: float = ART["rho"],
        alpha: float = ART["alpha"],
        beta: float = ART["beta"],
        rule: str = ART["rule"],
        delta: float = ART["delta"],
        max_categories: int = ART["max_categories"],
        value_range: tuple[float, float] | None = None,
        device: str | None = None,
    ) -> None:
        self.rho = rho
        self.alpha = alpha
        self.beta = beta
        self.rule = rule
        self.delta = delta
        self.max_categories = max_categories
        self.value_range = value_range
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._learn(X, self._rows(X), None)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Carries on from what is learnt. After an error the model is as it was."""
        if not hasattr(self, "weights_"):
            return self.fit(X)
        start = as_tensor(self.weights_)
        if self.rule == "improved" and not torch.allclose(start.T, complemented(start.T.chunk(2)[0]), atol=1e-6):
            raise CytolabError("the improved rule cannot carry on from what the classic rule learnt; call fit")
        return self._learn(X, self._rows(X, as_fitted=True), start)

    def predict(self, X: Any) -> Any:
        """The category of highest choice T, with no learning and no vigilance test."""
        points = self._points(self._rows(X, as_fitted=True))
        weights = as_tensor(self.weights_, points.device).to(widest_float(points.device)).T[..., None]
        unique, divisors = unique_rows(points), visible_alpha(self.alpha, weights.dtype) + sizes(weights)
        parts = scaled(unique.values.to(points.dtype), weights.dtype).T.split(max(1, 2**18 // weights.numel()), 1)
        choices = (sizes(torch.minimum(complemented(part)[:, None], weights)) / divisors for part in parts)
        return self._like(X, unique.per_row(torch.cat([choice.max(0).indices for choice in choices])))

    def state_dict(self) -> dict[str, Any]:
        return {"weights": as_tensor(self.weights_)} if hasattr(self, "weights_") else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self._keep(state["weights"].numpy())

    def _learn(self, X: Any, rows: Tensor, start: Tensor | None) -> Self:
        rules = Rules(**{field.name: getattr(self, field.name) for field in fields(Rules)})
        found = fuzzy_art(self._points(rows)[None], None, rules, start)
        self.labels_ = self._like(X, found.labels[0].long())
        self._keep(self._like(X, found.weights[0].clone()))
        return self

    def _keep(self, weights: Any) -> None:
        self.weights_, self.n_categories_, self.n_features_in_ = weights, len(weights), weights.shape[1] // 2

    def _points(self, rows: Tensor) -> Tensor:
        low, high = (0, _FULL_SCALE.get(rows.dtype, 1)) if self.value_range is None else map(float, self.value_range)
        require(0 < high - low < torch.inf, "value_range", self.value_range, "the lowest and the highest value")
        least, most = map(float, computable(rows).aminmax())
        if least < low or most > high:
            raise CytolabError(
                f"Fuzzy ART takes values from {low:g} to {high:g}, and the data runs from {least:g} to {most:g}; "
                "rescale it, or set value_range"
            )
        return rescaled(rows, low, high)
