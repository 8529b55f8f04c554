"""NeighborsTransformer beside scikit-learn's own transformer, and under its estimators."""

import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.neighbors import KNeighborsRegressor, KNeighborsTransformer, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuoutlier import NeighborsTransformer

X, NEW = np.split(np.random.default_rng(0).normal(size=(240, 3)), [200])


@parametrize_with_checks([NeighborsTransformer(), NeighborsTransformer(mode="connectivity")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_the_matrix_equals_scikit_learns(backend, mode, metric):
    ours = NeighborsTransformer(7, mode=mode, metric=metric, engine=backend.engine).fit(backend.array(X))
    theirs = KNeighborsTransformer(n_neighbors=7, mode=mode, metric=metric).fit(X)
    for rows in (X, NEW):
        found, expected = ours.transform(backend.array(rows)), theirs.transform(rows)
        assert (type(found), found.shape) == (type(expected), expected.shape)
        np.testing.assert_array_equal(found.indptr, expected.indptr)
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_allclose(found.data, expected.data, 1e-12)


def test_copies_are_explicit_zeros_in_row_order():
    graph = NeighborsTransformer(2).fit_transform([[5], [0], [5], [5], [5], [1]])
    assert graph.indices.reshape(6, 3)[[0, 1, 4]].tolist() == [[0, 2, 3], [1, 5, 0], [0, 2, 3]]
    assert graph.data.reshape(6, 3)[[0, 1, 4]].tolist() == [[0, 0, 0], [0, 1, 5], [0, 0, 0]]


def test_k_may_reach_every_row():
    graph = NeighborsTransformer(3).fit([[0], [1], [1], [4]]).transform([[1], [3]])
    assert graph.data.tolist() == [0, 0, 1, 3, 1, 2, 2, 3]


def test_scikit_learns_estimators_run_on_it():
    def on_ours(estimator, k=10):
        return make_pipeline(NeighborsTransformer(k), estimator.set_params(metric="precomputed"))

    np.testing.assert_allclose(
        on_ours(LocalOutlierFactor(10, novelty=True)).fit(X).score_samples(NEW),
        LocalOutlierFactor(10, novelty=True).fit(X).score_samples(NEW),
    )
    np.testing.assert_array_equal(on_ours(DBSCAN(0.5), 30).fit_predict(X), DBSCAN(0.5).fit_predict(X))
    np.testing.assert_allclose(
        on_ours(KNeighborsRegressor()).fit(X, X[:, 0]).predict(NEW),
        KNeighborsRegressor().fit(X, X[:, 0]).predict(NEW),
    )


def test_bad_parameters_are_refused():
    with pytest.raises(ValueError, match="unknown mode 'dense'; choose from 'distance', 'connectivity'"):
        NeighborsTransformer(mode="dense").fit(X)
    with pytest.raises(ValueError, match="k=200 needs at least 201 rows"):
        NeighborsTransformer(200).fit(X)
