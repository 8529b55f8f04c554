"""Detector: scikit-learn's conventions, the cut, and p-values."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gpuoutlier
from gpuoutlier import Detector, devices
from gpuoutlier.arrays import to_numpy
from gpuoutlier.methods import METHODS
from gpuoutlier.metrics import METRICS
from gpuoutlier.search.exact import Searcher

from . import cases

every_method = pytest.mark.parametrize("method", METHODS)


def rows(n=200, columns=3, seed=0):
    return np.random.default_rng(seed).normal(size=(n, columns))


def with_copies_and_ties(seed=0):
    """Fitted and new rows that suit every metric. Some of the new ones are fitted rows."""
    x = rows(150, 2, seed).round(1) + 0.05
    return np.vstack([x[:120], x[:20]]), x[110:]


def forbid_own_search(monkeypatch):
    shortlist = Searcher._shortlist

    def only_new_rows(self, *args):
        assert not self.queries.own, "the fitted rows were searched again"
        return shortlist(self, *args)

    monkeypatch.setattr(Searcher, "_shortlist", only_new_rows)


@every_method
@pytest.mark.parametrize("novelty", [False, True])
def test_scikit_learns_checks(method, novelty):
    # At db's default radius, more of the checks' clean rows are alone than the default cut may flag.
    check_estimator(Detector(method, novelty=novelty, radius=2 if method == "db" else None), on_skip=None)


@every_method
def test_every_option_is_a_parameter(method):
    assert set(METHODS[method].options) <= set(Detector().get_params())


@every_method
def test_scores_are_those_of_score(backend, method):
    (x, new), options = with_copies_and_ties(), {"scale": "robust"}
    model = Detector(method, novelty=True, engine=backend.engine, **options).fit(backend.array(x))
    np.testing.assert_allclose(model.scores_, gpuoutlier.score(x, method, **options), 1e-9, 1e-12)
    expected, given = gpuoutlier.score(new, method, reference=x, **options), backend.array(new)
    results = [
        f(given) for f in (model.score_samples, model.decision_function, model.predict, model.p_values)
    ]
    assert all(type(result) is type(given) and result.device == given.device for result in results)
    samples, decisions, labels, _ = map(to_numpy, results)
    np.testing.assert_allclose(-samples, expected, 1e-9, 1e-12)
    np.testing.assert_array_equal(decisions, samples - model.offset_)
    np.testing.assert_array_equal(labels, np.where(decisions < 0, -1, 1))


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric(metric):
    x, new = with_copies_and_ties()
    model = Detector("lof", 5, novelty=True, metric=metric).fit(x)
    expected = gpuoutlier.score(new, "lof", 5, reference=x, metric=metric)
    np.testing.assert_allclose(-model.score_samples(new), expected, 1e-9)


def test_lof_equals_scikit_learns():
    x, new = rows(), 2 * rows(seed=1)
    ours = Detector("lof", 10, contamination=0.07, novelty=True).fit(x)
    theirs = LocalOutlierFactor(10, contamination=0.07, novelty=True).fit(x)
    np.testing.assert_allclose(-ours.scores_, theirs.negative_outlier_factor_, 1e-8)
    np.testing.assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-7)
    np.testing.assert_array_equal(ours.predict(new), theirs.predict(new))
    ours.novelty = theirs.novelty = False
    np.testing.assert_array_equal(ours.fit_predict(x), theirs.fit_predict(x))


def test_novelty_chooses_the_methods():
    assert not any(hasattr(Detector(), name) for name in ("predict", "decision_function", "score_samples"))
    assert not hasattr(Detector(novelty=True), "fit_predict")


@every_method
@pytest.mark.parametrize("engine", ["auto", "array"])
def test_a_model_owns_its_data(method, engine):
    x, new = rows(), rows(9, seed=1)
    model = Detector(method, novelty=True, engine=engine).fit(x)
    expected = -gpuoutlier.score(new, method, reference=x)
    x[:] = 0
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(twin.score_samples(new), expected, 1e-9, 1e-12)
    assert not hasattr(clone(model), "scores_")


@every_method
def test_threads_share_a_model_from_its_first_use(method):
    x, batches = rows(), [rows(5, seed=seed) for seed in range(1, 17)]
    model = pickle.loads(pickle.dumps(Detector(method, novelty=True).fit(x)))
    with ThreadPoolExecutor(8) as pool:
        scores = np.concatenate(list(pool.map(model.score_samples, batches)))
    expected = gpuoutlier.score(np.vstack(batches), method, reference=x)
    np.testing.assert_allclose(-scores, expected, 1e-9, 1e-12)


@every_method
def test_new_rows_leave_the_model_as_it_was(method, monkeypatch):
    model = Detector(method, novelty=True, memory=2**22).fit(rows())
    forbid_own_search(monkeypatch)
    first, graph = model.score_samples(rows(seed=1)), model._fitted.prepare(1)[1]
    held = graph.run.held
    model.score_samples(100 * rows(seed=2))
    np.testing.assert_array_equal(model.score_samples(rows(seed=1)), first)
    assert graph.run.held == held


def test_a_small_fit_moves_to_the_kernels_once_it_has_work(monkeypatch):
    choose = devices.choose_engine
    monkeypatch.setattr(
        devices, "choose_engine", lambda x, n, k, engine: choose(x, n, k, engine if n > 500 else "array")
    )
    model, new = Detector("lof", novelty=True).fit(rows()), rows(600, seed=1)
    few, before = model.score_samples(new[:9]), model._fitted.prepare(1)[1].rows.engine
    np.testing.assert_allclose(model.score_samples(new)[:9], few, 1e-12)
    assert model._fitted.prepare(1)[1].rows.engine is not before


def test_frames_are_matched_by_name():
    x = pd.DataFrame(rows() * [1, 10, 100], columns=["a", "b", "c"])
    model = Detector(novelty=True).fit(x)
    assert (model.feature_names_in_.tolist(), model.n_features_in_) == (["a", "b", "c"], 3)
    scores = model.score_samples(pl.from_pandas(x[["c", "a", "b"]]))
    assert type(scores) is np.ndarray
    np.testing.assert_array_equal(scores, model.score_samples(x.to_numpy()))
    with pytest.raises(ValueError, match="X lacks the reference's column 'b' and has column 'B'"):
        model.predict(x.rename(columns={"b": "B"}))
    assert not hasattr(model.fit(x.to_numpy()), "feature_names_in_")


def test_a_grid_search_over_a_pipeline():
    x, y = rows(300), np.ones(300)
    x[:15, 0], y[:15] = 6 + rows(15, 1)[:, 0] / 10, -1
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), Detector(novelty=True))
    folds = [(np.arange(300) % 2 == i, np.arange(300) % 2 != i) for i in (0, 1)]
    grid = {"detector__method": ["kth", "lof"], "detector__k": [2, 30]}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=folds, error_score="raise").fit(x, y)
    assert search.best_params_["detector__k"] == 30
    assert search.best_score_ > 0.99


def test_recut_equals_a_new_fit_and_does_not_search(monkeypatch):
    fits = {share: Detector(contamination=share).fit(rows()) for share in (0.05, 0.5, "auto")}
    model = Detector(contamination=0.2).fit(rows())
    forbid_own_search(monkeypatch)
    for share, fit in fits.items():
        assert model.recut(share) is model
        assert (model.contamination, model.threshold_, model.offset_) == (share, fit.threshold_, fit.offset_)
        np.testing.assert_array_equal(model.is_outlier_, fit.is_outlier_)
    assert model.recut(0.05).is_outlier_.sum() == 10


def test_a_threshold_of_ones_own(tmp_path):
    model = Detector("kth", 1, novelty=True).fit([[0], [1], [3], [7]])
    model.threshold_ = 1.5
    model.save(tmp_path / "model.npz")
    for each in (model, gpuoutlier.load(tmp_path / "model.npz")):
        assert each.is_outlier_.tolist() == [False, False, True, True]
        assert each.predict([[8.5], [8.6]]).tolist() == [1, -1]


def test_a_cut_never_splits_a_tie():
    line = np.arange(100)[:, None] * 0.1
    assert np.flatnonzero(Detector(k=2, contamination=0.3).fit(line).is_outlier_).tolist() == [0, 99]


def clean(kind, columns, seed=0):
    return getattr(np.random.default_rng(seed), kind)(size=(1000, columns))


@every_method
@pytest.mark.parametrize(("kind", "columns"), [("normal", 1), ("normal", 8), ("uniform", 2), ("uniform", 30)])
def test_the_default_cut_flags_few_clean_rows(method, kind, columns):
    x = clean(kind, columns)
    assert Detector(method).fit(x).is_outlier_.mean() <= 0.02


@every_method
@pytest.mark.parametrize(("kind", "planted"), [("normal", 5), ("uniform", 10)])
def test_the_default_cut_flags_planted_rows(method, kind, planted):
    x, far = clean(kind, 3), rows(planted)
    far *= 20 * x.std() / np.linalg.norm(far, axis=1, keepdims=True)
    # At its default radius, db finds many clean rows just as alone as the planted ones.
    model = Detector(method, radius=2 * x.std() if method == "db" else None).fit(np.vstack([x, far]))
    assert model.is_outlier_[1000:].all()
    assert model.is_outlier_[:1000].mean() <= 0.02


@pytest.mark.parametrize("columns", [1, 2, 30])
@pytest.mark.parametrize("planted", [30, 200])
def test_a_gap_lets_the_default_cut_flag_many(columns, planted):
    far = rows(planted, columns)
    far *= np.linspace(20, 900, planted)[:, None] / np.linalg.norm(far, axis=1, keepdims=True)
    flagged = Detector().fit(np.vstack([clean("normal", columns), far])).is_outlier_
    assert flagged[1000:].all()
    assert flagged[:1000].mean() <= 0.02


def test_the_default_cut_on_few_rows():
    assert Detector().fit_predict([[0], [1], [2], [3], [4], [5], [6], [50]]).tolist() == [1] * 7 + [-1]
    assert np.mean([Detector().fit(rows(50, 1, seed)).is_outlier_.mean() for seed in range(50)]) <= 0.02


@pytest.mark.parametrize("case", [cases.mostly_one_row, cases.decimal_grid, cases.binary, cases.one_hot])
@pytest.mark.parametrize("method", ["knn", "kth", "lof"])
def test_copies_and_ties_do_not_fool_the_default_cut(case, method):
    assert Detector(method, 5).fit(cases.make(case, 1000)).is_outlier_.mean() <= 0.02


def test_p_values_by_hand():
    model = Detector("kth", 1).fit([[0], [1], [3], [7]])  # the scores are 1, 1, 2 and 4
    assert model.p_values([[0], [8.5], [9], [11], [12]]).tolist() == [1, 3 / 5, 3 / 5, 2 / 5, 1 / 5]
    assert model.p_values([[8], [10], [99]], calibration=[[9], [12], [13]]).tolist() == [1, 3 / 4, 1 / 4]


@every_method
def test_p_values_keep_their_level(method):
    """At so small a k, ranking among the fitted rows' own ratio scores flags half as many again."""
    models = [Detector(method, 3).fit(rows(200, 6, seed)) for seed in range(10)]
    p = np.concatenate([model.p_values(rows(300, 6, 10 + seed)) for seed, model in enumerate(models)])
    assert (p <= 0.05).mean() < 0.07
    assert (p <= 0.3).mean() < 0.34


