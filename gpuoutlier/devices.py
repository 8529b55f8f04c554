"""Where a call runs, and on which engine."""

import contextlib
import functools
import re
import sys
import threading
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
from .run import hold_during_forks, slices

ENGINES = ("auto", "array")

# Loading the CPU kernels takes half a second, and compiling them much longer. Small jobs run on
# the array engine until, all together, they have done about as much work as loading would cost.
SMALL_WORK = 4e7
_work_without_kernels = 0.0

# Triton's tensor-core code starts with Ampere.
LEAST_CAPABILITY = 80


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
    if problem := cuda_problem(number):
        instead = "PyTorch" if tensor_there else "the CPU"
        warn_fallback(f"{problem}. Running on {instead} instead, with the same scores.")
        return _beside(x) if tensor_there else HOST
    number = sys.modules["cupy"].cuda.Device(number).id
    if engine == "auto" and (problem := kernel_problem(number)):
        warn_fallback(f"{problem}. Running the slower array engine on the GPU instead, with the same scores.")
    return _cupy(number, follow_torch=compat.is_torch_array(x) and x.is_cuda)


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


def kernel_problem(number: int) -> str | None:
    """Why a GPU that CuPy can use cannot run the Triton kernels, and the cure. None if it can."""
    try:
        return _try_kernels(number)
    except MemoryError:  # no verdict on the kernels, so the next call tries them again
        raise MemoryError(f"cuda:{number} has no free memory; free some, or pass device='cpu'") from None


@functools.cache
def _try_kernels(number: int) -> str | None:
    import cupy

    device = cupy.cuda.Device(number)
    if (capability := int(device.compute_capability)) < LEAST_CAPABILITY:
        return (
            f"cuda:{number} has compute capability {capability / 10}, and the kernels need "
            f"{LEAST_CAPABILITY / 10}; pass engine='array' to run without them"
        )
    try:
        import triton
    except ImportError:
        return (
            "the kernels need Triton, which cannot be imported; on Linux install gpuoutlier's cuda12 or "
            "cuda13 extra, and elsewhere pass engine='array'"
        )
    try:
        from .kernels.cuda.check import disagreement

        with device:
            wrong = disagreement(cupy.asarray)
        fault = wrong and f"they get {wrong} wrong"
    except MemoryError:
        raise
    except Exception as error:  # Triton, its assembler and the driver each have their own kind
        fault = f"{type(error).__name__}: {error}"
    return fault and (
        f"the kernels fail their self-check on cuda:{number} with Triton {triton.__version__} ({fault}); "
        "install the cuda12 or cuda13 extra that suits the driver, or pass engine='array'"
    )


def _cupy(number: int, *, follow_torch: bool) -> Place:
    """CuPy on one GPU. For a caller with tensors, it works on PyTorch's current stream there."""
    import cupy

    @contextlib.contextmanager
    def enter() -> Iterator[None]:
        with cupy.cuda.Device(number), contextlib.ExitStack() as stack:
            if follow_torch:
                theirs = sys.modules["torch"].cuda.current_stream(number)
                stack.enter_context(cupy.cuda.Stream.from_external(_Stream(theirs.cuda_stream)))
            yield

    def move(x: Array) -> Array:
        if _cuda_number(x) is None:
            x = cupy.asarray(ax.to_numpy(x))
        elif compat.is_torch_array(x):
            # DLPack makes CuPy's stream wait for PyTorch's. CuPy may lack the narrowest float types.
            with sys.modules["torch"].cuda.device(x.device):
                x = cupy.from_dlpack(x.float() if x.is_floating_point() and x.element_size() < 4 else x)
        return without_subnormals(to_device(x, cupy.cuda.Device(number)))

    def free_memory() -> int:
        with cupy.cuda.Device(number) as device:
            pool = cupy.get_default_memory_pool()
            free = device.mem_info[0] + pool.free_bytes()
            return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    return Place(move, enter, free_memory)


def to_device(x: Array, device: Any) -> Array:
    """``x`` on another device of its own library."""
    if not compat.is_cupy_array(x):
        return x if isinstance(x, np.ndarray) else compat.to_device(x, device)
    if x.device.id == device.id:
        return x
    import cupy

    # CuPy's copy between GPUs neither waits for the source's stream nor holds it up.
    with cupy.cuda.Device(x.device.id):
        x = cupy.ascontiguousarray(x)
        cupy.cuda.get_current_stream().synchronize()
    with cupy.cuda.Device(device.id):
        moved = cupy.asarray(x)
        cupy.cuda.get_current_stream().synchronize()
    return moved


def without_subnormals(x: Array) -> Array:
    """``x``, widened if it holds float32 values under 1e-38, which CuPy's arithmetic takes for zero."""
    if x.dtype != np.float32 or x.ndim != 2:
        return x
    xp, patterns = ax.namespace(x), x.view(np.int32)
    parts = slices(x.shape[0], 2**24 // max(1, x.shape[1]))

    def subnormal(part: slice) -> Array:
        size = patterns[part] & (2**31 - 1)
        return (size > 0) & (size < 2**23)

    if not parts or not xp.any(xp.stack([xp.any(subnormal(part)) for part in parts])):
        return x
    wide = ax.floats(x)
    for part in parts:
        exact = ax.floats(patterns[part] & (2**23 - 1)) * 2.0**-149
        wide[part] = xp.where(subnormal(part), xp.where(patterns[part] < 0, -exact, exact), wide[part])
    return wide


class _Stream(NamedTuple):
    """The CUDA stream protocol, which older versions of PyTorch lack."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def choose_engine(x: Array, queries: int, k: int, engine: str) -> Engine:
    """The engine for a search of ``x``, which is already in its place."""
    global _work_without_kernels
    if engine == "auto" and compat.is_cupy_array(x) and kernel_problem(x.device.id) is None:
        from .kernels import cuda

        return cuda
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
    _shared_limit.change(add=threads)
    try:
        # OpenMP keeps a limit for each thread.
        with _pools(len(sys.modules), "openmp").limit(limits=threads):
            yield
    finally:
        _shared_limit.change(remove=threads)


class _SharedLimit:
    """BLAS has one limit for the process, so calls that overlap share the lowest of theirs."""

    def __init__(self) -> None:
        self.lock, self.restore = threading.Lock(), contextlib.ExitStack()
        self.asked: list[int] = []

    def change(self, add: int | None = None, remove: int | None = None) -> None:
        # threadpoolctl lets no other thread set OpenBLAS until this one leaves a block, even an empty one.
        with self.lock, _pools(len(sys.modules), "none").limit():
            if add is not None:
                self.asked.append(add)
            if remove is not None:
                self.asked.remove(remove)
            self.restore.close()
            if self.asked:
                limiter = _pools(len(sys.modules), "blas").limit(limits=min(self.asked))
                self.restore.callback(limiter.restore_original_limits)


@functools.lru_cache(maxsize=3)
def _pools(modules: int, kind: str) -> Any:
    """Finding the loaded libraries takes milliseconds, so it is repeated only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=kind)


_shared_limit = _SharedLimit()
hold_during_forks(_shared_limit.lock)


def warn_fallback(message: str) -> None:
    """Warn from the caller's own line."""
    level, frame, package = 1, sys._getframe(), str(Path(__file__).parent)
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, FallbackWarning, stacklevel=level)
