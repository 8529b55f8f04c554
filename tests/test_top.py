"""The top n against sorted scores."""

import functools
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpuoutlier
from gpuoutlier import job
from gpuoutlier.arrays import to_numpy
from gpuoutlier.methods import METHODS
from gpuoutlier.methods.distance import knn
from gpuoutlier.metrics import METRICS
from gpuoutlier.run import Run
from gpuoutlier.search import cdod

from . import cases, oracle

# Waves and rounds so small that a few hundred rows go through every step of the loop.
EAGER = cdod.Tactics(few=2, first_wave=8, last_wave=8, wave_growth=4)
each_partition = pytest.mark.parametrize("partition", cdod.PARTITIONS)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(cdod, "TACTICS", EAGER)


def ranked(scores, n):
    """The first n rows: again and again, those tied with the highest score left, in row order."""
    left, rows = np.ones(len(scores), bool), []
    while len(rows) < n:
        highest = scores[left].max()
        tied = left & (scores >= highest - oracle.TIE * abs(highest))
        rows, left = [*rows, *np.flatnonzero(tied)], left & ~tied
    return np.array(rows[:n])


def check(backend, scores, x, n, *args, **keywords):
    best = backend.call(gpuoutlier.top, x, n, *args, **keywords)
    expected = ranked(scores, n)
    assert_array_equal(to_numpy(best.index), expected)
    assert_allclose(to_numpy(best.score), scores[expected], rtol=1e-6)
    return best.stats


@functools.cache
def hard(case):
    x = cases.make(case, 700)
    return x, oracle.score(x, "knn", 5)


@each_partition
@pytest.mark.parametrize("case", cases.HARD)
@pytest.mark.usefixtures("eager")
def test_hard_inputs(fast_backend, case, partition):
    x, scores = hard(case)
    check(fast_backend, scores, x, 7, "knn", 5, partition=partition)