@pytest.mark.parametrize("method", ["knn", "lof"])
def test_p_values_find_a_far_row(method):
    model, far = Detector(method).fit(rows()), [[9, 9, 9]]
    assert model.p_values(far) == {"knn": 1 / 201, "lof": 1 / 101}[method]
    assert model.p_values(far, rows(49, seed=1)) == 1 / 50
    assert model.fit(rows() + 9).p_values(far) > 0.3


def test_p_values_say_when_half_of_the_rows_are_too_few():
    with pytest.raises(ValueError, match="half of the rows, or else needs calibration=, and k=150 needs"):
        Detector("lof", 150).fit(rows()).p_values(rows())


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"contamination": 0.6}, ValueError, r"'auto' or a share in \(0, 0.5\], not 0.6"),
        ({"contamination": "5%"}, ValueError, "contamination must be"),
        ({"contamination": np.nan}, ValueError, "contamination must be"),
        ({"novelty": "no"}, ValueError, "unknown novelty 'no'"),
        ({"method": "forest"}, ValueError, "unknown method 'forest'"),
        ({"radius": 1.0}, TypeError, "unknown option 'radius'; with knn"),
        ({"method": "db", "radius": -1}, ValueError, "radius must be above 0"),
        ({"method": "knnlof", "regions": [0, 1]}, ValueError, "regions has 2 labels for 200 rows"),
        ({"k": 200}, ValueError, "k=200 needs at least 201 rows"),
    ],
)
def test_a_refused_fit_keeps_the_last_one(parameters, error, message):
    model = Detector().fit(rows())
    before = model.p_values(rows(seed=1))
    with pytest.raises(error, match=message):
        model.set_params(**parameters).fit(rows(columns=2))
    np.testing.assert_array_equal(model.p_values(rows(seed=1)), before)


def test_bad_use_is_refused():
    for use in (Detector().recut, Detector().p_values, Detector().save):
        with pytest.raises(NotFittedError, match="call fit first"):
            use(0.1)
    for flat in ([1, 2, 3], pd.Series([1, 2, 3]), np.arange(3)):
        with pytest.raises(ValueError, match="X is 1-D"):
            Detector().fit(flat)
    with pytest.raises(TypeError, match="X is a lazy Dask collection"):
        Detector().fit(dask.array.ones((9, 2)))
    with pytest.raises(ValueError, match=r"X has a missing value \(NaN\) at row 0, column 1"):
        Detector().fit(rows()).p_values([[0, np.nan, 0]])


def test_without_scikit_learn_the_error_says_what_to_install():
    code = "import sys; sys.modules['sklearn'] = None; import gpuoutlier as g; g.score([1, 2]); g.Detector"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "need scikit-learn; install it" in done.stderr.splitlines()[-1]
