"""Bisecting 2-means against its definition, one split at a time."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuoutlier.arrays import to_numpy
from gpuoutlier.run import Run
from gpuoutlier.search import kmeans

from . import cases, oracle


def naive_halves(x, weights, members):
    """``members`` are in canonical order, so the first of some tied rows is the canonical one."""
    rows, weights = x[members] - x[members[0]], weights[members]

    def farthest(centre):
        d = oracle.distances_from(centre, rows)
        return rows[np.argmax(d >= d.max() * (1 - oracle.TIE))]

    a = farthest(np.average(rows, axis=0, weights=weights))
    b, before = farthest(a), None
    while True:
        second = oracle.distances_from(b, rows) < oracle.distances_from(a, rows) * (1 - oracle.TIE)
        if np.array_equal(second, before):
            return [members[~second], members[second]]
        a, b = (np.average(rows[side], axis=0, weights=weights[side]) for side in (~second, second))
        before = second


def naive_labels(x, weights, count):
    clusters = [np.arange(len(x))]
    while len(clusters) < min(count, len(x)):
        i = np.argmax([weights[members].sum() * (len(members) > 1) for members in clusters])
        clusters[i : i + 1] = naive_halves(x, weights, clusters[i])
    labels = np.empty(len(x), int)
    for label, members in enumerate(clusters):
        labels[members] = label
    return labels


def labels(backend, x, weights, count):
    found = kmeans.bisect(backend.array(x), backend.array(np.asarray(weights, float)), count, Run())
    return to_numpy(found.labels)


@pytest.mark.parametrize("case", cases.HARD)
def test_shuffled_rows_get_the_clusters_of_the_definition(backend, case):
    x, weights = np.unique(oracle.as_rows(cases.make(case, 150)), axis=0, return_counts=True)
    shuffle = np.random.default_rng(1).permutation(len(x))
    for count in (2, 11):
        expected = naive_labels(x, weights, count)
        assert_array_equal(labels(backend, x[shuffle], weights[shuffle], count), expected[shuffle])


def test_hundreds_of_clusters(fast_backend):
    x, weights = np.unique(cases.make(cases.decimal_grid, 3000), axis=0, return_counts=True)
    assert_array_equal(labels(fast_backend, x, weights, 300), naive_labels(x, weights, 300))


def test_counts_decide_which_cluster_is_largest(backend):
    x = np.array([[0.0], [1], [2], [100], [101]])
    assert len(set(labels(backend, x, [1, 1, 1, 1, 1], 3)[:3])) == 2
    found = labels(backend, x, [1, 1, 1, 9, 9], 3)
    assert len(set(found[:3])) == 1
    assert len(set(found)) == 3


@pytest.mark.parametrize(
    ("rows", "count", "clusters"), [([5], 3, 1), ([1, 2, 3], 1, 1), ([1, 1, 1, 2, 4], 9, 3)]
)
def test_there_are_no_more_clusters_than_distinct_rows(backend, rows, count, clusters):
    x = np.array(rows, np.float32)[:, None]
    assert set(labels(backend, x, np.ones(len(x)), count)) == set(range(clusters))


def test_a_limit_on_passes_ends_the_peeling_of_single_rows():
    x = 4.0 ** np.arange(200)[:, None]
    sizes = np.diff(kmeans.bisect(x, np.ones(200), 100, Run(), passes=5).starts)
    assert sorted(sizes) == [1] * 6 + [194]
