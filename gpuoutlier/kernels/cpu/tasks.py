"""Handing work to kernels."""

from typing import Any

import numpy as np

from ...arrays import Array
from ...run import Run, slices

# In nanoseconds: a task should repay the start of a thread, and end soon after Ctrl-C.
SHORTEST, LONGEST = 3e5, 1e8


def shares(items: int, nanoseconds: float, run: Run) -> list[slice]:
    """Cut items of about this cost each into tasks."""
    return slices(items, task_size(items, nanoseconds, run))


def task_size(items: int, nanoseconds: float, run: Run) -> int:
    if items * nanoseconds < 4 * SHORTEST:
        return items + 1
    even = items * nanoseconds / (1 if run.threads == 1 else 4 * run.threads)
    return int(min(max(even, SHORTEST), LONGEST) / nanoseconds) + 1


def frozen(x: Array, dtype: type | None = None) -> Array:
    """Contiguous and read-only. Otherwise Numba would compile a kernel for each kind of array."""
    view = np.ascontiguousarray(x, dtype).view()
    view.flags.writeable = False
    return view


def constant(number: int) -> tuple[int, ...]:
    """A small number that kernels are compiled for. They read it as ``len(...)``, a part of its type."""
    return (0,) * number


def aligned(size: int, dtype: Any) -> Array:
    """An array that starts on a cache line."""
    spare = np.empty(size + 16, dtype)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :][:size]
