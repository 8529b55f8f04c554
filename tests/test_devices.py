"""Choosing a device, and falling back where there is no GPU."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_array_equal

import gpuoutlier
from gpuoutlier import devices
from gpuoutlier.kernels import EUCLIDEAN, Queries, array
from gpuoutlier.kernels.array import blocks
from gpuoutlier.run import Run

X = np.random.default_rng(0).normal(size=(60, 3))
CALLS = {
    "score": lambda **where: gpuoutlier.score(X, "lof", reference=X[::2], **where),
    "top": lambda **where: gpuoutlier.top(X, 5, **where).score,
    "neighbors": lambda **where: gpuoutlier.neighbors(X, 5, **where).score("lof", k=3),
}


@pytest.fixture(params=["without CuPy", "with CuPy"])
def cause(request, monkeypatch):
    """A machine with no GPU, and the words that name what it lacks."""
    if request.param == "without CuPy":
        monkeypatch.setitem(sys.modules, "cupy", None)
        return "CuPy, which cannot be imported; install"
    pytest.importorskip("cupy")
    if devices.cuda_problem() is None:
        pytest.skip("this machine has a GPU")
    return "check the NVIDIA driver|check CUDA_VISIBLE_DEVICES"


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
@pytest.mark.parametrize("call", CALLS)
def test_each_call_falls_back_with_one_warning_at_the_callers_line(cause, call, device):
    for _ in range(2):
        with pytest.warns(gpuoutlier.FallbackWarning, match=cause) as caught:
            found = CALLS[call](device=device)
        assert [warning.filename for warning in caught] == [__file__]
    assert_array_equal(found, CALLS[call]())


def test_the_warning_can_be_made_an_error(cause):
    with warnings.catch_warnings(action="error"), pytest.raises(gpuoutlier.FallbackWarning):
        gpuoutlier.score(X, device="cuda")


def test_show_config_gives_the_reason(cause, capsys):
    gpuoutlier.show_config()
    text = capsys.readouterr().out
    assert gpuoutlier.__version__ in text
    assert np.__version__ in text
    assert f"runs on the CPU: {devices.cuda_problem()}" in text


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda:one", "CPU", 0])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(ValueError, match="unknown device"):
        gpuoutlier.score(X, device=device)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_host_arrays_stay_on_the_host(device):
    assert devices.choose_place(X, device, "auto") is devices.HOST
    assert devices.choose_engine(X, 60, 5, "array") is array


def test_only_subnormal_values_widen_float32_rows():
    x = np.array([[1.5, -0.0], [0.0, -np.finfo(np.float32).tiny]], np.float32)
    assert devices.without_subnormals(x) is x
    x[0] = 1e-45, -3e-39
    wide = devices.without_subnormals(x.T)
    assert wide.dtype == np.float64
    assert_array_equal(wide, x.T)


def test_a_search_that_runs_out_of_memory_goes_on_in_smaller_pieces(monkeypatch):
    index, sweep, asked = array.partition(X, np.arange(60), 1.0, EUCLIDEAN, Run(1)), blocks.Sweep, []
    queries = Queries(index.points, np.arange(60), own=True)
    expected = index.plan(queries, 4, Run(1)).searches[0](queries, 4, 4, None)

    def scarce(points, block, norm, direct, queries, k, width, scratch, run):
        asked.append(scratch)
        if queries.size > most:
            raise MemoryError
        return sweep(points, block, norm, direct, queries, k, width, scratch, run)

    monkeypatch.setattr(blocks, "Sweep", scarce)
    most = 20
    found = index.plan(queries, 4, Run(1)).searches[0](queries, 4, 4, None)
    assert_array_equal(found.indices, expected.indices)
    assert asked[-1] == asked[0] // 8
    most = 0
    with pytest.raises(MemoryError):
        index.plan(queries, 4, Run(1)).searches[0](queries, 4, 4, None)


def test_overlapping_calls_give_blas_its_threads_back():
    def counts():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    if (before := counts()) in (set(), {1}):
        pytest.skip("this BLAS has no threads to limit")
    first, second = devices.library_threads(1), devices.library_threads(2)
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        both = counts()
        first.__exit__(None, None, None)
        later = other.submit(counts).result()
        other.submit(second.__exit__, None, None, None).result()
        assert (both, later, counts()) == ({1}, {2}, before)
