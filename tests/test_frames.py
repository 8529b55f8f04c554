"""Data frames, series and sparse matrices."""

import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import gpuoutlier

# name: (a frame from a dict, its kind of series)
LIBRARIES = {
    "pandas": (pd.DataFrame, pd.Series),
    "pandas-nullable": (lambda data: pd.DataFrame(data).convert_dtypes(), pd.Series),
    "pandas-arrow": (lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype), pd.Series),
    "polars": (pl.DataFrame, pl.Series),
    "arrow": (pa.table, pa.ChunkedArray),
    "arrow-batch": (pa.record_batch, pa.ChunkedArray),
}


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


@pytest.fixture
def frame(library):
    return library[0]


def columns(n=40, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "speed": rng.normal(size=n),
        "count": rng.integers(0, 9, n),
        "open": rng.random(n) < 0.5,
        "load": rng.random(n, dtype=np.float32),
    }


def as_array(data):
    return np.column_stack([np.asarray(column, dtype=float) for column in data.values()])


def test_a_frame_gets_a_series_of_its_library(library):
    frame, series = library
    scores = gpuoutlier.score(frame(columns()), "lof", 5)
    assert isinstance(scores, series)
    np.testing.assert_array_equal(np.asarray(scores), gpuoutlier.score(as_array(columns()), "lof", 5))


def test_a_series_is_one_column(library):
    frame, series = library
    scores = gpuoutlier.score(frame(columns())["speed"], reference=frame(columns())["load"])
    assert isinstance(scores, series)
    expected = gpuoutlier.score(columns()["speed"], reference=columns()["load"])
    np.testing.assert_array_equal(np.asarray(scores), expected)


@pytest.mark.parametrize(
    "index", [[f"id{i // 2}" for i in range(40)], pd.MultiIndex.from_product([range(8), list("abcde")])]
)
def test_scores_keep_the_index(index):
    x = pd.DataFrame(columns(), index=index)
    for scores in (gpuoutlier.score(x), gpuoutlier.score(x["speed"]), gpuoutlier.neighbors(x).score("kth")):
        assert scores.index.equals(x.index)
        assert (scores.name, scores.dtype) == ("score", np.float64)


def test_a_graph_lists_neighbours_in_numpy_arrays(frame):
    graph, expected = (gpuoutlier.neighbors(x, 3) for x in (frame(columns()), as_array(columns())))
    assert type(graph.distances) is type(graph.indices) is np.ndarray
    np.testing.assert_array_equal(graph.indices, expected.indices)


def test_columns_are_matched_by_name(frame):
    known, new = columns(), columns(7, seed=1)
    expected = gpuoutlier.score(as_array(new), reference=as_array(known))
    scores = gpuoutlier.score(frame(dict(reversed(new.items()))), reference=pd.DataFrame(known))
    np.testing.assert_array_equal(np.asarray(scores), expected)
    np.testing.assert_array_equal(gpuoutlier.score(as_array(new), reference=frame(known)), expected)


@pytest.mark.parametrize("names", [[3, 1, 2, 0], [("a", 1), ("a", 2), ("b", 1), ("b", 2)]])
def test_names_need_not_be_text(names):
    known = pd.DataFrame(as_array(columns()), columns=pd.Index(names))
    expected = gpuoutlier.score(known.to_numpy()[:5] + 1, reference=known.to_numpy())
    np.testing.assert_array_equal(gpuoutlier.score(known.iloc[:5, ::-1] + 1, reference=known), expected)


def test_missing_and_extra_columns_are_named(frame):
    new = columns() | {"id": ["a"] * 40}
    with pytest.raises(ValueError, match="x has column 'id', which the reference lacks"):
        gpuoutlier.score(frame(new), reference=frame(columns()))
    del new["count"], new["load"]
    with pytest.raises(
        ValueError, match="x lacks the reference's columns 'count', 'load' and has column 'id'"
    ):
        gpuoutlier.score(frame(new), reference=frame(columns()))


def test_repeated_names_are_refused():
    for x in (pd.DataFrame(np.eye(3), columns=list("aba")), pa.table([[1], [2], [3]], names=list("aba"))):
        with pytest.raises(ValueError, match="x has column 'a' more than once"):
            gpuoutlier.score(x)


