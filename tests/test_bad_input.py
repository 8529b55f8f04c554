"""Bad input is refused with its cause and place before any search, and awkward input is read as it is."""

import fractions
import functools
import gc
import weakref

import numpy as np
import pytest

import gpuoutlier
from gpuoutlier import job
from gpuoutlier.arrays import to_numpy
from gpuoutlier.methods import METHODS
from gpuoutlier.metrics import METRICS
from gpuoutlier.search.exact import Searcher

GOOD = np.random.default_rng(0).normal(size=(30, 3))
GOOD.flags.writeable = False

CALLS = {
    "score": gpuoutlier.score,
    "top": functools.partial(gpuoutlier.top, n=1),
    "neighbors": gpuoutlier.neighbors,
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def spoilt(value, dtype=float):
    x = GOOD.astype(dtype)
    x[17, 2] = x[25, 0] = value
    return x


@pytest.fixture
def no_search(monkeypatch):
    monkeypatch.setattr(Searcher, "_shortlist", lambda *_: pytest.fail("the search began"))


@pytest.fixture
def no_index(monkeypatch):
    monkeypatch.setattr(job, "Dataset", lambda *_: pytest.fail("the index was built"))


PLACE = "at row 17, column 2"
BAD_ROWS = {
    "nan": (spoilt(np.nan), ValueError, rf"has a missing value \(NaN\) {PLACE}"),
    "nan-float16": (spoilt(np.nan, np.float16), ValueError, rf"has a missing value \(NaN\) {PLACE}"),
    "infinity": (spoilt(np.inf), ValueError, f"has an infinite value {PLACE}"),
    "minus-infinity": (spoilt(-np.inf, np.float32), ValueError, f"has an infinite value {PLACE}"),
    "fill-value": (spoilt(-1.7e308), ValueError, f"has a value too large .*{PLACE}"),
    "huge-integer": (spoilt(10**400, object), ValueError, f"has a value too large .*{PLACE}"),
    "none": (spoilt(None, object).tolist(), ValueError, rf"has a missing value \(None\) {PLACE}"),
    "masked": (np.ma.masked_equal(spoilt(-999), -999), ValueError, f"has a masked value {PLACE}"),
    "masked-rows": (list(np.ma.masked_equal(spoilt(-999), -999)), ValueError, f"has a masked value {PLACE}"),
    "masked-later-row": (
        [*GOOD[:17], np.ma.masked_equal(spoilt(-999)[17], -999)],
        ValueError,
        f"has a masked value {PLACE}",
    ),
    "complex": (GOOD + 0j, TypeError, "holds complex numbers"),
    "complex-object": (spoilt(1j, object), TypeError, f"holds a value that is not a real number {PLACE}: 1j"),
    "word": (spoilt("n/a", object).tolist(), TypeError, f"holds text {PLACE}: 'n/a'"),
    "digits": (GOOD.astype(str), TypeError, "holds text at row 0, column 0"),
    "bytes": (GOOD.astype(bytes), TypeError, "holds text at row 0, column 0"),
    "dates": (np.zeros((30, 3), "datetime64[s]"), TypeError, "holds values of type datetime64"),
    "durations": (np.zeros((30, 3), "timedelta64[s]"), TypeError, "holds values of type timedelta64"),
    "records": (np.zeros(30, "f8,f8,f8"), TypeError, "holds values of type .*f0"),
    "no-rows": (GOOD[:0], ValueError, r"has no rows: its shape is \(0, 3\)"),
    "empty-list": ([], ValueError, "has no rows"),
    "no-columns": (GOOD[:, :0], ValueError, r"has no columns: its shape is \(30, 0\)"),
    "cube": (GOOD.reshape(5, 6, 3), ValueError, r"has shape \(5, 6, 3\); pass \(rows, columns\)"),
    "scalar": (1.5, ValueError, r"has shape \(\); pass \(rows, columns\)"),
    "ragged": ([[1, 2, 3], [4, 5, 6], [7, 8]], ValueError, "has 2 values in row 2 but 3 in row 0"),
    "path": ("rows.csv", TypeError, "must be an array, a data frame or a list of rows, not str"),
    "dict": ({"a": [1, 2]}, TypeError, "must be an array, .* not dict"),
    "generator": ((row for row in GOOD), TypeError, "must be an array, .* not generator"),
    "too-many-rows": (
        np.broadcast_to(GOOD[0], (2**31, 3)),
        ValueError,
        "has 2,147,483,648 rows, and at most",
    ),
}


@every_call
@pytest.mark.parametrize(("rows", "error", "message"), BAD_ROWS.values(), ids=BAD_ROWS)
@pytest.mark.usefixtures("no_index")
def test_bad_rows(call, rows, error, message):
    with pytest.raises(error, match=f"^x {message}"):
        call(rows)
    with pytest.raises(error, match=f"^x {message}"):
        call(rows, reference=GOOD)
    with pytest.raises(error, match=f"^reference {message}"):
        call(GOOD, reference=rows)


@pytest.mark.parametrize("case", ["nan", "infinity", "complex", "no-rows", "cube"])
@pytest.mark.usefixtures("no_index")
def test_bad_rows_on_each_back_end(backend, case):
    rows, error, message = BAD_ROWS[case]
    with pytest.raises(error, match=message):
        backend.score(np.array(rows), scale="robust")


@pytest.mark.usefixtures("no_index")
def test_the_place_is_right_far_into_the_rows():
    x = np.zeros((400_000, 8), np.float32)
    x[399_998, 5] = np.nan
    with pytest.raises(ValueError, match="at row 399998, column 5"):
        gpuoutlier.score(x)


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp == 1024, reason="longdouble is float64 here")
def test_a_longdouble_beyond_float64_is_not_called_infinite():
    with pytest.raises(ValueError, match=f"a value too large .*{PLACE}"):
        gpuoutlier.score(spoilt(np.longdouble("1e400"), np.longdouble))


