"""kNN-LOF within regions."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuoutlier

from . import cases, oracle
from .test_kmeans import naive_labels

CASES = [cases.decimal_grid, cases.one_hot, cases.mostly_one_row, cases.squares_underflow]


@functools.cache
def expected(case, count, new, metric="euclidean"):
    """Rows, and their scores in regions from a count or else from labels: patchy, and some too rare."""
    rng, x = np.random.default_rng(4), cases.make(case, 150)
    x, known = (x[110:], x[:120]) if new else (x, None)
    rows = oracle.as_rows(known if new else x)
    if count:
        distinct, inverse, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
        regions, labels = count, naive_labels(distinct, counts, count)[inverse]
    else:
        regions = labels = rng.choice([-1, 0, 3, 7, 8, 9], len(rows), p=[0.4, 0.25, 0.2, 0.12, 0.02, 0.01])
    return x, known, regions, oracle.score_in_regions(x, 4, labels, known, metric, clusters=bool(count))


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize(
    ("case", "count"), [*((case, None) for case in CASES), (cases.one_hot, 3), (cases.decimal_grid, 14)]
)
def test_regions(backend, case, count, new):
    x, known, regions, truth = expected(case, count, new)
    assert_allclose(backend.score(x, "knnlof", 4, reference=known, regions=regions), truth, rtol=1e-6)


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize("metric", ["manhattan", "cosine"])
def test_regions_under_another_metric(fast_backend, metric, new):
    x, known, labels, truth = expected(cases.gaussian, None, new, metric)
    found = fast_backend.score(
        x, "knnlof", 4, reference=known, metric=metric, regions=fast_backend.array(labels)
    )
    assert_allclose(found, truth, rtol=1e-6)


def test_each_region_is_scored_on_its_own(backend):
    x = cases.make(cases.gaussian, 60)
    apart = np.concatenate([backend.score(part, "knnlof", 5) for part in (x[:40], x[20:])])
    together = backend.score(np.vstack([x[:40], x[20:]]), "knnlof", 5, regions=[5] * 40 + [2] * 40)
    assert_allclose(together, apart)


@pytest.mark.parametrize(
    "regions", [1, 1000, [-1] * 60, [4] * 60, np.arange(60), [0] * 57 + [1] * 3, [3] + [-1] * 59]
)
def test_one_region_is_left(regions):
    x = np.arange(60.0) ** 1.5
    assert_allclose(gpuoutlier.score(x, "knnlof", 30, regions=regions), gpuoutlier.score(x, "knnlof", 30))


def test_labels_of_any_kind():
    pandas = pytest.importorskip("pandas")
    x, _, labels, truth = expected(cases.gaussian, None, False)
    text = [f"site {label}" if label >= 0 else -1 for label in labels]
    for regions in (text, np.array(text), pandas.Series(text), pandas.Categorical(labels), labels * 1.0):
        assert_allclose(gpuoutlier.score(x, "knnlof", 4, regions=regions), truth, rtol=1e-6)
    assert_allclose(gpuoutlier.neighbors(x, 9).score("knnlof", 4, regions=labels), truth, rtol=1e-6)


@pytest.mark.parametrize("case", [cases.decimal_grid, cases.binary])
def test_the_order_of_the_rows_does_not_matter(fast_backend, case):
    rng, x = np.random.default_rng(5), cases.make(case, 1500)
    order, labels = rng.permutation(len(x)), rng.integers(-1, 3, len(x))
    for before, after in ((5, 5), (labels, labels[order])):
        found = fast_backend.score(x[order], "knnlof", 6, regions=after)
        assert_allclose(found, gpuoutlier.score(x, "knnlof", 6, regions=before)[order], rtol=1e-9)
