"""Fuzzy ART (Carpenter, Grossberg and Rosen 1991), with the classic rule or the improved one of Nông and Nguyễn."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...errors import CytolabError
from ..checks import as_tensor, require
from ..clusterer import Clusterer
from ..unique_rows import computable, distinct_rows
from .blocks import learn_blocks
from .boxes import learn_boxes
from .rules import Categories, Rules, Samples, complemented, overlaps, sizes

_FULL_SCALE = {torch.uint8: 255, torch.uint16: 65535}


class FuzzyART(Clusterer):
    """Online clustering of an n×d array or tensor, with the labels of presenting its rows one at a time.

    Values lie in `value_range`: by default 0 to 1, or the full scale of uint8 and uint16 pixels. Complement coding
    is done here. `beta` is the classic rule's rate and `delta` the improved rule's. Fitting sets `labels_` (of the
    rows last given), `weights_` (K×2d) and `n_categories_`.
    """

    def __init__(
        self,
        rho: float = 0.75,
        alpha: float = 1e-6,
        beta: float = 1.0,
        rule: str = "classic",
        delta: float = 1.5e-6,
        max_categories: int = 4096,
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

    @property
    def rules(self) -> Rules:
        return Rules(self.rho, self.alpha, self.beta, self.delta, self.rule, self.max_categories)

    def fit(self, X: Any, y: Any = None) -> Self:
        rows = self._rows(X)
        return self._learn(X, rows, np.empty((0, 2 * rows.shape[1])))

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Carries on from what is learnt. After an error the model is as it was."""
        if not hasattr(self, "weights_"):
            return self.fit(X)
        return self._learn(X, self._rows(X, as_fitted=True), as_tensor(self.weights_, "cpu").numpy())

    def predict(self, X: Any) -> Any:
        """The category of highest choice T, with no learning and no vigilance test."""
        samples = self._samples(self._rows(X, as_fitted=True))
        weights = as_tensor(self.weights_, samples.rows.device).T[..., None]
        distinct, divisor = distinct_rows(samples.rows), self.rules.alpha + sizes(weights)
        parts = distinct.values.T.split(max(1, 2**20 // weights.numel()), 1)
        labels = [overlaps(complemented(samples.scaled(part)), weights).div(divisor).max(0).indices for part in parts]
        return self._like(X, distinct.spread(torch.cat(labels)))

    def state_dict(self) -> dict[str, Any]:
        return {"weights": as_tensor(self.weights_)} if hasattr(self, "weights_") else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self._keep(state["weights"].numpy())

    def _learn(self, X: Any, rows: Tensor, weights: np.ndarray) -> Self:
        categories, samples = Categories(self.rules, weights), self._samples(rows)
        labels = torch.empty(len(rows), dtype=torch.long, device=rows.device)
        with torch.inference_mode():
            if not learn_boxes(categories, samples, labels):
                learn_blocks(categories, samples, labels)
        self.labels_ = self._like(X, labels)
        self._keep(self._like(X, torch.from_numpy(categories.weights.T.copy())))
        return self

    def _keep(self, weights: Any) -> None:
        self.weights_, self.n_categories_, self.n_features_in_ = weights, len(weights), weights.shape[1] // 2

    def _samples(self, rows: Tensor) -> Samples:
        low, high = (0, _FULL_SCALE.get(rows.dtype, 1)) if self.value_range is None else map(float, self.value_range)
        require(0 < high - low < torch.inf, "value_range", self.value_range, "the lowest and the highest value")
        if self.value_range is None and rows.dtype in _FULL_SCALE:
            return Samples(rows, low, high)
        least, most = map(float, computable(rows).aminmax())
        if least < low or most > high:
            raise CytolabError(
                f"Fuzzy ART takes values from {low:g} to {high:g}, and the data runs from {least:g} to {most:g}; "
                "rescale it, or set value_range"
            )
        return Samples(rows, low, high)