BAD_KEYWORDS = [
    ({"k": 0}, ValueError, "k for knn must be at least 1, not 0"),
    ({"k": 2.5}, TypeError, "k for knn must be a whole number, not 2.5"),
    ({"k": True}, TypeError, "must be a whole number, not True"),
    ({"k": 30}, ValueError, "k=30 needs at least 31 rows, but x has 30;"),
    ({"k": 6, "reference": GOOD[:5]}, ValueError, "k=6 needs at least 6 rows, but the reference has 5;"),
    ({"reference": GOOD[:, :2]}, ValueError, "x has 3 columns but the reference has 2"),
    ({"metric": "l2"}, ValueError, f"unknown metric 'l2'; choose from {', '.join(map(repr, METRICS))}"),
    ({"metric": ["euclidean"]}, ValueError, r"unknown metric \['euclidean'\]"),
    ({"scale": True}, ValueError, "unknown scale True; choose from None, 'standard', 'minmax', 'robust'"),
    ({"engine": "numba"}, ValueError, "unknown engine 'numba'; choose from 'auto', 'array'"),
    ({"device": "gpu"}, ValueError, "unknown device 'gpu'; choose from None, 'cpu', 'cuda'"),
    ({"progress": "yes"}, ValueError, "unknown progress 'yes'; choose from None, True, False"),
    ({"threads": -1}, ValueError, "threads must be at least 1, not -1"),
    ({"memory": "2GB"}, TypeError, "memory must be a whole number, not '2GB'"),
    ({"memory": 0}, ValueError, "memory must be at least 1, not 0"),
    ({"n_neighbors": 5}, TypeError, "unknown option 'n_neighbors'; with knn the options are k, .*threads"),
]


@every_call
@pytest.mark.parametrize(("keywords", "error", "message"), BAD_KEYWORDS)
@pytest.mark.usefixtures("no_index")
def test_bad_keywords(call, keywords, error, message):
    with pytest.raises(error, match=message):
        call(GOOD, **keywords)


@pytest.mark.usefixtures("no_index")
def test_other_bad_arguments():
    with pytest.raises(ValueError, match=f"method 'LOF'; choose from {', '.join(map(repr, METHODS))}"):
        gpuoutlier.score(GOOD, "LOF")
    with pytest.raises(ValueError, match="k for knnlof must be at least 2, not 1"):
        gpuoutlier.score(GOOD, "knnlof", 1)
    with pytest.raises(ValueError, match="radius must be above 0 and finite, not nan"):
        gpuoutlier.score(GOOD, "db", radius=np.nan)
    with pytest.raises(ValueError, match="abod is defined for the euclidean metric only"):
        gpuoutlier.score(GOOD, "abod", metric="cosine")
    with pytest.raises(ValueError, match="k=1 needs at least 2 rows, but x has 1;"):
        gpuoutlier.score(GOOD[:1])
    with pytest.raises(ValueError, match=r"x has 1 column but the reference has 3; .* shape \(1, 3\)"):
        gpuoutlier.score(GOOD[0], reference=GOOD)
    with pytest.raises(ValueError, match="n=31 is more than the 30 rows"):
        gpuoutlier.top(GOOD, 31)


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if not method.counts_copies])
@pytest.mark.usefixtures("no_search")
def test_too_few_distinct_rows(method):
    with pytest.raises(ValueError, match="k=5 needs at least 6 distinct rows, but x has 4 among its 40;"):
        gpuoutlier.score(np.tile(GOOD[:4], (10, 1)), method, 5)


@pytest.mark.usefixtures("no_search")
def test_a_graph_that_cannot_fit_is_refused_with_its_size():
    x = np.random.default_rng(0).random((5000, 2))
    with pytest.raises(ValueError, match=r"needs at least \d+\.\d MiB to hold the graph .* allows 8\.0 MiB"):
        gpuoutlier.Detector("lof", 1000, memory=2**23).fit(x)
    with pytest.raises(ValueError, match=r"needs .* allows 16\.0 KiB.* cannot run in shards either"):
        gpuoutlier.score(x, "lof", 1000, memory=2**14)


