"""Every method under every metric, and what is special about cosine and haversine."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuoutlier
from gpuoutlier.arrays import to_numpy
from gpuoutlier.methods import METHODS
from gpuoutlier.metrics import METRICS

from . import cases, oracle

KM_PER_DEGREE = oracle.EARTH_RADIUS * np.pi / 180


def multiples(rng, n):
    return rng.normal(size=(n // 3, 5))[rng.integers(0, n // 3, n)] * rng.lognormal(0, 20, (n, 1))


def counts(rng, n):
    return rng.integers(0, 4, (n, 4)) + np.eye(4)[rng.integers(0, 4, n)]


def world(rng, n):
    return rng.uniform(-1, 1, (n, 2)) * [90, 180]


def graticule(rng, n):
    """Both poles, both names of longitude 180, longitudes up to 360, and antipodes."""
    return rng.integers([-3, -6], [4, 13], (n, 2)) * 30


def street(rng, n):
    """A lattice of about 10 cm, which straddles longitude 180."""
    x = np.array([-16.75, 180]) + rng.integers(-6, 7, (n, 2)) * 2.0**-20
    return np.where(x > 180, x - 360, x)


def gps(rng, n):
    return (np.array([48.85, 2.35]) + rng.normal(0, 5e-6, (n, 2))).round(6)


def near_the_pole(rng, n):
    return np.column_stack([90 - 1e-8 * rng.random(n), rng.uniform(-180, 180, n)])


CASES = [
    ("manhattan", cases.decimal_grid),
    ("chebyshev", cases.decimal_grid),
    *(("cosine", case) for case in (cases.squares_overflow, cases.one_hot, multiples, counts)),
    *(("haversine", case) for case in (world, graticule, street, gps, near_the_pole)),
]


@functools.cache
def expected(metric, case, new):
    x = cases.make(case, 130)
    x, known = (x[100:], x[:110]) if new else (x, None)
    truth = oracle.Oracle(known if new else x, 4, metric)
    return (
        x,
        known,
        {method: truth.score(method, x[:30], own=not new) for method in METHODS if method != "abod"},
    )


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize(("metric", "case"), CASES)
def test_every_method(backend, metric, case, new):
    x, known, truth = expected(metric, case, new)
    graph = backend.call(gpuoutlier.neighbors, x, 4, reference=known, metric=metric)
    for method, scores in truth.items():
        assert_allclose(to_numpy(graph.score(method, 4))[:30], scores, rtol=1e-6, err_msg=method)
    assert_allclose(backend.score(x, "kth", 4, reference=known, metric=metric)[:30], truth["kth"], rtol=1e-6)
    assert_array_equal(to_numpy(graph.indices), oracle.neighbors(x, 4, known, metric)[1])


@pytest.mark.parametrize("method", ["knn", "kth"])
@pytest.mark.parametrize(
    ("metric", "case"), [("cosine", cases.heavy_tails), ("haversine", world), ("haversine", gps)]
)
def test_top_is_exact(fast_backend, metric, case, method):
    x = cases.make(case, 3000)
    best = fast_backend.call(gpuoutlier.top, x, 20, method, 5, metric=metric)
    assert_allclose(to_numpy(best.score), np.sort(gpuoutlier.score(x, method, 5, metric=metric))[:-21:-1])


@pytest.mark.parametrize(("metric", "case"), CASES)
def test_a_detour_bounds_the_score(metric, case):
    x = oracle.as_rows(cases.make(case, 60))
    gaps = np.array([oracle.distances_from(row, x, metric) for row in x])
    for method, k in (("knn", 1), ("knn", 20), ("kth", 7), ("kth", 59)):
        scores = oracle.score(x, method, k, None, metric)
        assert (scores[:, None] <= METRICS[metric].detour(gaps, scores) * (1 + 1e-12)).all()


def test_scikit_learn_agrees(backend):
    neighbors = pytest.importorskip("sklearn.neighbors")
    x = cases.make(world, 700)
    for metric, rows, unit in (("cosine", x, 1), ("haversine", np.radians(x), oracle.EARTH_RADIUS)):
        theirs = neighbors.NearestNeighbors(n_neighbors=9, metric=metric).fit(rows).kneighbors()[0]
        assert_allclose(backend.score(x, "knn", 9, metric=metric), theirs.mean(axis=1) * unit, rtol=1e-6)


@pytest.mark.parametrize("angle", [1e-3, 1e-6, 1e-9])
def test_cosine_of_tiny_angles(backend, angle):
    turned = np.array([[np.cos(0.7), np.sin(0.7)], [3 * np.cos(0.7 + angle), 3 * np.sin(0.7 + angle)]])
    assert_allclose(backend.score(turned, "kth", 1, metric="cosine"), 2 * np.sin(angle / 2) ** 2, rtol=1e-6)


@pytest.mark.parametrize("step", [2.0**-10, 2.0**-25, 2.0**-40])
def test_haversine_of_tiny_angles(backend, step):
    for x, share in (
        ([[51.5, -77], [51.5 + step, -77]], 1),
        ([[60, 180], [60, -180 + 2 * step]], 1),
        ([[90 - step, 10], [90 - step, -170]], 2),
    ):
        found = backend.score(x, "kth", 1, metric="haversine")
        assert_allclose(found, share * step * KM_PER_DEGREE, rtol=1e-9)


def test_opposite_rows(backend):
    assert_allclose(backend.score([[1, 2], [-3, -6]], k=1, metric="cosine"), 2)
    assert_allclose(backend.score([[35, 20], [-35, -160]], k=1, metric="haversine"), 180 * KM_PER_DEGREE)
    assert_array_equal(backend.score([[35, 20], [-35, -160]], "db", metric="haversine", radius=20016), 0)


@pytest.mark.parametrize("columns", [2, 50, 700])
def test_multiples_of_a_row_are_copies(backend, columns):
    rng = np.random.default_rng(6)
    x = np.repeat(rng.normal(size=(3, columns)), 60, axis=0) * rng.lognormal(0, 3, (180, 1))
    assert_array_equal(backend.score(x, "kth", 59, metric="cosine"), 0)
    assert_array_equal(backend.score(x[::9] * 0.3, "kth", 60, reference=x, metric="cosine"), 0)
    with pytest.raises(ValueError, match="x has 3 among its 180"):
        backend.score(x, "lof", 3, metric="cosine")


def test_a_chain_of_near_copies_does_not_collapse(fast_backend):
    x = np.column_stack([np.ones(1000), np.arange(1000) * 1e-15])
    order = np.random.default_rng(7).permutation(len(x))
    scores = fast_backend.score(x, "kth", 999, metric="cosine")
    assert_allclose(scores[[0, -1]], 1e-12**2 / 2, rtol=0.01)
    assert_allclose(fast_backend.score(x[order], "kth", 999, metric="cosine"), scores[order], rtol=1e-9)


def test_one_place_under_several_names(backend):
    x = [
        [90, 0],
        [90, 77],
        [-90, 5],
        [-90, -5],
        [10, 180],
        [10, -180],
        [3, -9.9],
        [3, 350.1],
        [0, 0],
        [0, 360],
    ]
    assert_array_equal(backend.score(x, "kth", 1, metric="haversine"), 0)


@pytest.mark.parametrize(
    ("metric", "bad", "message"),
    [
        ("cosine", [0.0, -0.0], "row 3 of {} is all zeros"),
        ("haversine", [90.5, 0.0], "row 3 of {} has latitude 90.5, outside -90 to 90"),
        ("haversine", [0.0, -999.0], "row 3 of {} has longitude -999.0, outside -360 to 360"),
    ],
)
def test_bad_rows_are_refused_by_name(backend, metric, bad, message):
    good = cases.make(world, 20)
    x = np.vstack([good[:3], bad, good[3:]])
    with pytest.raises(ValueError, match=message.format("x")):
        backend.score(x, metric=metric, reference=good)
    with pytest.raises(ValueError, match=message.format("reference")):
        backend.score(good, metric=metric, reference=x)


def test_haversine_takes_two_unscaled_columns():
    with pytest.raises(ValueError, match="two columns, latitude and longitude, but x has 4"):
        gpuoutlier.score(cases.make(cases.gaussian, 20), metric="haversine")
    with pytest.raises(ValueError, match="pass scale=None"):
        gpuoutlier.score(cases.make(world, 20), metric="haversine", scale="robust")
