"""What scikit-learn expects of any estimator's input."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array

from .. import inputs
from ..inputs import Table
from ..job import Settings
from .fitted import Fitted


class Estimator(BaseEstimator):  # type: ignore[misc]
    """A subclass has each of the `Settings` as a parameter."""

    _fitted: Fitted

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Settings)})

    def _keep(self, fitted: Fitted) -> None:
        self._fitted, self.k_, self.n_features_in_ = fitted, fitted.k, fitted.rows.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if fitted.columns is not None and all(isinstance(name, str) for name in fitted.columns):
            self.feature_names_in_ = np.array(fitted.columns, dtype=object)

    def _require_fit(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self._fitted

    def _read_to_fit(self, x: Any, settings: Settings) -> Table:
        table = _read(x, "X", None, settings)
        if table.values.shape[0] == 1:
            raise ValueError("X has 1 sample, which has no neighbours; fit on more rows")
        return table

    def _read_new(self, x: Any, name: str = "X") -> Table:
        fitted = self._require_fit()
        table = _read(x, name, fitted.columns, fitted.settings)
        if (columns := table.values.shape[1]) != self.n_features_in_:
            raise ValueError(
                f"{name} has {columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return table


def _read(x: Any, name: str, columns: Any, settings: Settings) -> Table:
    """`inputs.read`, with the refusals that scikit-learn makes in its own words."""
    if isinstance(x, np.ndarray) and x.ndim == 2 and (x.size == 0 or x.dtype.kind in "cO"):
        check_array(x, ensure_all_finite=False, input_name=name)
    table = inputs.read(x, name, columns, settings.memory)
    if table.values.shape[1] == 1 and len((x if hasattr(x, "shape") else np.asarray(x)).shape) == 1:
        raise ValueError(
            f"{name} is 1-D, which could be one row or one column. Reshape your data to (1, -1) for a row, "
            "or to (-1, 1) for a column"
        )
    return table