def test_ties_that_cannot_fit_are_refused_with_their_size():
    with pytest.raises(ValueError, match=r"needs [a-z ]+ \d+\.\d MiB to hold .*tie.* allows 4\.0 MiB"):
        gpuoutlier.score(np.eye(600, dtype=np.float32), "lof", 2, memory=2**22, engine="array")


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


WHOLE = np.random.default_rng(1).integers(0, 100, (60, 3)).astype(float)
AWKWARD = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(np.repeat(x, 2, axis=0), 2, axis=1)[::2, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "unmasked": lambda x: np.ma.array(x, mask=False),
    "matrix": lambda x: x.view(np.matrix),
    "lists": np.ndarray.tolist,
    "tuples": lambda x: tuple(map(tuple, x)),
    "fractions": np.vectorize(fractions.Fraction, otypes=[object]),
    **{
        f"dtype-{dtype}": functools.partial(np.array, dtype=dtype)
        for dtype in (">f8", ">f4", ">i2", "f2", "longdouble", "i1", "u1", "i4", "i8", "u8", "object")
    },
}


@pytest.mark.parametrize("engine", ["auto", "array"])
@pytest.mark.parametrize("convert", AWKWARD.values(), ids=AWKWARD)
def test_awkward_input_gets_the_plain_scores(convert, engine):
    for x, reference in ((WHOLE, None), (WHOLE[:9] + 1, WHOLE)):
        expected = gpuoutlier.score(x, "lof", 4, reference=reference)
        reference = None if reference is None else convert(reference)
        scores = gpuoutlier.score(convert(x), "lof", 4, reference=reference, engine=engine)
        assert (type(scores), scores.dtype) == (np.ndarray, np.float64)
        np.testing.assert_allclose(scores, expected, rtol=1e-12)


@pytest.mark.parametrize("convert", AWKWARD.values(), ids=AWKWARD)
def test_an_awkward_reference_reaches_each_back_end(backend, convert):
    scores = gpuoutlier.score(backend.array(GOOD.copy()), reference=convert(WHOLE), engine=backend.engine)
    np.testing.assert_allclose(to_numpy(scores), gpuoutlier.score(GOOD, reference=WHOLE), rtol=1e-12)


def test_a_memory_map_gets_a_plain_array(tmp_path):
    np.save(tmp_path / "x.npy", GOOD)
    scores = gpuoutlier.score(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert type(scores) is np.ndarray
    np.testing.assert_allclose(scores, gpuoutlier.score(GOOD), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_the_ends_of_an_integer_type_do_not_wrap(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert gpuoutlier.score(np.array([low, high], dtype), k=1).tolist() == [float(high - low)] * 2


def test_a_one_dimensional_array_is_one_column():
    np.testing.assert_array_equal(gpuoutlier.score(GOOD[:, 0]), gpuoutlier.score(GOOD[:, :1]))


@every_call
@pytest.mark.parametrize("scale", [None, "standard", "minmax", "robust"])
def test_input_is_never_changed(backend, call, scale):
    rows = np.vstack([GOOD, GOOD[:3], -np.zeros((2, 3))])
    x, reference = backend.array(rows.copy()), backend.array(rows.copy())
    call(x, scale=scale, engine=backend.engine)
    call(x, reference=reference, scale=scale, engine=backend.engine)
    assert to_numpy(x).tobytes() == to_numpy(reference).tobytes() == rows.tobytes()


@pytest.mark.parametrize("engine", ["auto", "array"])
def test_results_are_of_the_callers_kind(backend, engine):
    x, xp = backend.array(GOOD.astype(np.float32)), backend.xp
    graph, best = gpuoutlier.neighbors(x, 3, engine=engine), gpuoutlier.top(x, 2, engine=engine)
    scores = gpuoutlier.score(x, reference=GOOD.tolist(), engine=engine)
    for dtype, results in (
        (xp.float64, [scores, best.score, graph.distances, graph.score("lof", 2)]),
        (xp.int64, [best.index, graph.indices]),
    ):
        for result in results:
            assert (type(result), result.dtype, result.device) == (type(x), dtype, x.device)


def test_a_graph_neither_keeps_nor_reads_its_input():
    x = GOOD.copy()
    graph, alive = gpuoutlier.neighbors(x, 5), weakref.ref(x)
    x[:] = 0
    del x
    gc.collect()
    assert alive() is None
    np.testing.assert_allclose(graph.score("lof", 5), gpuoutlier.score(GOOD, "lof", 5), rtol=1e-12)


def test_tensors_of_any_kind():
    torch = pytest.importorskip("torch")
    x = torch.tensor(WHOLE, requires_grad=True)
    for tensor in (x, x.bfloat16(), x.T.contiguous().T, x.to(torch.uint8)):
        np.testing.assert_allclose(gpuoutlier.score(tensor).numpy(), gpuoutlier.score(WHOLE), rtol=1e-12)
    with pytest.raises(TypeError, match="x is a sparse tensor"):
        gpuoutlier.score(x.to_sparse())
