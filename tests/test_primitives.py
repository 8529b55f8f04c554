"""The contract of ``gpuoutlier.kernels``, which every engine has to meet.

Each ``check_`` function takes an engine, a function that moves NumPy data to the engine's device, and
NumPy data. Other tests import them for engines that need a setting of their own.
"""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuoutlier import devices
from gpuoutlier.arrays import to_numpy
from gpuoutlier.kernels import CHEBYSHEV, EUCLIDEAN, MANHATTAN, TIE, Queries
from gpuoutlier.run import Run, slices

from . import cases, oracle

NORMS = {"euclidean": EUCLIDEAN, "manhattan": MANHATTAN, "chebyshev": CHEBYSHEV}
ROUNDING = 1e-12


def floats(x):
    """Rows as an engine gets them."""
    x = x.reshape(len(x), -1)
    return x if x.dtype == np.float32 else x.astype(np.float64)


def all_distances(a, b, metric):
    b = np.asfortranarray(b, np.float64)
    return np.array([oracle.distances_from(row, b, metric) for row in a.astype(np.float64)])


def first_copies(x):
    seen = {}
    return np.array([seen.setdefault((row + 0).tobytes(), i) for i, row in enumerate(x)])


def check_leaders(engine, move, x):
    assert_array_equal(to_numpy(engine.leaders(move(x), Run(1))), first_copies(x))


def check_partition(engine, move, x, metric="euclidean"):
    """Returns the index of the distinct rows, and its unit."""
    rows = np.unique(first_copies(x))
    unit = 1.0 if x.dtype == np.float32 else 2.0 ** min(300 - math.frexp(np.abs(x).max())[1], 1000)
    index = engine.partition(given := move(x.copy()), move(rows), unit, NORMS[metric], Run(1))
    order, starts = to_numpy(index.order), to_numpy(index.starts)
    assert_array_equal(to_numpy(given), x, "the input changed")
    assert_array_equal(np.sort(order), rows)
    assert_array_equal(to_numpy(index.points), x[order] * unit)
    assert (starts[0], starts[-1]) == (0, len(rows))
    assert (np.diff(starts) > 0).all(), "a block is empty"
    return index, unit


def check_shortlist(found, truth, k, width, *, exact):
    """``truth`` has every query's distance to every row, and infinity where the row may not be listed."""
    distances, indices, floor = map(to_numpy, found)
    assert distances.shape == indices.shape == (len(truth), width)
    assert distances.dtype == floor.dtype == np.float64
    assert ((indices >= 0) & (indices < truth.shape[1])).all(), "an index is out of range"
    assert (distances[:, 1:] >= distances[:, :-1]).all(), "the distances do not ascend"
    query, place = np.nonzero(distances < np.inf)
    listed = query, indices[query, place]
    assert_allclose(distances[query, place], truth[listed], ROUNDING, err_msg="a distance is not exact")
    assert len(np.unique(np.ravel_multi_index(listed, truth.shape))) == len(query), "a row is listed twice"
    left_out = truth.copy()
    left_out[listed] = np.inf
    assert (floor <= left_out.min(axis=1) * (1 + ROUNDING)).all(), "a row under the floor was left out"
    if exact:
        ranked = np.sort(np.pad(truth, ((0, 0), (0, width + 1)), constant_values=np.inf), axis=1)
        enough = np.minimum(ranked[:, k - 1] * (1 + TIE), ranked[:, width] * (1 - TIE / 2))
        assert (floor >= enough).all(), "the last search's floor proves too little"