def test_other_types_are_named(frame):
    x = frame(columns() | {"city": ["Oslo"] * 40, "day": [datetime.datetime(2020, 1, 1)] * 40})
    with pytest.raises(
        TypeError, match=r"2 columns that do not hold numbers: 'city' \(String\), 'day' \(Dat"
    ):
        gpuoutlier.score(x)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.Categorical([1, 2, 1]), r"a column that does not hold numbers: 'b' \(Categorical\)"),
        ([1.0, "n/a", 3.0], "text at row 1, column 'b': 'n/a'"),
        ([1j, 2, 3], "column 'b' of x holds complex numbers"),
        (pd.period_range("2020", periods=3), "not a real number at row 0, column 'b'"),
    ],
)
def test_pandas_own_types_are_named(column, message):
    with pytest.raises(TypeError, match=message):
        gpuoutlier.score(pd.DataFrame({"a": [1, 2, 3], "b": column}))


@pytest.mark.parametrize("value", [1.5, 1, True])
def test_nulls_are_named(frame, value):
    x = frame({"a": [1, 2, 3, 4], "b": [value, value, None, None]})
    with pytest.raises(ValueError, match="reference has 2 missing values, the first at row 2, column 'b'"):
        gpuoutlier.score(np.eye(2), reference=x)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_values_that_are_not_finite_are_named(make, value):
    with pytest.raises(ValueError, match="at row 1, column 'b'"):
        gpuoutlier.score(make({"a": [1.0, 2.0, 3.0], "b": [0.0, value, 1.0]}))


def test_empty_frames_are_refused(frame):
    with pytest.raises(ValueError, match="x has no rows"):
        gpuoutlier.score(frame({"a": np.zeros(0)}))


NUMBERS = [0, 1, 3, 7, 15, 40]
DECIMALS = [decimal.Decimal(number) for number in NUMBERS]


@pytest.mark.parametrize(
    "x",
    [
        *(make({"a": DECIMALS}) for make in (pd.DataFrame, pl.DataFrame, pa.table)),
        pd.Series(NUMBERS, dtype=object),
        pd.Series(NUMBERS, dtype="float16"),
        pd.Series(NUMBERS, dtype="Sparse[int]"),
        pl.Series(NUMBERS, dtype=pl.Int128),
        pa.chunked_array([NUMBERS[:2], NUMBERS[2:]], pa.uint64()),
        pd.Index(NUMBERS),
    ],
)
def test_every_kind_of_number_is_read(x):
    assert np.asarray(gpuoutlier.score(x, k=1)).tolist() == [1, 1, 2, 4, 8, 25]


def test_a_float32_column_does_not_round_the_others(frame):
    x = frame({"time": 2**30 + np.array(NUMBERS, np.int32), "zero": np.zeros(6, np.float32)})
    assert np.asarray(gpuoutlier.score(x, k=1)).tolist() == [1, 1, 2, 4, 8, 25]


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="x is a lazy LazyFrame; collect it"):
        gpuoutlier.score(pl.LazyFrame(columns()))


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "lil_matrix", "dok_array"])
def test_sparse_input_gets_the_dense_scores(kind):
    x = np.random.default_rng(0).poisson(0.4, (50, 12))
    sparse = getattr(scipy.sparse, kind)
    scores = gpuoutlier.score(sparse(x[:9]), "lof", 4, reference=sparse(x))
    assert type(scores) is np.ndarray
    np.testing.assert_array_equal(scores, gpuoutlier.score(x[:9], "lof", 4, reference=x))


def test_sparse_input_must_fit_as_a_dense_array():
    with pytest.raises(ValueError, match=r"7\.3 TiB to hold the sparse x as a dense array"):
        gpuoutlier.score(scipy.sparse.eye_array(10**6))
    with pytest.raises(ValueError, match=r"7\.6 MiB to hold .* dense array, but memory= allows 1\.0 MiB"):
        gpuoutlier.score(scipy.sparse.eye_array(1000), memory=2**20)


def test_arrays_and_lists_import_no_frame_library():
    code = (
        "import sys, gpuoutlier; gpuoutlier.score([1, 2, 4]);"
        "assert not {'narwhals', 'pandas', 'scipy', 'sklearn'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("n", [3, 40])
def test_top_gives_positions_and_labelled_scores(n):
    x = pd.DataFrame(columns(), index=[f"id{i}" for i in range(40)])
    best = gpuoutlier.top(x, n)
    assert type(best.index) is np.ndarray
    pd.testing.assert_series_equal(best.score, gpuoutlier.score(x).iloc[best.index])
