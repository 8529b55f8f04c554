"""`explain` against plain loops, and against the scores that it explains."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gpuoutlier
from gpuoutlier.metrics import METRICS
from gpuoutlier.search.exact import Searcher

ASKED = [5, 0, 59, 17, 5]


def rows(size=60, columns=4, seed=0):
    return np.random.default_rng(seed).normal(size=(size, columns)) * np.arange(1, columns + 1) + 3


def terms(a, b, metric):
    """What each column adds to the distance from a to b."""
    if metric == "cosine":
        return (a / np.linalg.norm(a) - b / np.linalg.norm(b)) ** 2 / 2
    if metric == "haversine":
        (p, lam), (q, mu) = np.radians(a), np.radians(b)
        parts = np.array([np.sin((p - q) / 2) ** 2, np.cos(p) * np.cos(q) * np.sin((lam - mu) / 2) ** 2])
        return parts / parts.sum() * np.arcsin(np.sqrt(parts.sum()))
    gap = abs(a - b)
    return {
        "euclidean": gap**2 / np.linalg.norm(gap),
        "manhattan": gap,
        "chebyshev": gap * (gap == gap.max()),
    }[metric]


@pytest.mark.parametrize("new", [False, True], ids=["own", "reference"])
@pytest.mark.parametrize("metric", METRICS)
def test_equals_a_plain_loop(backend, metric, new):
    width, scale = (2, None) if metric == "haversine" else (4, "standard")
    x = rows(columns=width)
    known = rows(80, width, seed=1) if new else x
    keywords = {"k": 6, "metric": metric, "scale": scale, "reference": known if new else None}
    why = backend.call(gpuoutlier.explain, x, ASKED, **keywords)
    ours, theirs = ((v - known.mean(0)) / known.std(0) if scale else v for v in (x, known))
    for i, row in enumerate(ASKED):
        others = [j for j in range(len(known)) if new or j != row]
        parts = {j: terms(ours[row], theirs[j], metric) for j in others}
        near = sorted(others, key=lambda j: parts[j].sum())[:6]
        total = sum(parts[j] for j in near)
        assert why.neighbors[i].tolist() == near
        np.testing.assert_allclose(why.shares[i], total / total.sum(), atol=1e-9)
        assert why.ranking[i, 0] == total.argmax()
        np.testing.assert_array_equal(why.values[i], x[row])
        for field, summary in ((why.median, np.median), (why.low, np.min), (why.high, np.max)):
            np.testing.assert_array_equal(field[i], summary(known[near], axis=0))
    np.testing.assert_allclose(why.distances.mean(axis=1), backend.score(x, **keywords)[ASKED], rtol=1e-9)


@pytest.mark.parametrize("k", [1, 3, 20, 59])
def test_copies_and_ties_are_listed_as_neighbors_lists_them(backend, k):
    x = np.random.default_rng(k).integers(0, 3, (60, 2))
    why, graph = backend.call(gpuoutlier.explain, x, range(60), k=k), gpuoutlier.neighbors(x, k)
    np.testing.assert_array_equal(why.neighbors, graph.indices)
    np.testing.assert_allclose(why.distances, graph.distances)
    np.testing.assert_allclose(why.shares.sum(axis=1), graph.distances[:, -1] > 0)


def test_a_stuck_reading_is_compared_with_other_rows_under_lof(backend):
    x = np.array([[0, 0], [1, 0], [1, 0], [0, 1], [-1, 0], [0, 2], *[[0, 50]] * 9], float)
    blind = backend.call(gpuoutlier.explain, x, [8], k=3)
    assert not blind.reasons()
    assert "copies" in repr(blind)
    why = backend.call(gpuoutlier.explain, x, [8, 0], "lof", k=2)
    assert why.neighbors.tolist() == [[5, 3], [1, 3]]
    assert why.reasons() == [(1, 1.0, 50.0, 1.5, 1.0, 2.0)]


def test_the_default_k_is_the_methods():
    x = rows(1000)
    assert [gpuoutlier.explain(x, 0, name).neighbors.shape[1] for name in ("knn", "lof", "knnlof")] == [
        50,
        20,
        45,
    ]


def test_only_the_asked_rows_are_searched(monkeypatch):
    searched, start = [], Searcher.__init__

    def counting(self, reference, queries, *args, **keywords):
        searched.append(queries.size)
        start(self, reference, queries, *args, **keywords)

    monkeypatch.setattr(Searcher, "__init__", counting)
    for method in ("knn", "lof"):
        gpuoutlier.explain(rows(500), [3, 4, 9], method)
    assert searched == [3, 3]


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_shares_do_not_depend_on_the_unit(unit):
    x = rows()
    np.testing.assert_allclose(
        gpuoutlier.explain(x * unit, ASKED).shares, gpuoutlier.explain(x, ASKED).shares
    )


def test_longitudes_are_summarised_across_the_date_line():
    x = [[10, 179.0], [0, 179.5], [0, -179.5], [0, -179.0], [50, 0]]
    why = gpuoutlier.explain(x, 0, k=3, metric="haversine")
    assert (why.low[0, 1], why.median[0, 1], why.high[0, 1]) == (179.5, 180.5, 181)
    assert why.reasons()[0].column == 0


def test_rows_may_be_given_in_any_usual_way():
    x = rows()
    best = gpuoutlier.top(x, 3)
    mask = np.isin(np.arange(60), best.index)
    for given in (best, best.index, best.index.tolist(), best.index.astype(np.uint8), pd.Series(best.index)):
        assert gpuoutlier.explain(x, given).rows.tolist() == best.index.tolist()
    for given in (mask, pd.Series(mask), pl.Series(mask)):
        assert gpuoutlier.explain(x, given).rows.tolist() == sorted(best.index)
    assert gpuoutlier.explain(x, 7).labels == [7]
    nothing = gpuoutlier.explain(x, [])
    assert len(nothing) == len(nothing.to_frame()) == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([60], "no row 60"),
        ([-1], "no row -1"),
        ([1.5], "positions"),
        (["a"], "get_indexer"),
        ([True], "mask of 1"),
        ([[1]], "flat list"),
    ],
)
def test_wrong_rows_are_refused(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gpuoutlier.explain(rows(), given)


def test_a_missing_value_is_reported_at_its_row_of_x():
    x = rows()
    x[40, 2] = np.nan
    with pytest.raises(ValueError, match="row 40, column 2"):
        gpuoutlier.explain(x, [40], reference=rows(seed=1))


def test_frames_give_names_and_get_their_own_kind_back():
    frame = pd.DataFrame(rows(), columns=list("abcd"), index=[f"r{i}" for i in range(60)])
    frame.loc["r7", "b"] = 500
    why = gpuoutlier.explain(frame[list("dcba")], [7, 2], reference=frame.drop("r7"))
    table = why.to_frame()
    assert list(table.columns) == ["row", "column", "share", "value", "median", "low", "high"]
    assert table.iloc[0][["row", "column", "value"]].tolist() == ["r7", "b", 500]
    assert table.groupby("row")["share"].sum().tolist() == pytest.approx([1, 1])
    assert repr(why).splitlines()[1].split()[:5:2] == ["r7", "b", "500"]
    polars = gpuoutlier.explain(pl.from_pandas(frame), [7]).to_frame()
    assert polars.row(0)[:2] == (7, "b")
    assert isinstance(why.to_frame("polars"), pl.DataFrame)


def test_names_stay_text_in_a_terminal_and_a_notebook():
    name = "<b>\x1b[2J"
    why = gpuoutlier.explain(pd.DataFrame({name: rows()[:, 0]}, index=[name] * 60), range(60))
    assert "\x1b" not in repr(why) + why._repr_html_()
    assert "<b>" not in why._repr_html_()
    assert r"&lt;b&gt;\x1b[2J" in why._repr_html_()
    assert "20 more" in repr(why)


def test_figures_have_the_digits_that_differ():
    x = 1e6 + np.array([0.001, 0.002, 0.003, 0.75])
    assert gpuoutlier.explain(x, 3, k=3).reasons()[0].figures()[:2] == ["1000000.75", "1000000"]


# Not cardio with robust scaling: one column's quartiles are so close that it outweighs the push in two rows.
@pytest.mark.parametrize(
    ("name", "scale"), [("pendigits", "robust"), ("satellite", "robust"), ("cardio", "standard")]
)
def test_a_column_pushed_far_out_in_real_data_is_named_first(data, name, scale):
    x, random = np.load(data / f"{name}.npz")["X"].astype(float), np.random.default_rng(0)
    pushed, columns = random.choice(len(x), 30, replace=False), random.integers(0, x.shape[1], 30)
    x[pushed, columns] = x.max(axis=0)[columns] + 5 * x.std(axis=0)[columns]
    why = gpuoutlier.explain(x, pushed, scale=scale)
    assert np.count_nonzero(why.ranking[:, 0] == columns) >= 29
