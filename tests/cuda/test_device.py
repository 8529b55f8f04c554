"""What only a GPU can show: full sizes, the tensor cores' own rounding, streams, and memory."""

import cupy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuoutlier
from gpuoutlier.arrays import to_numpy
from gpuoutlier.kernels import cuda
from gpuoutlier.methods import METHODS
from gpuoutlier.metrics import METRICS

from .. import cases
from .. import test_primitives as contract
from ..triton.test_kernels import make, search_and_check, widened, worst_rounding


def on_cpu(x, *arguments, **keywords):
    return gpuoutlier.score(x, *arguments, engine="array", **keywords)


def sampled_knn(x, k, rows):
    x = x.astype(cupy.float64)
    return [float(cupy.sort(cupy.sqrt(((x - x[row]) ** 2).sum(axis=1)))[1 : k + 1].mean()) for row in rows]


@pytest.mark.parametrize("case", cases.HARD + contract.WIDE)
def test_the_contract(move, case):
    x = make(case, 1540)
    contract.check_searches(cuda, move, x[:1500])
    contract.check_searches(cuda, move, x[:1500], new=x[1480:])


@pytest.mark.parametrize("case", [*map(widened, cases.HARD[:-1]), worst_rounding])
def test_the_margin_holds_on_the_tensor_cores(move, case):
    search_and_check(move, make(case, 2000))


def test_a_heap_wider_than_a_block(move):
    search_and_check(move, make(cases.gaussian, 530), k=128, part=slice(0, None, 100))


def test_new_rows_finer_and_larger_than_the_index(move):
    x = make(contract.wide, 530)
    search_and_check(move, x, new=np.concatenate([x[:20] * np.float64(1 + 1e-12), x[:3] * np.float64(1e60)]))


@pytest.mark.parametrize("engine", ["auto", "array"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_the_cpus_scores(move, method, engine):
    x = np.repeat(make(contract.wide, 900), [1, 2, 1] * 300, axis=0)
    found = gpuoutlier.score(move(x), method, engine=engine)
    assert isinstance(found, cupy.ndarray)
    assert_allclose(to_numpy(found), on_cpu(x, method), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_for_new_rows_from_the_host(metric):
    x = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    found = gpuoutlier.score(x[:500], "lof", reference=x[400:], metric=metric, device="cuda")
    assert isinstance(found, np.ndarray)
    assert_allclose(found, on_cpu(x[:500], "lof", reference=x[400:], metric=metric), rtol=1e-7)


@pytest.mark.parametrize("k", [1, 200, 1500])
def test_neighbours_at_any_k(move, k):
    x = make(cases.decimal_grid, 4000)
    found, expected = gpuoutlier.neighbors(move(x), k), gpuoutlier.neighbors(x, k, engine="array")
    assert_allclose(to_numpy(found.distances), expected.distances, rtol=1e-9)
    assert_array_equal(to_numpy(found.indices), expected.indices)


@pytest.mark.parametrize("shape", [(3_000_000, 3), (200_000, 128)])
def test_large_sets_with_a_wild_row(move, shape):
    x = move(np.random.default_rng(0).standard_normal(shape, np.float32))
    x[5] = 1e20
    scores, rows = gpuoutlier.score(x, k=10), [0, 5, 46_341, shape[0] - 1]
    assert_allclose(to_numpy(scores)[rows], sampled_knn(x, 10, rows), rtol=1e-9)
    assert_array_equal(to_numpy(gpuoutlier.top(x, 20, k=10).index), np.argsort(-to_numpy(scores))[:20])
    assert_array_equal(to_numpy(gpuoutlier.score(x, k=10)), to_numpy(scores))


def test_strided_and_subnormal_rows(move):
    x = make(contract.wide, 1400)
    assert_allclose(to_numpy(gpuoutlier.score(move(x)[::-2, 1::3])), on_cpu(x[::-2, 1::3]), rtol=1e-9)
    x *= np.float32(1e-40)
    assert_allclose(to_numpy(gpuoutlier.score(move(x))), on_cpu(x), rtol=1e-9)


def test_nothing_large_goes_to_the_host(move, monkeypatch):
    x = move(make(contract.wide, 50_000))

    def small_only(array):
        assert array.size < 5000
        return to_numpy(array)

    monkeypatch.setattr(gpuoutlier.arrays, "to_numpy", small_only)
    assert gpuoutlier.score(x, "lof").shape == (50_000,)


def test_cupy_input_is_ordered_on_the_current_stream(move):
    host = make(contract.wide, 3000)
    with cupy.cuda.Stream(non_blocking=True):
        x, given, busy = (
            cupy.zeros(host.shape, cupy.float32),
            move(host),
            cupy.ones((8192, 8192), cupy.float32),
        )
        x += given * ((busy @ busy)[0, 0] / 8192)
        assert_allclose(to_numpy(gpuoutlier.score(x)), on_cpu(host), rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_input_is_ordered_on_the_current_stream(dtype):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    host = torch.from_numpy(make(contract.wide, 3000)).to(getattr(torch, dtype))
    with torch.cuda.stream(torch.cuda.Stream()):
        given, busy = host.cuda(), torch.ones((8192, 8192), device="cuda")
        scores = gpuoutlier.score(given * ((busy @ busy)[0, 0] / 8192).to(given.dtype))
        assert scores.device == given.device
        assert_allclose(scores.cpu().numpy(), on_cpu(host.float().numpy()), rtol=1e-9)


def test_the_last_gpu_serves_rows_from_the_first(move):
    if (last := cupy.cuda.runtime.getDeviceCount() - 1) == 0:
        pytest.skip("this machine has one GPU")
    x = make(contract.wide, 3000)
    scores = gpuoutlier.score(move(x), device=f"cuda:{last}")
    assert (scores.device.id, cupy.cuda.Device().id) == (0, 0)
    assert_allclose(to_numpy(scores), on_cpu(x), rtol=1e-9)


@pytest.mark.parametrize("memory", [None, 2**34], ids=["known", "overstated"])
def test_a_job_fits_a_small_pool(move, memory):
    x, pool = move(make(contract.wide, 200_000)), cupy.get_default_memory_pool()
    expected = to_numpy(gpuoutlier.score(x))
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + 768 * 2**20)
    try:
        assert_allclose(to_numpy(gpuoutlier.score(x, memory=memory)), expected, rtol=1e-12)
    finally:
        pool.set_limit(size=0)
