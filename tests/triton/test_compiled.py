"""What Triton makes of each launch, and what CuPy is asked to do with it."""

import re
import subprocess
from unittest import mock

import cupy
import numpy as np
import pytest
import triton

from gpuoutlier.kernels import CHEBYSHEV, EUCLIDEAN, MANHATTAN, Queries, cuda
from gpuoutlier.kernels.cuda import filters, halves, launch, lists, rows, split
from gpuoutlier.run import Run

CAPABILITIES = (80, 90)
# The least shared memory that a block may have on any card from Ampere on.
LEAST_SHARED = 99 * 1024
# (type of the rows, type of the queries, columns, norm): each value of each, and each form of each filter.
JOBS = [
    (np.float32, np.float32, 3, EUCLIDEAN),
    (np.float32, np.float32, 72, EUCLIDEAN),
    (np.float64, np.float64, 20, EUCLIDEAN),
    (np.float64, np.float64, 3, CHEBYSHEV),
    (np.float32, np.float64, 20, MANHATTAN),
]


def launches_of(row_type, query_type, columns, norm):
    """The launches of a small job, noted and not run. What steers the job is filled in for them."""
    made = {}

    def note(variant, programs, values):
        made[variant] = programs, values
        named = dict(zip(variant.kernel.arg_names, values, strict=False))
        if variant.kernel is split.follow_keys:
            named["keys"][...] = named["rows"]
        elif variant.kernel is lists.seed:
            named["limits"].view(np.float64)[...] = np.inf
        elif variant.kernel is filters.reach_boxes:
            named["out"][...] = -1

    x, every, run = np.random.default_rng(0).normal(size=(4500, columns)), np.arange(4500), Run(1)
    with mock.patch.object(launch, "execute", note):
        cuda.leaders(x.astype(row_type), run)
        index = cuda.partition(x.astype(row_type), every, 1.0, norm, run)
        queries = Queries(x[:200].astype(query_type), every[:200], own=False)
        index.plan(queries, 3, run).searches[0](queries, 3, 3, None)
        cuda.pair_distances(queries.points, every[:2], index.points, every[:2, None], norm, run)
    return made


@pytest.fixture(scope="module")
def launches():
    return {variant: call for job in JOBS for variant, call in launches_of(*job).items()}


def test_the_jobs_launch_every_kernel(launches):
    functions = {
        f for m in (filters, halves, lists, rows, split) for f in vars(m).values() if hasattr(f, "src")
    }
    helpers = {f for f in functions for g in functions - {f} if re.search(rf"\b{f.__name__}\(", g.src)}
    assert {variant.kernel for variant in launches} == functions - helpers


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_no_kernel_spills_or_approximates(launches, capability):
    for variant in launches:
        binary = launch.build(variant, capability)
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", launch.cubin_path(binary)]
        assert re.search(r"STACK:0 .*LOCAL:0 ", subprocess.check_output(command, text=True)), variant
        assert binary.metadata.shared <= LEAST_SHARED, variant
        # The margins assume IEEE arithmetic, and the interpreter would not show a shortcut.
        assert not re.findall(r"\S*\.(?:approx|ftz|tf32)\b\S*", binary.asm["ptx"]), variant


@pytest.mark.parametrize(("capability", "instruction"), [(80, "mma.sync"), (90, "wgmma.mma_async")])
def test_the_filter_runs_on_tensor_cores_and_sums_in_float32(launches, capability, instruction):
    variants = [variant for variant in launches if variant.kernel is filters.filter_products]
    assert len(variants) == 2
    for variant in variants:
        assert re.search(rf"{instruction}\S*\.f32\.f16\.f16", launch.build(variant, capability).asm["ptx"])


def on_device(value):
    """An array as CuPy would hold it, as far as a launch can tell."""
    if isinstance(value, np.generic):
        return value
    return mock.Mock(cupy.ndarray, data=mock.Mock(cupy.cuda.MemoryPointer, ptr=value.ctypes.data))


@pytest.fixture
def card():
    """CuPy's classes with their own attributes, and nothing behind them."""
    kernel = mock.Mock(spec_set=cupy.RawKernel, max_dynamic_shared_size_bytes=launch.PLAIN_SHARED_BYTES)
    module = mock.Mock(spec_set=cupy.RawModule, **{"get_function.return_value": kernel})
    device = mock.Mock(spec_set=cupy.cuda.Device, id=0, compute_capability="90")
    with (
        mock.patch.object(cupy, "RawModule", return_value=module),
        mock.patch.object(cupy.cuda, "Device", return_value=device),
    ):
        yield device, module, kernel
    launch._load.cache_clear()


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_each_launch_fits_its_kernels_signature(launches, card, capability):
    device, module, kernel = card
    device.compute_capability = str(capability)
    for variant, (programs, values) in launches.items():
        launch.execute(variant, programs, tuple(map(on_device, values)))
        binary = launch.build(variant, capability)
        ptx, ((grid, threads, arguments), keywords) = binary.asm["ptx"], kernel.call_args
        with open(cupy.RawModule.call_args.kwargs["path"], "rb") as file:
            assert file.read() == binary.asm["cubin"]
        assert f".entry {module.get_function.call_args.args[0]}(" in ptx
        assert grid == (programs,)
        assert threads == (int(re.search(r"\.reqntid (\d+)", ptx)[1]),)
        assert keywords == {"shared_mem": binary.metadata.shared}
        assert binary.metadata.shared <= kernel.max_dynamic_shared_size_bytes
        for declared, argument in zip(launch.parameters(binary), arguments, strict=True):
            pointer = isinstance(argument, cupy.ndarray) or argument.dtype == np.uint64
            assert re.match(r"\.param \.[ubf]64 ", declared)
            assert (".ptr" in declared) == pointer
            assert pointer or argument.itemsize == 8


def test_a_misaligned_array_is_refused(launches, card):
    variant = next(variant for variant in launches if variant.aligned)
    programs, values = launches[variant]
    with pytest.raises(ValueError, match="misaligned"):
        launch.execute(variant, programs, tuple(map(on_device, (values[0][0, 1:], *values[1:]))))
