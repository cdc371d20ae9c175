"""What the clustering estimators share: they take arrays and tensors alike."""

from typing import Any

import torch
from sklearn.base import BaseEstimator, ClusterMixin
from torch import Tensor

from ..errors import CytolabError
from ..storage import Saveable
from .checks import as_tensor, check_device


class Clusterer(ClusterMixin, BaseEstimator, Saveable):
    """Results are of the input's kind. Commands use the plain functions, as scikit-learn takes a second to import."""

    device: str | None
    n_features_in_: int

    @property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        """Without the device, so that a model saved on a GPU loads anywhere."""
        params: dict[str, Any] = self.get_params() | {"device": None}
        return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in params.items()}

    def _rows(self, X: Any, *, as_fitted: bool = False) -> Tensor:
        """n×d, checked. A vector is n samples of one feature."""
        check_device(self.device)
        rows = as_tensor(X, self.device)
        rows = rows[:, None] if rows.ndim == 1 else rows
        if rows.ndim != 2 or not rows.numel():
            raise CytolabError(
                f"the data has shape {tuple(rows.shape)}; give one row for each sample, as image.reshape(-1, channels)"
            )
        if rows.is_floating_point() and not torch.stack(rows.aminmax()).isfinite().all():
            raise CytolabError("the data holds NaN or infinite values; fill them in or drop their rows")
        if as_fitted and not hasattr(self, "n_features_in_"):
            raise CytolabError(f"this {type(self).__name__} has learnt nothing yet; call fit first")
        if as_fitted and rows.shape[1] != self.n_features_in_:
            raise CytolabError(f"the data has {rows.shape[1]} features; give the {self.n_features_in_} of the fit")
        return rows

    @staticmethod
    def _like(X: Any, result: Tensor) -> Any:
        return result.to(X.device) if isinstance(X, Tensor) else result.cpu().numpy()
