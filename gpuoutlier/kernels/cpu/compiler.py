"""How kernels are compiled and cached, and what the CPU that they are compiled for can do."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from ...run import hold_during_forks

# Numba's own view of the CPU, so that NUMBA_CPU_FEATURES steers the choice of instructions too.
FEATURES = {
    name[1:] for name in cpu_target.target_context.codegen().magic_tuple()[2].split(",") if "+" in name
}
AVX512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= FEATURES
AVX2 = "avx2" in FEATURES
VNNI = "avx512vnni" in FEATURES if AVX512 else AVX2 and "avxvnni" in FEATURES

hold_during_forks(global_compiler_lock)

long: Any = np.int64
"""Widens a count or a truth value in a kernel."""

# Kernels get their scratch from NumPy, where it is accounted for. So they need no reference counts.
OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

inline: Callable[[Callable[..., Any]], Any]
inline = numba.njit(**OPTIONS, no_cpython_wrapper=True, forceinline=True)
rarely: Callable[[Callable[..., Any]], Callable[..., Any]]
# Unless told, it would inherit its caller's forceinline, and take registers from the loops around it.
rarely = numba.njit(**OPTIONS, no_cpython_wrapper=True, forceinline=False)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use, and keep the result on disk if possible."""
    # The cache files take this name. Numba by itself would miss a change to a callee in another file.
    function.__qualname__ += _fingerprint()
    compiled = numba.njit(**OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    # Between a miss in the cache and the compiler, Numba calls this method.
    compile_now = compiled._compiler.compile

    def announce_and_compile(*arguments: Any) -> Any:
        _announce()
        return compile_now(*arguments)

    compiled._compiler.compile = announce_and_compile
    load = compiled._cache.load_overload
    compiled._cache.load_overload = lambda signature, context: load(signature, _ForLoading(context))
    return compiled


class _ForLoading:
    """Numba's context without its refresh, which imports all that a compiler needs, and SciPy too."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def refresh(self) -> None:
        rtsys.initialize(self._context)


@functools.cache
def _fingerprint() -> str:
    here = Path(__file__).parent
    sources = b"".join(
        path.read_bytes() for path in [here.parent / "__init__.py", *sorted(here.glob("*.py"))]
    )
    return "_" + hashlib.sha256(sources + bytes(bool(numba.config.BOUNDSCHECK))).hexdigest()[:12]


@functools.cache
def _announce() -> None:
    if sys.stderr is not None:
        print("gpuoutlier: compiling kernels for this CPU, which takes some seconds, once", file=sys.stderr)
