"""Where a call runs, and on which engine."""

import contextlib
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from . import arrays as ax
from .arrays import Array
from .kernels import Engine
from .kernels import array as array_engine

ENGINES = ("auto", "array")

# Loading the CPU kernels takes most of a second, and compiling them much longer. Small jobs run on
# the array engine until, all together, they have done about as much work as loading would cost.
SMALL_WORK = 4e7
_work_without_kernels = 0.0


class FallbackWarning(UserWarning):
    """A call cannot run where it was asked to. It runs elsewhere, more slowly, with the same scores."""


class Place(NamedTuple):
    """An array library and one of its devices."""

    move: Callable[[Array], Array]
    """Brings an array here."""
    enter: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    """Makes this the current device."""
    free_memory: Callable[[], int] | None = None
    """None on the host."""


HOST = Place(ax.to_numpy)


def choose_place(x: Array, device: Any, engine: str) -> Place:
    """Honour ``device``, or else compute where ``x`` lives."""
    if device is not None:
        asked = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))
        if not asked:
            raise ValueError(
                f"unknown device {device!r}; choose from None, 'cpu', 'cuda', 'cuda:0', 'cuda:1', ..."
            )
        if asked[0] != "cpu":
            return _cuda(x, None if asked[1] is None else int(asked[1]), engine)
    elif _cuda_number(x) is not None:
        return _cuda(x, None, engine)
    if isinstance(x, np.ndarray) or ax.on_gpu(x) or not ax.has_float64(x) or engine == "auto":
        return HOST
    return _beside(x)


def _cuda_number(x: Array) -> int | None:
    if compat.is_cupy_array(x):
        return int(x.device.id)
    return int(x.device.index) if compat.is_torch_array(x) and x.is_cuda else None


def _beside(x: Array) -> Place:
    """The library and device of ``x``."""
    xp, kind, device = ax.namespace(x), type(x), x.device

    def move(y: Array) -> Array:
        return compat.to_device(y if isinstance(y, kind) else xp.asarray(ax.to_numpy(y), copy=True), device)

    if not ax.on_gpu(x):
        return Place(move)
    cuda = sys.modules["torch"].cuda
    return Place(move, lambda: cuda.device(device), lambda: int(cuda.mem_get_info(device)[0]))


def _cuda(x: Array, number: int | None, engine: str) -> Place:
    number = _cuda_number(x) if number is None else number
    tensor_there = compat.is_torch_array(x) and x.is_cuda and _cuda_number(x) == number
    if tensor_there and engine == "array":
        return _beside(x)
    problem = cuda_problem(number)
    if problem is None:
        return _cupy(number)
    warn_fallback(
        f"{problem}. Running on {'PyTorch' if tensor_there else 'the CPU'} instead, with the same scores."
    )
    return _beside(x) if tensor_there else HOST


def cuda_problem(number: int | None = None) -> str | None:
    """Why CuPy cannot use this GPU, and the cure. None if it can."""
    try:
        import cupy
    except ImportError:
        return "CUDA needs CuPy, which cannot be imported; install gpuoutlier's cuda12 or cuda13 extra"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if (number or 0) >= count:
            return (
                f"there is no cuda:{number or 0} among the {count} visible GPUs; check CUDA_VISIBLE_DEVICES"
            )
        with cupy.cuda.Device(number):
            cupy.arange(2).sum().item()  # CuPy finds out only now whether it can compile
    except Exception as error:  # the driver, the runtime and the compiler each have their own kind
        return f"CuPy cannot use the GPU ({error}); check the NVIDIA driver and its CUDA version"
    return None


def _cupy(number: int | None) -> Place:
    import cupy

    device = cupy.cuda.Device(number)

    def move(x: Array) -> Array:
        if compat.is_torch_array(x) and x.is_cuda:
            x = cupy.from_dlpack(x)
        return cupy.asarray(x if compat.is_cupy_array(x) else ax.to_numpy(x))

    def free_memory() -> int:
        with cupy.cuda.Device(device.id):
            return int(device.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    return Place(move, lambda: cupy.cuda.Device(device.id), free_memory)


def choose_engine(x: Array, queries: int, k: int, engine: str) -> Engine:
    """The engine for a search of ``x``, which is already in its place."""
    global _work_without_kernels
    if engine == "array" or not isinstance(x, np.ndarray):
        return array_engine
    if f"{__package__}.kernels.cpu" not in sys.modules:
        rows, columns = x.shape
        _work_without_kernels += (
            2e5 + queries * (rows * (1 + columns / 100) + k * (30 + columns)) + 100 * rows
        )
        if _work_without_kernels < SMALL_WORK:
            return array_engine
    from .kernels import cpu

    return cpu


@contextlib.contextmanager
def library_threads(threads: int | None) -> Iterator[None]:
    """Hold BLAS and OpenMP to a caller's limit."""
    if threads is None:
        yield
        return
    from threadpoolctl import threadpool_limits

    with threadpool_limits(threads):
        yield


def warn_fallback(message: str) -> None:
    """Warn from the caller's own line."""
    level, frame, package = 1, sys._getframe(), str(Path(__file__).parent)
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, FallbackWarning, stacklevel=level)
