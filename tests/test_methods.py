"""The wider family of methods against their definitions."""

import functools
import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuoutlier
from gpuoutlier import arrays as ax
from gpuoutlier.methods import METHODS

from . import cases, oracle

FAMILY = ["db", "cof", "rdos", "inflo", "loop", "ldof", "odin", "abod"]
OUT_OF_ABODS_RANGE = (cases.squares_underflow, cases.squares_overflow)
NEW_ROW_CASES = [
    cases.far_clusters,
    cases.huge_unit_float32,
    cases.squares_underflow,
    cases.wild_row,
    cases.nearly_equal,
    cases.one_hot,
    cases.mostly_one_row,
]


def assert_scores(found, truth, method):
    # A variance that is 0 by symmetry comes out as the square of a rounding error.
    noise = 1e-25 * np.abs(truth).max() if method == "abod" else 0
    assert_allclose(found, truth, rtol=1e-6, atol=noise, err_msg=method)


@functools.cache
def expected(case, k, new):
    """Hard data, and each method's scores of some rows. The wild row is among them."""
    x = cases.make(case, 160)
    x, known = (x[70:110], np.concatenate([x[:75], x[100:]])) if new else (x, None)
    truth, rows = oracle.Oracle(known if new else x, k), np.arange(0, len(x), 2 if new else 4)
    methods = [
        m for m in FAMILY if k >= METHODS[m].least_k and (m, case in OUT_OF_ABODS_RANGE) != ("abod", True)
    ]
    return x, known, rows, {method: truth.score(method, x[rows], own=not new) for method in methods}


@pytest.mark.parametrize(
    ("case", "new"), [*((case, False) for case in cases.HARD), *((case, True) for case in NEW_ROW_CASES)]
)
def test_hard_inputs(backend, case, new):
    x, known, rows, truth = expected(case, 4, new)
    graph = backend.call(gpuoutlier.neighbors, x, 6, reference=known)
    for method, scores in truth.items():
        found = ax.to_numpy(graph.score(method, 4))
        assert np.isfinite(found).all()
        assert_scores(found[rows], scores, method)


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize("k", [1, 7])
def test_other_k(backend, k, new):
    x, known, rows, truth = expected(cases.decimal_grid, k, new)
    for method, scores in truth.items():
        assert_scores(backend.score(x, method, k, reference=known)[rows], scores, method)


@pytest.mark.parametrize("method", FAMILY)
def test_k_of_all_other_rows(backend, method):
    x = cases.make(cases.gaussian, 9)
    assert_scores(backend.score(x, method, 8), oracle.score(x, method, 8), method)
    assert_scores(
        backend.score(x[:3] + 9, method, 8, reference=x), oracle.score(x[:3] + 9, method, 8, x), method
    )


@pytest.mark.parametrize(("method", "option"), [("db", "radius"), ("rdos", "bandwidth"), ("loop", "extent")])
@pytest.mark.parametrize("value", [0.1, 0.5, 3])
def test_options(backend, method, option, value):
    x = cases.make(cases.decimal_grid, 80)
    assert_allclose(
        backend.score(x, method, 4, **{option: value}), oracle.score(x, method, 4, **{option: value}), 1e-6
    )


@pytest.mark.parametrize("case", [cases.decimal_grid, cases.one_hot, cases.wild_row])
def test_order_threads_and_memory_do_not_matter(fast_backend, case):
    x = cases.make(case, 1500)
    order = np.random.default_rng(1).permutation(len(x))
    graph = fast_backend.call(gpuoutlier.neighbors, x[order], 5, threads=1, memory=4_000_000)
    for method in FAMILY:
        assert_scores(ax.to_numpy(graph.score(method, 5)), gpuoutlier.score(x, method, 5)[order], method)


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize("method", FAMILY)
def test_memory_is_bounded(method, new):
    """Wide rows have hubs, so that rdos meets most pairs of rows."""
    x = np.random.default_rng(2).normal(size=(900, 24))
    x, known = (x[:300], x[300:]) if new else (x, None)
    score = functools.partial(gpuoutlier.score, method=method, k=20, engine="array", memory=5_000_000)
    score(x[:30])  # imports do not count
    tracemalloc.start()
    try:
        score(x, reference=known)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", FAMILY)
def test_top_serves_every_method(method):
    x = cases.make(cases.heavy_tails, 300)
    best = gpuoutlier.top(x[:100], 5, method, 6, reference=x[100:])
    assert_allclose(best.score, np.sort(gpuoutlier.score(x[:100], method, 6, reference=x[100:]))[:-6:-1])


def test_a_tie_is_cut_by_value(backend):
    """Of -3 and 3, the row 0 keeps -3. So its neighbours are 4 apart, not 2."""
    for x in itertools.permutations([0.0, 1.0, 3.0, -3.0]):
        assert backend.score(x, "ldof", 2)[x.index(0)] == pytest.approx(2 / 4)


def test_loop_does_not_blow_rounding_up(backend):
    angles = np.arange(50) * 2 * np.pi / 50
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    assert_array_equal(backend.score(ring, "loop", 4), 0)
    assert_array_equal(backend.score([[3.0, 0.0], ring[7]], "loop", 4, reference=ring), [1, 0])


