"""What the clustering models share: scikit-learn's conventions, on arrays and tensors alike."""

import inspect
from typing import Any, Self

import torch
from torch import Tensor

from ..errors import CytolabError
from ..storage import Saveable
from .checks import as_tensor, check_device


class Clusterer(Saveable):
    """A scikit-learn estimator that does not pay for importing scikit-learn. Results are of the input's kind."""

    device: str | None
    labels_: Any
    n_features_in_: int

    def fit(self, X: Any, y: Any = None) -> Self:
        raise NotImplementedError

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Any:
        return self.fit(X, y, **options).labels_

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        known = self.get_params()
        for name, value in params.items():
            if name not in known:
                raise CytolabError(f"{type(self).__name__} has no parameter {name}; use one of {', '.join(known)}")
            setattr(self, name, value)
        return self

    @property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        """Without the device, so that a model saved on a GPU loads anywhere."""
        params: dict[str, Any] = self.get_params() | {"device": None}
        return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in params.items()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.get_params().items())})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type="clusterer", target_tags=TargetTags(required=False))

    def _require_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise CytolabError(f"this {type(self).__name__} has learnt nothing yet; call fit first")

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
        if as_fitted:
            self._require_fitted()
            if rows.shape[1] != self.n_features_in_:
                raise CytolabError(f"the data has {rows.shape[1]} features; give the {self.n_features_in_} of the fit")
        return rows

    @staticmethod
    def _like(X: Any, result: Tensor) -> Any:
        return result.to(X.device) if isinstance(X, Tensor) else result.cpu().numpy()
