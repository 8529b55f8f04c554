"""Scores against their definitions."""

import functools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from . import cases, oracle

METHODS = ["knn", "kth", "lof", "knnlof"]
LINE, COPIES = [0, 1, 2, 3, 4, 5, 6], [0, 0, 0, 0, 1, 2, 3, 4, 50]


@pytest.mark.parametrize(
    ("rows", "k", "method", "expected"),
    [
        (LINE, 3, "lof", [1.067901, 1.067901, 1.013393, 0.873016, 1.013393, 1.067901, 1.067901]),
        (LINE, 3, "knnlof", [1.013651, 1.013651, 1.028160, 0.936601, 1.028160, 1.013651, 1.013651]),
        (COPIES, 3, "knn", [0, 0, 0, 0, 1, 4 / 3, 4 / 3, 2, 47]),
        (COPIES, 3, "lof", [0.988889] * 5 + [1.071429, 0.977778, 0.977778, 19.695238]),
        (COPIES, 3, "knnlof", [0.993540] * 5 + [1.040320, 0.987081, 0.987081, 10.080348]),
        ([0, 1, 3, 7, 15, 40], 4, "knnlof", [1, 1, 1, 1, 1, 2.198697]),
    ],
)
def test_worked_examples(backend, rows, k, method, expected):
    assert_allclose(backend.score(rows, method, k), expected, rtol=1e-6)
    assert_allclose(oracle.score(rows, method, k), expected, rtol=1e-6)


