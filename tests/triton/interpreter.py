"""Runs launches in Triton's interpreter, on NumPy arrays, and checks every address that they touch.

Triton's own switch, TRITON_INTERPRET, acts on import and would rule out compiling in the same process.
"""

import dataclasses
import functools
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

BUILDER = interpreter.interpreter_builder
# This check asserts nothing outside Triton's debug mode, and takes a sixth of the time.
BUILDER.options = dataclasses.replace(BUILDER.options, sanitize_overflow=False)


@functools.cache
def python_of(function):
    return interpreter.InterpretedFunction(function).rewrite()


def argument(value, name):
    kind = tl.str_to_ty(name, None)
    data = np.array([value.ctypes.data], np.uint64) if name.startswith("*") else np.array([value])
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


def within(arrays, access, mask_position):
    """``access``, which first asserts that its live addresses lie in one of the arrays."""
    spans = [(array.ctypes.data, array.ctypes.data + array.nbytes) for array in arrays]

    def checked(*arguments):
        addresses = arguments[0].data[arguments[mask_position].data.astype(bool)]
        if addresses.size:
            low, high = int(addresses.min()), int(addresses.max())
            assert any(start <= low and high < stop for start, stop in spans), "an access is out of bounds"
        return access(*arguments)

    return checked


def execute(variant, programs, values):
    """Stands in for ``launch.execute``."""
    arrays = [value for value in values if isinstance(value, np.ndarray)]
    assert not any(array.ctypes.data % 16 for array in values[: variant.aligned])
    # The library functions, such as tl.sum, see the language under another name than kernels do.
    scopes = [interpreter._patch_lang(function.fn) for function in (variant.kernel, tl.standard.sum)]
    try:
        with (
            mock.patch.object(JITFunction, "__call__", lambda self, *a, **k: python_of(self.fn)(*a, **k)),
            mock.patch.object(tl.tensor, "__index__", lambda self: self.handle.data.item()),
            mock.patch.object(BUILDER, "create_masked_load", within(arrays, BUILDER.create_masked_load, 1)),
            mock.patch.object(BUILDER, "create_masked_store", within(arrays, BUILDER.create_masked_store, 2)),
            np.errstate(all="ignore"),
        ):
            BUILDER.set_grid_dim(programs, 1, 1)
            for program in range(programs):
                BUILDER.set_grid_idx(program, 0, 0)
                variant.kernel(*map(argument, values, variant.types), **dict(variant.constants))
    finally:
        for scope in reversed(scopes):
            scope.restore()