def check_plan(index, queries, metric, k, widths, budgets):
    """Every search of the plan, on all the queries and on the scattered few of a second attempt."""
    truth = all_distances(to_numpy(queries.points), to_numpy(index.points), metric)
    if queries.own:
        truth[np.arange(queries.size), to_numpy(queries.home)] = np.inf
    plan = index.plan(queries, k, Run(1))
    extra = int(not queries.own)  # a place for the row that a new row may equal
    for search in plan.searches:
        for width, budget in zip(widths, budgets, strict=True):
            few = [slice(queries.size // 2, queries.size, 37)] if width > k else []
            for part in slices(queries.size, plan.batch(width)) + few:
                found = search(queries.part(part), k + extra, width + extra, budget)
                exact = search is plan.searches[-1] and budget is None
                check_shortlist(found, truth[part], k + extra, width + extra, exact=exact)
    for width, budget in zip(widths, budgets, strict=True) if plan.opening else ():
        search = plan.opening(width, budget, budget is None)
        for part in slices(queries.size, plan.batch(width)):
            found = search(queries.part(part), k + extra, width + extra, budget)
            check_shortlist(found, truth[part], k + extra, width + extra, exact=False)


def check_searches(engine, move, x, metric="euclidean", k=5, new=None):
    """Own rows, or ``new`` ones, with no room for ties, with some, and under a budget."""
    index, unit = check_partition(engine, move, x, metric)
    size = index.points.shape[0]
    if new is None:
        queries = Queries(index.points, move(np.arange(size)), own=True)
    else:
        points = new if unit == 1 else new.astype(np.float64) * unit
        home = to_numpy(index.locate(move(points)))
        assert ((home >= 0) & (home < size)).all(), "a home is out of range"
        order = np.argsort(home, kind="stable")
        queries = Queries(move(points[order]), move(home[order]), own=False)
    k = min(k, size)
    check_plan(index, queries, metric, k, [k, min(2 * k + 3, size), k], [None, None, 4 * k])


def check_pair_distances(engine, move, a, b, metric):
    rng = np.random.default_rng(0)
    i, j = rng.integers(0, len(a), 23), rng.integers(0, len(b), (23, 7))
    found = to_numpy(engine.pair_distances(move(a), move(i), move(b), move(j), NORMS[metric], Run(1)))
    assert found.dtype == np.float64
    assert_allclose(found, np.take_along_axis(all_distances(a[i], b, metric), j, axis=1), ROUNDING)


def check_with_copies(engine, move, k, width):
    rng = np.random.default_rng(k)
    distances, indices = np.sort(rng.random((60, width)), axis=1), rng.integers(0, 30, (60, width))
    distances[::7, width // 2 :] = np.inf
    counts, copies = rng.choice([1, 1, 1, 2, 3, 1000], 30), rng.choice([0, 0, 0, 1, k - 1, k, 1000], 60)
    expected = [
        np.repeat([0, *row, np.inf], [own, *counts[names], k])[:k]
        for row, names, own in zip(distances, indices, copies, strict=True)
    ]
    found = engine.with_copies(move(distances), move(indices), move(counts), move(copies), k)
    assert_array_equal(to_numpy(found), expected)


def wide(rng, n):
    return rng.normal(size=(n, 70)).astype(np.float32)


def wide_with_a_wild_row_and_column(rng, n):
    x = rng.normal(1e5, 1, (n, 45))
    x[:, 3] *= 1e3
    x[n // 2] = -1e13
    return x


def wide_binary(rng, n):
    return rng.random((n, 130)) < 0.05


def wide_near_copies(rng, n):
    return rng.normal(size=(8, 33))[rng.integers(0, 8, n)] + 1e-9 * rng.normal(size=(n, 33))


WIDE = [wide, wide_with_a_wild_row_and_column, wide_binary, wide_near_copies]


def engine_of(backend):
    return devices.choose_engine(backend.array(np.eye(2)), 2, 1, backend.engine), backend.array


@pytest.mark.parametrize("case", cases.HARD + WIDE)
def test_leaders(backend, case):
    x = floats(cases.make(case, 300))
    check_leaders(*engine_of(backend), np.concatenate([x, x[::-3]]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_leaders_tell_apart_rows_that_a_sum_confuses(backend, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    values = np.array([0.0, -0.0, 1, 1 + limits.eps, limits.tiny, limits.max, -limits.max], dtype)
    check_leaders(*engine_of(backend), rng.choice(values, (900, 3)))


@pytest.mark.parametrize("case", cases.HARD + WIDE)
def test_searches_for_own_and_new_rows(fast_backend, case):
    x = floats(cases.make(case, 640))
    check_searches(*engine_of(fast_backend), x[:600])
    check_searches(*engine_of(fast_backend), x[:600], new=np.concatenate([x[580:], 3 * x[:5]]))


@pytest.mark.parametrize("route", ["tree", "filter"])
@pytest.mark.parametrize("case", [cases.far_clusters, cases.binary, cases.squares_underflow, *WIDE])
def test_searches_by_each_route_of_the_cpu(monkeypatch, case, route):
    monkeypatch.setattr("gpuoutlier.kernels.cpu.choice.FORCED", route)
    x, engine = floats(cases.make(case, 340)), devices.choose_engine(np.eye(2), 2, 1, "auto")
    check_searches(engine, np.asarray, x[:300])
    check_searches(engine, np.asarray, x[:300], new=np.concatenate([x[280:], 300 * x[:5]]))


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
@pytest.mark.parametrize("case", [cases.far_clusters, cases.decimal_grid, cases.huge_unit_float32, wide])
def test_searches_in_other_norms(backend, case, metric):
    x = floats(cases.make(case, 560))
    check_searches(*engine_of(backend), x, metric)
    check_searches(*engine_of(backend), x[:530], metric, new=x[520:])


@pytest.mark.parametrize(("rows", "k"), [(1, 1), (2, 1), (2, 2), (17, 16), (65, 1), (129, 128), (520, 140)])
@pytest.mark.parametrize("case", [cases.gaussian, wide])
def test_searches_at_the_edges_of_size(fast_backend, case, rows, k):
    x = cases.make(case, rows + 1)
    check_searches(*engine_of(fast_backend), x[:rows], k=k)
    check_searches(*engine_of(fast_backend), x[:rows], k=k, new=x[rows:])


@pytest.mark.parametrize("case", [cases.gaussian, wide])
def test_new_rows_may_be_finer_or_far_larger_than_the_index(backend, case):
    x = cases.make(case, 540).astype(np.float32)
    new = np.concatenate([x[:20].astype(np.float64) * (1 + 1e-12), x[:20].astype(np.float64) * 1e60])
    check_searches(*engine_of(backend), x, new=new)


@pytest.mark.parametrize("metric", NORMS)
@pytest.mark.parametrize("case", [cases.far_clusters, cases.huge_unit_float32, cases.one_column, wide])
def test_pair_distances(backend, case, metric):
    x = floats(cases.make(case, 90))
    check_pair_distances(*engine_of(backend), x[:50], x[40:], metric)
    check_pair_distances(*engine_of(backend), x[:50].astype(np.float64) * (1 + 1e-12), x, metric)


@pytest.mark.parametrize(("k", "width"), [(1, 1), (5, 5), (9, 2), (40, 40)])
def test_with_copies(backend, k, width):
    check_with_copies(*engine_of(backend), k, width)
