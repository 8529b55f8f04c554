"""Jobs in shards, in one process: the same answers as in one piece, within ``memory``."""

import gc
import tempfile
import tracemalloc

import numpy as np
import pytest

import gpuoutlier
from gpuoutlier import scaling
from gpuoutlier.methods import METHODS
from gpuoutlier.run import MIB, Run
from gpuoutlier.shards import graph, layout, search

from . import cases, oracle
from .sharding import agree, cut_up, same, same_top, untidy


@pytest.mark.parametrize("case", cases.HARD)
def test_hard_inputs(case):
    agree(cases.make(case, 400), 7, shards=4)


@pytest.mark.parametrize("method", graph.SHARDED_METHODS)
@pytest.mark.parametrize("new", [False, True])
def test_methods_match_the_oracle(method, new):
    x = cases.make(untidy, 200)
    reference = cases.make(untidy, 300, seed=1) if new else None
    expected = oracle.score(x, method, 6, reference=reference)
    with cut_up(5):
        np.testing.assert_allclose(gpuoutlier.score(x, method, 6, reference=reference), expected, rtol=1e-6)
        best = gpuoutlier.top(x, 5, method, 6, reference=reference)
    np.testing.assert_allclose(best.score, np.sort(expected)[::-1][:5], rtol=1e-6)


@pytest.mark.parametrize("shards", [1, 4])
def test_new_rows(shards):
    agree(cases.make(untidy, 300), 6, shards, reference=cases.make(untidy, 300, seed=1))


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
def test_metrics(metric):
    agree(cases.make(untidy, 300), 6, 4, metric=metric)


def test_copies_to_rounding_meet_in_one_shard():
    rng = np.random.default_rng(0)
    agree(rng.normal(size=(30, 3))[rng.integers(0, 30, 300)] * rng.random((300, 1)), 6, 5, metric="cosine")
    places = np.column_stack([rng.integers(-2, 3, 300) * 45, rng.integers(-6, 13, 300) * 30])
    agree(places, 6, 5, metric="haversine")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("new", [False, True])
def test_every_method_runs_on_a_single_shard(method, new):
    x, reference = cases.make(untidy, 150), cases.make(untidy, 200, seed=1) if new else None
    expected = gpuoutlier.score(x, method, 5, reference=reference)
    with cut_up(1, batch_bytes=30_000):
        same(gpuoutlier.score(x, method, 5, reference=reference), expected)


def test_the_array_engine_and_other_array_libraries(backend):
    x = cases.make(untidy, 200)
    expected = gpuoutlier.score(x, "lof", 5)
    with cut_up(3):
        found = backend.call(gpuoutlier.score, x, "lof", 5)
    assert found.device == backend.array(x).device
    same(gpuoutlier.arrays.to_numpy(found), expected)


def test_shards_with_fewer_rows_than_k():
    agree(cases.make(cases.gaussian, 40), 25, shards=8)
    agree(np.repeat([0.0, 1, 3, 7], 10), 25, shards=3, methods=())
    agree(np.ones((30, 2)), 5, shards=3, methods=())


def test_a_batch_with_many_ties_is_halved():
    x = np.random.default_rng(0).random((3000, 14)) < 0.5
    expected = gpuoutlier.score(x, "lof", 3, metric="manhattan")
    with cut_up(2, batch_bytes=MIB):
        same(gpuoutlier.score(x, "lof", 3, metric="manhattan", memory=2 * MIB), expected)


def test_wide_sparse_rows_are_split_evenly():
    x = np.random.default_rng(0).random((600, 300)) < 0.01
    with cut_up(6):
        found = gpuoutlier.neighbors(x, 5)
    assert max(found._sharded.shards.sizes) < 130
    same(found.score("lof", 5), gpuoutlier.score(x, "lof", 5))


def test_bounds_skip_most_pairs_and_a_wild_row_travels_alone(monkeypatch):
    x = np.random.default_rng(0).random((20_000, 2))
    x[0] = 1e12
    asked, answer = [], search._answer
    monkeypatch.setattr(
        search, "_answer", lambda s, q, **c: asked.append(len(q.queries)) or answer(s, q, **c)
    )
    with cut_up(36, batch_bytes=MIB):
        gpuoutlier.score(x, k=5)
    assert len(asked) < 36 * 35 / 4
    assert sum(asked) < len(x) / 3


@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("partition", ["auto", "kmeans"])
def test_top_prunes(shards, partition):
    x = cases.make(cases.heavy_tails, 12_000)
    expected = gpuoutlier.top(x, 10, k=5)
    with cut_up(shards, batch_bytes=MIB):
        best = gpuoutlier.top(x, 10, k=5, partition=partition)
    same_top(best, expected)
    assert best.stats.rule1 + best.stats.rule2 > len(x) / 2
    assert best.stats.distances > 0