@functools.cache
def expected(case, n, k, checked):
    """Hard data, some of its rows (the middle one is the wild one), and their scores by each method."""
    x = cases.make(case, n)
    rows = np.append(np.random.default_rng(1).permutation(n)[:checked], n // 2)
    truth = oracle.Oracle(x, k)
    slow = case is cases.wild_row and n > 1000  # every row is its neighbour, so the oracle needs them all
    rows = {method: rows[:-1] if slow and "lof" in method else rows for method in METHODS}
    return x, {method: (rows[method], truth.score(method, x[rows[method]])) for method in METHODS}


@pytest.mark.parametrize(("n", "k"), [(30, 4), (700, 7)])
@pytest.mark.parametrize("case", cases.HARD)
def test_hard_inputs(backend, case, n, k):
    x, truth = expected(case, n, k, n)
    for method, (rows, scores) in truth.items():
        assert_allclose(backend.score(x, method, k)[rows], scores, rtol=1e-6, err_msg=method)


@pytest.mark.parametrize("case", cases.HARD)
def test_hard_inputs_at_30000_rows(fast_backend, case):
    """Some rows against the oracle, and every row's neighbours against SciPy's float64 tree."""
    spatial = pytest.importorskip("scipy.spatial")
    x, truth = expected(case, 30_000, 5, 12)
    found = {method: fast_backend.score(x, method, 5) for method in METHODS}
    for method, (rows, scores) in truth.items():
        assert_allclose(found[method][rows], scores, rtol=1e-6, err_msg=method)
    unit = 2.0 ** np.frexp(np.abs(oracle.as_rows(x)).max())[1]
    distinct, inverse, counts = np.unique(
        oracle.as_rows(x) / unit, axis=0, return_inverse=True, return_counts=True
    )
    tree = spatial.KDTree(np.repeat(distinct, np.minimum(counts, 6), axis=0))
    assert_allclose(found["knn"], tree.query(distinct, 6)[0][inverse, 1:].mean(axis=1) * unit, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", [cases.decimal_grid, cases.binary, cases.nearly_equal, cases.mostly_one_row])
def test_shuffling_the_rows_only_shuffles_the_scores(fast_backend, case, method):
    x = cases.make(case, 3000)
    order = np.random.default_rng(2).permutation(len(x))
    score = functools.partial(fast_backend.score, method=method, k=9, scale="standard")
    assert_allclose(score(x[order]), score(x)[order], rtol=1e-9)


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
@pytest.mark.parametrize("case", [cases.gaussian, cases.decimal_grid, cases.far_clusters, cases.one_hot])
def test_other_norms(backend, case, metric):
    x = cases.make(case, 600)
    for method in ("knn", "lof"):
        assert_allclose(
            backend.score(x, method, 6, metric=metric), oracle.score(x, method, 6, None, metric), 1e-6
        )


@pytest.mark.parametrize("case", cases.HARD)
def test_new_rows(backend, case):
    x = cases.make(case, 800)
    known, new = x[:700], x[650:]
    truth = oracle.Oracle(known, 6)
    for method in METHODS:
        found = backend.score(new, method, 6, reference=known)
        assert_allclose(found, truth.score(method, new, own=False), rtol=1e-6, err_msg=method)


@pytest.mark.parametrize("scale", ["standard", "minmax", "robust"])
def test_scaling(backend, scale):
    rng = np.random.default_rng(3)
    x = np.column_stack([cases.timestamps(rng, 301), np.full(301, 0.1), rng.random(301) < 0.1])
    assert_allclose(backend.score(x, k=5, scale=scale), oracle.score(oracle.scaled(x, scale), "knn", 5), 1e-6)
    new, known = x[:40] * 1.5, x[40:]
    truth = oracle.score(oracle.scaled(new, scale, known), "lof", 5, oracle.scaled(known, scale))
    assert_allclose(backend.score(new, "lof", 5, scale=scale, reference=known), truth, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [2, 33, 300, 599])
def test_any_k_under_the_row_count(backend, method, k):
    x = cases.make(cases.gaussian, 600)
    assert_allclose(backend.score(x, method, k)[:5], oracle.Oracle(x, k).score(method, x[:5]), rtol=1e-6)


def test_copies_make_up_for_few_distinct_rows(backend):
    assert_allclose(backend.score([1.0] * 9, k=8), 0)
    assert_allclose(backend.score([1.0] * 6 + [4.0] * 2, k=7), [6 / 7] * 6 + [18 / 7] * 2)
    assert_allclose(backend.score([1.0, 2.0], k=3, reference=[1.0, 1.0, 4.0]), [1, 4 / 3])


@pytest.mark.parametrize(
    ("method", "n", "k"),
    [("knn", 4, 3), ("knn", 60, 5), ("kth", 2500, 100), ("lof", 300, 15), ("knnlof", 1000, 45)],
)
def test_default_k(fast_backend, method, n, k):
    x = cases.make(cases.gaussian, n)
    assert_allclose(fast_backend.score(x, method), fast_backend.score(x, method, k), rtol=1e-12)


def test_default_k_of_lof_follows_the_distinct_rows(backend):
    x = np.tile(cases.make(cases.gaussian, 140), (5, 1))
    assert_allclose(backend.score(x, "lof"), backend.score(x, "lof", 7), rtol=1e-12)


def test_lof_equals_scikit_learns(backend):
    neighbors = pytest.importorskip("sklearn.neighbors")
    x = cases.make(cases.gaussian, 900)
    assert_allclose(
        backend.score(x, "lof", 20), -neighbors.LocalOutlierFactor(20).fit(x).negative_outlier_factor_
    )
    model = neighbors.LocalOutlierFactor(20, novelty=True).fit(x[100:])
    assert_allclose(backend.score(x[:100], "lof", 20, reference=x[100:]), -model.score_samples(x[:100]))


@pytest.mark.parametrize(
    ("name", "method"), [("KNNOutlier", "kth"), ("KNNWeightOutlier", "knn"), ("LOF", "lof")]
)
def test_elki_published_values(backend, data, name, method):
    metrics = pytest.importorskip("sklearn.metrics")
    entry = next(e for e in json.loads((data / "elki_expected.json").read_text()) if e["method"] == name)
    with np.load(data / entry["data_file"]) as file:
        x, y, k = file["X"], file["y"], entry["k_excluding_self"]
    scores = backend.score(x, method, k) * (k if method == "knn" else 1)
    assert scores[entry["row_index"]] == pytest.approx(entry["expected_score"], rel=1e-6)
    assert metrics.roc_auc_score(y, scores) == pytest.approx(entry["expected_auc"], abs=1e-4)  # as ELKI
