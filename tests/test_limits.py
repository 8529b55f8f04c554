"""Each limit in docs/limits.md is refused with its cause."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import gpuoutlier
from gpuoutlier.run import MIB

from .sharding import cut_up

X = np.random.default_rng(0).random((200, 2))


def rows_of_zeros(rows, columns=4):
    """They take no memory, and reading them all would take minutes."""
    return np.broadcast_to(np.float32(0), (rows, columns))


def test_too_many_rows():
    with pytest.raises(ValueError, match="at most 2,147,483,647"):
        gpuoutlier.score(rows_of_zeros(2**31))


def test_a_value_too_large():
    with pytest.raises(ValueError, match=r"too large for float64 distances .* row 200"):
        gpuoutlier.score([*X, [1e296, 0]])


def test_a_value_too_large_once_scaled():
    with pytest.raises(ValueError, match="makes values too large"):
        gpuoutlier.score([*X * 1e-20, [1e290, 0]], scale="robust")


def test_a_range_too_wide():
    with pytest.raises(ValueError, match="a range too wide for float64 distances"):
        gpuoutlier.score([*X, [1e250, 0]])


@pytest.mark.parametrize("shards", [1, 40])
def test_a_range_too_wide_in_shards(shards):
    with cut_up(shards), pytest.raises(ValueError, match="float64"):
        gpuoutlier.score([*range(1, 39), 0, 1e-260], k=2)


def test_a_new_row_too_far_beyond_the_reference():
    with pytest.raises(ValueError, match="too far beyond the reference's largest"):
        gpuoutlier.score([[1e49, 0]], reference=X)
    with cut_up(2), pytest.raises(ValueError, match="too far beyond the reference's largest"):
        gpuoutlier.score([[1e49, 0]], reference=X)


def test_a_radius_too_small():
    with pytest.raises(ValueError, match=r"radius=1e-245 is too small"):
        gpuoutlier.score(X, "db", radius=1e-245)


@pytest.mark.parametrize("unit", [1e-80, 1e80])
def test_a_spacing_that_abod_cannot_hold(unit):
    with pytest.raises(ValueError, match="abod's score goes with distance"):
        gpuoutlier.score(X * unit, "abod")


def test_a_frame_that_does_not_fit():
    pd = pytest.importorskip("pandas")
    with pytest.raises(ValueError, match=r"as one array, but memory= allows 1\.0 MiB"):
        gpuoutlier.score(pd.DataFrame(np.ones((100_000, 4))), memory=MIB)


def test_a_detector_does_not_shard():
    pytest.importorskip("sklearn")
    with pytest.raises(ValueError, match=r"memory= allows 1\.0 MiB"):
        gpuoutlier.Detector(memory=MIB).fit(np.arange(100_000.0)[:, None])


def test_too_little_memory_for_shards():
    with pytest.raises(ValueError, match=r"a job in shards needs at least 1\.0 MiB"):
        gpuoutlier.score(np.arange(50_000.0), memory=MIB - 1)


def test_too_many_chunks_to_keep_track_of():
    with pytest.raises(ValueError, match="too little for 2,000,000,000 rows"):
        gpuoutlier.score(rows_of_zeros(2 * 10**9), memory=8 * MIB)


def test_too_many_shards():
    from gpuoutlier.shards.layout import shard_count

    pool = SimpleNamespace(worker_memory=256 * MIB, work=SimpleNamespace(memory=256 * MIB))
    assert 900 < shard_count(pool, 7 * 10**8, 7 * 10**8, 16, 8, 1000) <= 1024
    with pytest.raises(ValueError, match="at most 1,024 shards"):
        shard_count(pool, 8 * 10**8, 8 * 10**8, 16, 8, 1000)


def test_too_little_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with cut_up(2), pytest.raises(ValueError, match=r"of temporary files, .* 1000 bytes free; point TMPDIR"):
        gpuoutlier.score(X)


@pytest.mark.parametrize("method", ["cof", "rdos", "inflo", "ldof", "odin", "abod"])
def test_methods_that_need_one_piece(method):
    with cut_up(2), pytest.raises(ValueError, match=f"{method} needs the whole reference in one piece"):
        gpuoutlier.score(X, method)
    with cut_up(1), pytest.raises(ValueError, match="to hold the whole graph in one piece"):
        gpuoutlier.score(np.arange(1000.0), method, 100, memory=2 * MIB)


def test_regions_need_one_process():
    with cut_up(1), pytest.raises(ValueError, match="regions= needs all rows in the memory of one process"):
        gpuoutlier.score(X, "knnlof", regions=2)


def test_a_statistic_of_all_rows_that_does_not_fit():
    with cut_up(12, 12), pytest.raises(ValueError, match="a few numbers for every row"):
        gpuoutlier.score(np.arange(25_000.0), "db", 2, memory=MIB)


def test_ties_that_do_not_fit():
    """Under this metric, every pair of different rows is tied."""
    x = np.random.default_rng(0).random((3000, 30)) < 0.5
    with pytest.raises(ValueError, match=r"in shards either: .* tie"):
        gpuoutlier.score(x, "lof", 2, metric="chebyshev", memory=8 * MIB)