@pytest.mark.parametrize("method", ["cof", "rdos", "inflo"])
def test_a_stuck_reading_stands_out_and_a_common_row_does_not(method):
    x = np.vstack([cases.make(cases.gaussian, 2000), np.zeros((50_000, 4)), np.full((30, 4), 30.0)])
    x[:2000] += np.sign(x[:2000])
    scores = gpuoutlier.score(x, method, 20)
    assert scores[2000] == pytest.approx(1, abs=0.1)
    assert scores[-1] > 1.3


def test_db_counts_copies_and_keeps_the_edge(backend):
    assert_allclose(backend.score([0.1, 0.1, 0.4, 9], "db", radius=0.3), [1 / 4, 1 / 4, 1 / 4, 3 / 4])
    assert_allclose(backend.score([1.0] * 7 + [2.0] * 6, "db"), [6 / 13] * 7 + [7 / 13] * 6)
    assert_array_equal(backend.score([0.0, 5e200], "db", radius=1e300), 0)
    assert_array_equal(backend.score([1.5, 8.0], "db", radius=1, reference=[1.0]), [0, 1])


@pytest.mark.parametrize(
    ("case", "metric"),
    [
        (cases.heavy_tails, "euclidean"),
        (cases.far_clusters, "euclidean"),
        (cases.decimal_grid, "euclidean"),
        (cases.decimal_grid, "manhattan"),
        (cases.wild_row, "chebyshev"),
    ],
)
def test_the_search_by_radius_on_many_rows(fast_backend, case, metric):
    """Enough rows for two levels of boxes, with many new rows and with one."""
    spatial = pytest.importorskip("scipy.spatial")
    x = cases.make(case, 6000)
    known, new, p = x[:5000], x[4900:], {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}[metric]
    distinct, counts = np.unique(known, axis=0, return_counts=True)
    radii = spatial.KDTree(distinct).query(distinct, 6, p=p)[0][:, -1]
    holds = spatial.KDTree(new).query_ball_point(distinct, radii * (1 + 1e-9), p=p)
    degree = np.bincount(
        np.concatenate(holds).astype(int), np.repeat(counts, list(map(len, holds))), len(new)
    )
    score = functools.partial(fast_backend.score, k=5, reference=known, metric=metric)
    assert_allclose(score(new, "odin"), 1 - degree / 5)
    assert_allclose(score(new[-1:], "odin"), 1 - degree[-1] / 5)
    for radius in np.median(radii) * np.array([1, 8]):
        near = spatial.KDTree(known).query_ball_point(new, radius * (1 + 1e-9), p=p, return_length=True)
        assert_allclose(score(new, "db", radius=radius), 1 - near / 5000)


def test_erf(backend):
    special = pytest.importorskip("scipy.special")
    x = np.concatenate([np.linspace(-7, 7, 281), [1e-300, 1e-9, np.inf]])
    assert_allclose(ax.to_numpy(ax.erf(backend.array(x))), special.erf(x), rtol=1e-13)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"method": "db", "radius": 0}, ValueError, "radius must be above 0"),
        ({"method": "db", "radius": "1"}, TypeError, "radius must be a number"),
        ({"method": "rdos", "bandwidth": np.nan}, ValueError, "bandwidth must be above 0 and finite"),
        ({"method": "loop", "extent": True}, TypeError, "extent must be a number"),
        ({"method": "lof", "radius": 1}, TypeError, "unknown option 'radius'"),
        ({"method": "abod", "metric": "cosine"}, ValueError, "euclidean metric only, not for cosine"),
        ({"method": "abod", "k": 2}, ValueError, "at least 3"),
        ({"method": "ldof", "k": 1}, ValueError, "at least 2"),
        ({"method": "knnlof", "regions": 0}, ValueError, "regions must be at least 1"),
        ({"method": "knnlof", "regions": 2.5}, TypeError, "whole number or one label a row"),
        ({"method": "knnlof", "regions": [0, 1]}, ValueError, "2 labels for 50 rows"),
        ({"method": "knnlof", "regions": [0, np.nan] * 25}, ValueError, "nan at row 1"),
        ({"method": "knnlof", "regions": [0, "a"] * 25}, TypeError, "mixes text and numbers"),
    ],
)
def test_bad_options_are_refused_before_the_search(monkeypatch, keywords, error, message):
    monkeypatch.delattr("gpuoutlier.search.exact.Searcher.map")
    with pytest.raises(error, match=message):
        gpuoutlier.score(cases.make(cases.gaussian, 50), **keywords)


def test_what_float64_cannot_hold_is_refused():
    for case in OUT_OF_ABODS_RANGE:
        with pytest.raises(ValueError, match="float64 cannot hold for rows about"):
            gpuoutlier.score(cases.make(case, 50), "abod")
    with pytest.raises(ValueError, match=r"radius=0\.5 is too small for float64"):
        gpuoutlier.score([0.0, 1.0, 1e290], "db", radius=0.5)
    with pytest.raises(ValueError, match="to choose a radius"):
        gpuoutlier.score([0.0], "db", reference=[1.0])


def test_abod_is_finite_beside_fill_values_and_near_copies(backend):
    x = cases.make(cases.gaussian, 40)
    x[:4] *= 1e-100
    x[-1] = 1e100
    scores = backend.score(x, "abod", 5)
    assert_array_equal(scores[[0, -1]], [-np.finfo(float).max, 0])
    assert_allclose(scores[4:9], oracle.Oracle(x, 5).score("abod", x[4:9]), rtol=1e-6)
