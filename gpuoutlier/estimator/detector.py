"""The outlier detector."""

import copy
import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from .. import arrays as ax
from .. import inputs, job
from ..arrays import Array
from ..methods.distance import usual_radius
from ..search.graph import Graph
from . import conformal, cuts, saving
from .base import Estimator
from .fitted import Fitted, plain_options

OPTIONS = ("radius", "bandwidth", "extent", "regions")
MACHINE = ("device", "engine", "threads", "memory", "progress")


def _only_with(novelty: bool, otherwise: str) -> Callable[[Callable[..., Any]], Any]:
    def check(detector: "Detector") -> bool:
        if bool(detector.novelty) != novelty:
            raise AttributeError(f"this needs novelty={novelty}; {otherwise}")
        return True

    return available_if(check)  # type: ignore[no-any-return]


_for_new_rows = _only_with(True, "for the fitted rows, use fit_predict or scores_")
_for_fitted_rows = _only_with(False, "for new rows, use predict, and for the fitted ones, is_outlier_")


class Detector(OutlierMixin, Estimator):  # type: ignore[misc]
    """Find outliers among the fitted rows or, with ``novelty=True``, among new ones.

    Parameters
    ----------
    method, k
        As in `gpuoutlier.score`.
    contamination
        The share of the fitted rows to flag, in (0, 0.5]. "auto" finds a cut in the scores.
    novelty
        False offers `fit_predict`. True offers `predict`, `decision_function` and `score_samples`.
    metric, scale, device, engine, threads, memory, progress
        As in `gpuoutlier.score`.
    radius, bandwidth, extent, regions
        The options of "db", "rdos", "loop" and "knnlof". None leaves an option out.

    Attributes
    ----------
    scores_
        The fitted rows' scores as `gpuoutlier.score` gives them: higher is more outlying.
    threshold_
        A row is an outlier if its score is above this.
    is_outlier_
        ``scores_ > threshold_``.
    offset_
        ``-threshold_``, the cut in scikit-learn's sign.
    k_
        The k that was used.
    n_features_in_, feature_names_in_
        The count of columns, and their names if a data frame gave each one as text.
    """

    def __init__(
        self,
        method: str = "knn",
        k: int | None = None,
        *,
        contamination: float | str = "auto",
        novelty: bool = False,
        metric: str = "euclidean",
        scale: str | None = None,
        device: Any = None,
        engine: str = "auto",
        threads: int | None = None,
        memory: int | None = None,
        progress: bool | None = None,
        radius: float | None = None,
        bandwidth: float | None = None,
        extent: float | None = None,
        regions: Any = None,
    ) -> None:
        self.method, self.k, self.contamination, self.novelty = method, k, contamination, novelty
        self.metric, self.scale = metric, scale
        self.device, self.engine, self.threads, self.memory = device, engine, threads, memory
        self.progress = progress
        self.radius, self.bandwidth, self.extent, self.regions = radius, bandwidth, extent, regions

    def fit(self, X: Any, y: Any = None) -> Self:
        """Copy the rows of ``X``, score them, and place the cut. ``y`` is ignored."""
        given = {name: value for name in OPTIONS if (value := getattr(self, name)) is not None}
        method, settings = job.choose_method(self.method, given, shared=False), self._settings()
        contamination = cuts.check(self.contamination)
        inputs.one_of(self.novelty, (False, True), "novelty")
        table = self._read_to_fit(X, settings)
        options = method.check(given, settings.metric, table.values.shape[0])

        def measure(graph: Graph) -> tuple[Array, Array, dict[str, float]]:
            scores = ax.to_numpy(method.score(graph, **options))
            # This default takes a search to find, so the model keeps it.
            radius = graph.remember(usual_radius) if method.name == "db" and not options else 0
            distinct = scores[ax.to_numpy(graph.rows.reference.index.order)]
            return scores, distinct, {"radius": radius} if radius else {}

        fitted, (scores, distinct, found) = Fitted.fit(table, settings, method.name, self.k, options, measure)
        fitted.options = options | found
        automatic = cuts.automatic(scores, distinct, method.name)
        threshold = automatic if isinstance(contamination, str) else cuts.by_share(scores, contamination)
        return self._adopt(saving.Model(fitted, self.k, options, scores, contamination, threshold, automatic))

    def recut(self, contamination: float | str) -> Self:
        """Set ``contamination`` and move the cut, as a new fit would, without a search."""
        self._require_fit()
        model, share = self._model, cuts.check(contamination)
        threshold = (
            model.automatic_threshold if isinstance(share, str) else cuts.by_share(model.scores, share)
        )
        self.contamination = contamination
        return self._cut(model._replace(contamination=share, threshold=threshold))

    def _adopt(self, model: saving.Model) -> Self:
        self._keep(model.fitted)
        self.scores_ = model.scores.copy()
        self._calibration: conformal.Calibration | None = None
        return self._cut(model)

    def _cut(self, model: saving.Model) -> Self:
        self._model, self.threshold_ = model, model.threshold
        return self

    @property
    def is_outlier_(self) -> Array:
        return self.scores_ > self.threshold_

    @property
    def offset_(self) -> float:
        return -self.threshold_

    @_for_fitted_rows
    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Fit, and give -1 for each outlier of ``X`` and 1 for each other row."""
        return inputs.like_array(X)(np.where(self.fit(X).is_outlier_, -1, 1))

    @_for_new_rows
    def predict(self, X: Any) -> Any:
        """-1 for each new row that is an outlier, and 1 for each other."""
        return inputs.like_array(X)(1 - 2 * ax.integers(self._score(X) > self.threshold_))

    @_for_new_rows
    def decision_function(self, X: Any) -> Any:
        """``score_samples(X) - offset_``, which is negative for outliers."""
        return inputs.like_array(X)(-self._score(X) - self.offset_)

    @_for_new_rows
    def score_samples(self, X: Any) -> Any:
        """Minus the score of each new row: lower is more outlying."""
        return inputs.like_array(X)(0.0 - self._score(X))

    def p_values(self, X: Any, calibration: Any = None) -> Any:
        """For each new row, the conformal p-value of "it comes from the same source as the fitted rows".

        Such a row has p <= a with probability at most a. Its score is ranked among those of
        ``calibration``, normal rows that were held out of the fit. Without those, the fitted rows serve;
        for methods other than "knn" and "kth", the first call then fits again on half of them.
        """
        table = self._read_new(X)
        ranking: conformal.Calibration | None
        if calibration is not None:
            ranking = conformal.held_out(self._fitted, self._read_new(calibration, "calibration"))
        elif (ranking := self._calibration) is None:
            ranking = self._calibration = conformal.of(self._model)
        return inputs.like_array(X)(ranking.p_values(table))

    def _score(self, x: Any) -> Array:
        table = self._read_new(x)
        return self._fitted.search(table, self._fitted.score)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model, its rows included, to one .npz file for `gpuoutlier.load`."""
        self._require_fit()
        saving.write(path, self._model._replace(threshold=self.threshold_), bool(self.novelty))


def load(path: str | os.PathLike[str], **machine: Any) -> Detector:
    """Read a `Detector` that `Detector.save` wrote. No code in the file is run.

    ``device``, ``engine``, ``threads``, ``memory`` and ``progress`` replace those that it was fitted with.
    """
    for name in machine:
        if name not in MACHINE:
            raise TypeError(f"unknown option {name!r}; the options of load are {', '.join(MACHINE)}")
    job.Settings(**machine)
    model, novelty = saving.read(path, machine)
    fitted = model.fitted
    parameters = vars(fitted.settings) | copy.deepcopy(plain_options(model.options))
    detector = Detector(
        fitted.method, model.k, contamination=model.contamination, novelty=novelty, **parameters
    )
    if novelty:
        fitted.prepare(1)  # so that a server's first request is as quick as the rest
    return detector._adopt(model)
