"""The CPU's low-precision filter, and the choice between it and the tree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuoutlier
from gpuoutlier.job import Settings, Space, read_tables
from gpuoutlier.kernels.cpu import choice
from gpuoutlier.kernels.cpu.compiler import VNNI
from gpuoutlier.kernels.cpu.exact import rerank
from gpuoutlier.kernels.cpu.filter import Aim, Sifter
from gpuoutlier.run import Run

from . import cases, oracle

DTYPES = [np.int8, np.int16] if VNNI else [np.int16]


def index_of(x):
    table, _ = read_tables(x, None)
    return Space(Settings(), table).fit(table, len(x), 5, Run())


def wide(rng, n):
    return rng.normal(size=(n, 67))


def wide_with_wild_rows(rng, n):
    x = wide(rng, n)
    x[5], x[9, 3] = 1e12, -1e6
    return x


def wide_with_a_wild_column(rng, n):
    return wide(rng, n) * np.append(np.ones(66), 300)


def wide_and_sparse(rng, n):
    return (rng.random((n, 90)) < 0.05) * rng.lognormal(size=(n, 1))


WIDE = [wide, wide_with_wild_rows, wide_with_a_wild_column, wide_and_sparse]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", cases.HARD + WIDE)
def test_no_row_under_the_floor_is_left_out(case, dtype):
    data = index_of(cases.make(case, 500))
    points, queries, run = data.index.points, data.queries, Run()
    truth = np.array([oracle.distances_from(row, oracle.as_rows(points)) for row in oracle.as_rows(points)])
    np.fill_diagonal(truth, np.inf)
    for t in (1e-5, 0.02):
        sifter = Sifter(data.index.filter(dtype, run), Aim(t))
        for found in (sifter.sift(queries, 5, 40, run), sifter.survey(5, 40, run)(queries)):
            best = rerank(points, data.index.norm, queries, found, 40)
            listed = np.count_nonzero(best.distances < best.floor[:, None] * (1 - 1e-13), axis=1)
            assert np.all(listed >= np.count_nonzero(truth < best.floor[:, None] * (1 - 2e-13), axis=1))
            real = best.distances < np.inf
            assert_allclose(
                best.distances[real], np.take_along_axis(truth, best.indices, 1)[real], rtol=1e-12
            )
            assert all(
                len(set(row[some])) == some.sum() for row, some in zip(best.indices, real, strict=True)
            )


@pytest.mark.parametrize("case", cases.HARD + WIDE)
def test_scores_through_the_filter(monkeypatch, case):
    x = cases.make(case, 2500)
    jobs = [(x, "knn", 30, None), (x, "lof", 6, None), (x[:300], "kth", 6, x[200:])]
    monkeypatch.setattr(choice, "FORCED", "tree")
    expected = [gpuoutlier.score(rows, method, k, reference=known) for rows, method, k, known in jobs]
    monkeypatch.setattr(choice, "FORCED", "filter")
    for (rows, method, k, known), scores in zip(jobs, expected, strict=True):
        assert_allclose(gpuoutlier.score(rows, method, k, reference=known), scores, rtol=1e-8)


@pytest.mark.parametrize("case", [wide, wide_with_wild_rows, wide_with_a_wild_column])
def test_the_first_route_proves_nearly_every_row(monkeypatch, case):
    monkeypatch.setattr(choice, "FORCED", "filter")
    data = index_of(cases.make(case, 4000))
    best = data.index.plan(data.queries, 10, Run()).opening(10, None, True)(data.queries, 10, 10, None)
    assert np.mean(best.floor >= best.distances[:, -1] * (1 - 1e-9)) > 0.95


def test_the_choice_follows_the_data_and_not_its_width():
    rng = np.random.default_rng(0)
    line = rng.random((60_000, 1)) * rng.normal(size=48)
    for x, kind in ((rng.normal(size=(6000, 48)), np.integer), (line, np.floating)):
        data = index_of(x)
        assert np.issubdtype(choice.choose(data.index, data.queries, 10, Run())[0].dtype, kind)