@st.composite
def jobs(draw):
    """Clumps on a grid, so that scores tie, with strays that come in copies."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    metric = draw(st.sampled_from(sorted(METRICS)))
    columns = 2 if metric == "haversine" else draw(st.sampled_from([2, 3, 9]))
    step, spread = draw(st.sampled_from([1e-7, 0.01])), draw(st.sampled_from([0.003, 0.03]))
    centres = rng.uniform(0.3, 1, (4, columns))

    def rows(size):
        x = centres[rng.integers(0, 4, size)] + rng.normal(0, spread, (size, columns))
        strays = np.repeat(rng.uniform(0.1, 1.4, (8, columns)), rng.integers(1, 5, 8), axis=0)
        return rng.permutation(np.round(np.vstack([x, strays]) / step) * step)

    x = rows(draw(st.sampled_from([600, 900, 40])))
    return {
        "x": x,
        "n": draw(st.sampled_from([1, 4, 13, 40, len(x)])),
        "method": draw(st.sampled_from(["knn", "kth"])),
        "k": draw(st.sampled_from([1, 3, 8, 35])),
        "reference": rows(700) if draw(st.booleans()) else None,
        "metric": metric,
    }


@each_partition
@pytest.mark.usefixtures("eager")
def test_top_is_the_start_of_the_sorted_scores(backend, partition):
    @settings(
        max_examples=5 if backend.name == "strict" else 25,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # the rows come from a seed, which does not shrink
        suppress_health_check=list(HealthCheck),
    )
    @given(jobs())
    def agrees(call):
        scores = gpuoutlier.score(**{name: value for name, value in call.items() if name != "n"})
        check(backend, scores, partition=partition, **call)

    agrees()


def clumps(size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(6, 3))[rng.integers(0, 6, size)] + rng.normal(0, 0.01, (size, 3))
    x[:: size // 40] = rng.normal(size=x[:: size // 40].shape)
    return x


@each_partition
@pytest.mark.parametrize("new", [False, True])
@pytest.mark.usefixtures("eager")
def test_both_rules_drop_rows(backend, partition, new):
    x, reference = clumps(2200), clumps(2100) + 1e-3 if new else None
    scores = oracle.score(x, "knn", 4, reference)
    stats = check(backend, scores, x, 5, "knn", 4, reference=reference, partition=partition)
    assert min(stats) > 0
    assert 0.8 * len(x) < stats.rule1 + stats.rule2 <= len(x) - 5


@pytest.mark.parametrize("off", ["ordered", "rule1", "rule2"])
def test_no_tactic_changes_the_answer(fast_backend, monkeypatch, off):
    monkeypatch.setattr(cdod, "TACTICS", EAGER._replace(**{off: False}))
    x = clumps(3000)
    stats = check(fast_backend, gpuoutlier.score(x, k=6), x, 10, k=6)
    assert stats.rule1 + stats.rule2 > 0
    assert getattr(stats, off, 0) == 0


@each_partition
@pytest.mark.parametrize("k", [10, None])
def test_most_of_many_rows_are_dropped(fast_backend, partition, k):
    x = cases.make(cases.gaussian, 12_000)
    stats = check(fast_backend, gpuoutlier.score(x, k=k), x, 30, k=k, partition=partition)
    assert stats.rule1 + stats.rule2 > 0.85 * len(x)


@each_partition
def test_a_cutoff_shared_by_nearly_every_row(fast_backend, partition):
    x = np.random.default_rng(0).permutation(np.indices((70, 70)).reshape(2, -1).T * 0.1)
    scores = gpuoutlier.score(x, "kth", 3)
    assert_array_equal(ranked(scores, 6)[4:], np.flatnonzero(scores < 0.11)[:2])  # after four corners
    assert check(fast_backend, scores, x, 6, "kth", 3, partition=partition).rule2 == 0


def test_scores_that_are_all_zero_come_in_row_order(fast_backend):
    x = np.tile(cases.make(cases.gaussian, 1500), (4, 1))
    check(fast_backend, np.zeros(len(x)), x, 30, k=3)


@pytest.mark.usefixtures("eager")
def test_copies_of_a_new_row_fill_the_top(backend):
    reference = cases.make(cases.gaussian, 600)
    x = np.vstack([cases.make(cases.gaussian, 600, seed=1), np.full((9, 4), 50.0), reference[:50]])
    best = backend.call(gpuoutlier.top, x, 6, k=3, reference=reference)
    assert_array_equal(to_numpy(best.index), np.arange(600, 606))


@pytest.mark.parametrize("method", ["lof", "knnlof"])
def test_other_methods_score_every_row(backend, method):
    x = cases.make(cases.decimal_grid, 200)
    stats = check(backend, oracle.score(x, method, 5), x, 20, method, 5)
    assert stats.rule1 == stats.rule2 == 0


def test_more_than_every_row_is_refused():
    with pytest.raises(ValueError, match="n=21 is more than the 20 rows"):
        gpuoutlier.top(np.arange(20.0), 21, k=2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("step", [0.0, 3e-11, 4e-10, 3e-9])
def test_ties_are_taken_from_the_top(backend, sign, step):
    scores = sign * (1 + step * np.random.default_rng(0).integers(0, 200, 400))
    for n in (1, 2, 57, 400):
        index, best, _ = cdod.select(backend.array(scores), n, Run())
        assert_array_equal(to_numpy(index), ranked(scores, n))
        assert_array_equal(to_numpy(best), scores[ranked(scores, n)])


def graph_of(x, k, metric="euclidean"):
    table = job.read_tables(x, None)[0]
    return job.build_graph(job.Space(job.Settings(metric), table), table, None, METHODS["knn"], k, Run())


@pytest.mark.parametrize("share", [0, 0.5, 0.98])
def test_without_n_every_row_that_reaches_the_cutoff_is_listed(share):
    x = np.repeat(clumps(3000), 2, axis=0)
    scores = gpuoutlier.score(x, k=4)
    cutoff = np.quantile(scores, share, method="lower")
    rows, found = cdod.contenders(graph_of(x, 4), knn, None, "auto", cutoff=cutoff)
    assert_array_equal(rows, np.flatnonzero(scores >= cutoff))
    assert_allclose(found, scores[rows])


@pytest.mark.parametrize("workers", [3, 200])
@pytest.mark.usefixtures("eager")
def test_workers_that_share_a_cutoff_find_the_top_together(workers):
    x = np.repeat(clumps(1500), 2, axis=0)
    graph, scores = graph_of(x, 4), gpuoutlier.score(x, k=4)
    known = np.sort(scores)[-60]
    parts = [slice(i, None, workers) for i in range(workers)]
    found = [cdod.contenders(graph, knn, 9, "auto", part=part, cutoff=known) for part in parts]
    assert_array_equal(cdod.merge(found, 9)[0], ranked(scores, 9))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("case", [*cases.HARD, lambda rng, n: rng.normal(size=(n, 2)) ** 41])
def test_the_sieve_claims_only_what_is_true(case, metric):
    rows = graph_of(cases.make(case, 300), 3, metric).rows
    sieve, points, starts = rows.index.sieve(Run()), oracle.as_rows(rows.index.points), rows.index.starts
    distances = np.array([oracle.distances_from(point, points, metric) for point in points])
    for first, stop, radius in zip(starts[:-1], starts[1:], sieve.radii(starts[:-1]), strict=True):
        assert radius >= distances[first, first:stop].max()
    third, every = np.sort(distances)[:, 3], np.arange(len(points))

    def lonely(reach):
        return sieve.lonely(rows.queries, every, np.ones_like(every), reach, 3, len(points))

    assert_array_equal(lonely(third * (1 - 1e-12)), every)
    if case is cases.gaussian:
        assert len(lonely(third * 1.001)) == 0


@each_partition
@pytest.mark.parametrize("engine", ["auto", "array"])
def test_memory_is_a_limit(engine, partition):
    x, memory = clumps(30_000), 12 * 2**20
    expected = gpuoutlier.top(x, k=10, engine=engine, partition=partition).index
    tracemalloc.start()
    try:
        best = gpuoutlier.top(x, k=10, engine=engine, partition=partition, memory=memory)
        assert tracemalloc.get_traced_memory()[1] <= memory
    finally:
        tracemalloc.stop()
    assert_array_equal(best.index, expected)