@pytest.mark.parametrize("scale", scaling.SCALES)
@pytest.mark.parametrize("case", [untidy, cases.timestamps, cases.one_hot, cases.huge_unit_float32])
def test_scaling_is_the_same_to_the_last_bit(scale, case):
    x = cases.make(case, 203)
    with cut_up(2):
        found = gpuoutlier.neighbors(x, 4, scale=scale)
    expected = scaling.learn(x[::-1].astype(np.float64), scale, Run())
    np.testing.assert_array_equal(found._sharded.pool.work.scaling, expected)
    same(found.score("lof", 4), gpuoutlier.score(x, "lof", 4, scale=scale))


def test_a_bad_value_is_located():
    x = cases.make(cases.gaussian, 300)
    x[250, 1] = np.nan
    with (
        cut_up(2),
        pytest.raises(ValueError, match=r"x\[200:300\] has a missing value \(NaN\) at row 50, col"),
    ):
        gpuoutlier.score(x)


def test_a_frame_gets_its_index_back():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(cases.make(cases.gaussian, 200), index=np.arange(200)[::-1])
    scores, best = gpuoutlier.score(frame), gpuoutlier.top(frame, 3)
    with cut_up(3):
        pd.testing.assert_series_equal(gpuoutlier.score(frame), scores)
        pd.testing.assert_series_equal(gpuoutlier.top(frame, 3).score, best.score)


def test_a_lost_shard_must_come_back_the_same():
    with cut_up(2):
        shards = gpuoutlier.neighbors(np.arange(50), 3)._sharded.shards
    first, second = map(shards.pool.fetch, shards.handles)
    with pytest.raises(RuntimeError, match="came out differently"):
        layout._unchanged(second, checksum=first.summary[0])


def test_temporary_files_go_with_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    x = cases.make(cases.gaussian, 200)
    gc.disable()
    try:
        with cut_up(3):
            for method in ("knn", "lof"):
                gpuoutlier.top(x, 3, method)
                assert not any(tmp_path.iterdir())
            found = gpuoutlier.neighbors(x, 5)
        assert any(tmp_path.iterdir())
        del found
        assert not any(tmp_path.iterdir())
    finally:
        gc.enable()


def peak_of(function):
    function()  # imports and the compiler are no part of a job's memory
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def flat(rng, rows, columns):
    """Rows whose neighbours are quick to find, however many columns they have."""
    return rng.random((rows, columns)) * 0.1 ** np.minimum(np.arange(columns) // 2 * 4, 4)


@pytest.mark.parametrize(("method", "scale"), [("knn", None), ("lof", None), ("kth", "robust")])
def test_a_mapped_file_four_times_memory(tmp_path, method, scale):
    memory = 2 * MIB
    x = flat(np.random.default_rng(0), 4 * memory // (8 * 64), 64)
    x[:, 2:] = x[:, :1] if scale else x[:, 2:]
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    scores, peak = peak_of(lambda: gpuoutlier.score(mapped, method, 5, scale=scale, memory=memory))
    assert peak - scores.nbytes < memory
    same(scores, gpuoutlier.score(x, method, 5, scale=scale))


@pytest.mark.parametrize("memory", [4 * MIB, 10 * MIB])
def test_knn_and_top_never_hold_the_graph(memory):
    """The distances alone would take 11 MiB. The larger limit needs no shards."""
    x = np.random.default_rng(0).random((30_000, 2), np.float32)
    expected = gpuoutlier.score(x, k=50)
    gpuoutlier.top(x, 5, k=50, memory=memory)  # compiling and importing are not the job's
    scores, peak = peak_of(lambda: gpuoutlier.score(x, k=50, memory=memory))
    assert peak - scores.nbytes < memory
    same(scores, expected)
    best, peak = peak_of(lambda: gpuoutlier.top(x, 5, k=50, memory=memory))
    assert peak < memory
    same(best.score, np.sort(expected)[::-1][:5])


def test_copies_of_one_row_overfill_no_shard():
    x = np.zeros((300_000, 2), np.float32)
    x[::1000] = np.random.default_rng(0).normal(size=(300, 2))
    scores, peak = peak_of(lambda: gpuoutlier.score(x, "lof", 5, memory=2 * MIB))
    assert peak - scores.nbytes < 2 * MIB
    same(scores, gpuoutlier.score(x, "lof", 5))
