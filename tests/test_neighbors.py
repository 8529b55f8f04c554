"""The public graph."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuoutlier
from gpuoutlier.arrays import to_numpy

from . import cases, oracle

CASES = [cases.gaussian, cases.decimal_grid, cases.one_hot, cases.mostly_one_row, cases.wild_row]


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize(("n", "k"), [(40, 29), (700, 12)])
@pytest.mark.parametrize("case", CASES)
def test_rows_and_distances(backend, case, n, k, new):
    x = cases.make(case, n)
    x, reference = (x[:20], x[10:]) if new else (x, None)
    graph = backend.call(gpuoutlier.neighbors, x, k, reference=reference)
    distances, indices = oracle.neighbors(x, k, reference)
    assert_allclose(to_numpy(graph.distances), distances, rtol=1e-12)
    assert_array_equal(to_numpy(graph.indices), indices, strict=True)


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_one_search_serves_every_method_and_smaller_k(backend, case, new):
    x = cases.make(case, 600)
    x, reference = (x[:90], x[60:]) if new else (x, None)
    graph = backend.call(gpuoutlier.neighbors, x, 16, reference=reference)
    for k in (2, 9, 16):
        truth = oracle.Oracle(reference if new else x, k)
        for method in ("knn", "kth", "lof", "knnlof"):
            assert_allclose(to_numpy(graph.score(method, k)), truth.score(method, x, own=not new), rtol=1e-6)


def test_scoring_a_graph_does_not_search(monkeypatch):
    graph = gpuoutlier.neighbors(cases.make(cases.gaussian, 200), 10)
    monkeypatch.delattr("gpuoutlier.search.exact.Searcher.map")
    assert graph.score("lof", 5).shape == graph.score("knn", 5).shape == (200,)


def test_a_graph_outlives_changes_to_its_input():
    x = cases.make(cases.gaussian, 200)
    graph, before = gpuoutlier.neighbors(x, 10), gpuoutlier.score(x, "lof", 10)
    x[:] = 0
    assert_allclose(graph.score("lof", 10), before)


def test_a_k_above_the_graphs_is_refused():
    graph = gpuoutlier.neighbors(cases.make(cases.gaussian, 500), 10)
    with pytest.raises(ValueError, match="k=11 is above the graph's k=10"):
        graph.score("knn", 11)
    with pytest.raises(ValueError, match="default k=20 of lof is above the graph's k=10"):
        graph.score("lof")


def test_a_graph_of_few_distinct_rows_refuses_lof_only():
    graph = gpuoutlier.neighbors(np.repeat([0.0, 1.0, 3.0, 7.0], 10), 15)
    assert_allclose(graph.score("kth", 15), np.repeat([1, 1, 2, 4], 10))
    assert_allclose(graph.score("lof", 2), oracle.score(np.repeat([0.0, 1.0, 3.0, 7.0], 10), "lof", 2))
    with pytest.raises(ValueError, match="at least 5 distinct rows, but x has 4"):
        graph.score("lof", 4)
