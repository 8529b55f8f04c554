"""The neighbour graph in the sparse form that scikit-learn takes as ``metric="precomputed"``."""

from typing import Any, Self

import numpy as np
import scipy.sparse
import sklearn
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from .. import arrays as ax
from .. import inputs
from ..arrays import Array
from ..search import listing
from ..search.graph import Graph
from .base import Estimator
from .fitted import Fitted

MODES = ("distance", "connectivity")


class NeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """Turn rows into a sparse matrix of their nearest fitted rows, as ``KNeighborsTransformer`` does.

    Parameters
    ----------
    k
        At least the ``n_neighbors`` or ``min_samples`` of the estimator that reads the matrix.
    mode
        "distance" stores k + 1 distances a row, since a fitted row finds itself first, at an explicit
        0. "connectivity" stores k ones.
    metric, scale, device, engine, threads, memory, progress
        As in `gpuoutlier.score`.

    Attributes
    ----------
    n_samples_fit_
        The count of fitted rows, and so of the matrix's columns.
    n_features_in_, feature_names_in_
        As in `Detector`.
    """

    def __init__(
        self,
        k: int = 5,
        *,
        mode: str = "distance",
        metric: str = "euclidean",
        scale: str | None = None,
        device: Any = None,
        engine: str = "auto",
        threads: int | None = None,
        memory: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.k, self.mode, self.metric, self.scale = k, mode, metric, scale
        self.device, self.engine, self.threads, self.memory = device, engine, threads, memory
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Copy and index the rows of ``X``. ``y`` is ignored."""
        inputs.one_of(self.mode, MODES, "mode")
        k, settings = inputs.whole_number(self.k, "k"), self._settings()
        fitted, _ = Fitted.fit(self._read_to_fit(X, settings), settings, "knn", k, {}, lambda graph: None)
        self._keep(fitted)
        self.n_samples_fit_ = self._n_features_out = len(fitted.rows)
        return self

    def transform(self, X: Any) -> Any:
        """A CSR matrix on the host, (rows of ``X``, fitted rows), each row with its nearest first."""
        inputs.one_of(self.mode, MODES, "mode")
        table, measured = self._read_new(X), self.mode == "distance"

        def entries(graph: Graph) -> tuple[Array, Array]:
            indices = ax.to_numpy(listing.indices(graph))
            return ax.to_numpy(listing.distances(graph)) if measured else np.ones(indices.shape), indices

        values, indices = self._fitted.search(table, entries, self.k_ + measured)
        rows, width = indices.shape
        as_array = sklearn.get_config().get("sparse_interface") == "sparray"
        return (scipy.sparse.csr_array if as_array else scipy.sparse.csr_matrix)(
            (values.ravel(), indices.ravel(), np.arange(rows + 1) * width), (rows, self.n_samples_fit_)
        )
