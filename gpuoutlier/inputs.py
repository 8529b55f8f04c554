"""Checking what callers pass, before any long work."""

import math
import numbers
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from . import arrays as ax
from .arrays import Array
from .run import Run, slices

MOST_ROWS = 2**31 - 1
# Sums of a million distances between such values stay finite.
LARGEST_VALUE = 1e295


class Table(NamedTuple):
    """A caller's rows."""

    name: str
    """The argument that they came in, for messages."""
    values: Array
    """A 2-D array of real numbers, still on the caller's device and in the caller's type."""
    like_input: Callable[[Array], Any]
    """Turns a result from any device into the caller's kind of array."""
    columns: Sequence[str] | None = None

    def column(self, position: int) -> str:
        return f"column {position}" if self.columns is None else f"column {self.columns[position]!r}"


def read(x: Any, name: str) -> Table:
    """Check the kind and shape of some rows. A 1-D array is one column."""
    if compat.is_torch_array(x):
        x = x.detach()
    elif isinstance(x, np.ndarray) or not compat.is_array_api_obj(x):
        x = _as_numpy(x, name)
    xp = ax.namespace(x)
    if xp.isdtype(x.dtype, "complex floating"):
        raise TypeError(
            f"{name} holds complex numbers; pass the real and imaginary parts as separate columns"
        )
    if not xp.isdtype(x.dtype, ("bool", "integral", "real floating")):
        raise TypeError(f"{name} holds values of type {x.dtype}; convert them to numbers first")
    if x.ndim not in (1, 2):
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}; pass (rows, columns), or a 1-D array for one column"
        )
    values = x[:, None] if x.ndim == 1 else x
    if 0 in values.shape:
        raise ValueError(
            f"{name} has no {'columns' if values.shape[0] else 'rows'}: its shape is {tuple(x.shape)}"
        )
    if values.shape[0] > MOST_ROWS:
        raise ValueError(f"{name} has {values.shape[0]:,} rows, and at most {MOST_ROWS:,} are supported")
    return Table(name, values, lambda result: _deliver(result, x))


def _as_numpy(x: Any, name: str) -> Array:
    if isinstance(x, np.ma.MaskedArray) and x.dtype.names is None and np.ma.is_masked(x):
        raise ValueError(
            f"{name} has a masked value at {_place(np.ma.getmaskarray(x))}; drop or fill it first"
        )
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise ValueError(f"the rows of {name} differ in length; give each the same columns") from error
    if array.dtype.kind not in "OUST":
        return array
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array or a list of rows, not {type(x).__name__}")
    objects = np.asarray(x, dtype=object)
    wrong = ~np.vectorize(_is_real, otypes=[bool])(objects)
    if wrong.any():
        value = objects[wrong][0]
        kind = "text" if isinstance(value, str | bytes) else "a value that is not a real number"
        raise TypeError(f"{name} holds {kind} at {_place(wrong)}: {value!r}; convert or drop it first")
    return objects.astype(np.float64)


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Number | np.bool_) and not isinstance(
        value, complex | np.complexfloating
    )


def _place(mask: Array) -> str:
    row, column = np.argwhere(np.reshape(mask, (len(np.atleast_1d(mask)), -1)))[0]
    return f"row {row}, column {column}"


def _deliver(result: Array, like: Array) -> Array:
    if isinstance(like, np.ndarray):
        return ax.to_numpy(result)
    xp = ax.namespace(like)
    if type(result) is not type(like):
        result = (
            xp.from_dlpack(result)
            if ax.on_gpu(result) == ax.on_gpu(like)
            else xp.asarray(ax.to_numpy(result))
        )
    return compat.to_device(result, like.device) if ax.has_float64(like) else result


def as_floats(x: Array, run: Run) -> Array:
    """Contiguous float32 where that holds every value exactly, or else float64."""
    xp = ax.namespace(x)
    if xp.isdtype(x.dtype, "real floating"):
        narrow = xp.finfo(x.dtype).bits <= 32
    else:
        narrow = x.dtype == xp.bool or xp.iinfo(x.dtype).bits <= 16
    dtype = xp.float32 if narrow else xp.float64
    if x.dtype == dtype and (xp is not np or (x.flags.c_contiguous and x.flags.aligned)):
        return x
    run.hold(x.shape[0] * x.shape[1] * (4 if narrow else 8), "the rows as contiguous floats")
    copy = xp.empty(x.shape, dtype=dtype, device=x.device)

    def fill(part: slice) -> None:
        copy[part, :] = xp.astype(x[part, :], dtype, copy=False)

    run.map(fill, run.slices(x.shape[0], 16 * x.shape[1], ax.tile_bytes(x) // 2))
    return copy


def magnitude(x: Array, run: Run) -> float:
    """The largest absolute value, which is not finite if any value is not."""
    xp = ax.namespace(x)

    def largest(part: slice) -> float:
        return max(-float(xp.min(x[part, :])), float(xp.max(x[part, :])))

    sizes = run.map(largest, slices(x.shape[0], ax.tile_bytes(x) // (8 * x.shape[1])))
    return math.nan if any(map(math.isnan, sizes)) else max(sizes)


def finite_magnitude(x: Array, table: Table, run: Run) -> float:
    """The largest absolute value of a table's rows. Refuses values that distances cannot be taken from."""
    size, xp = magnitude(x, run), ax.namespace(x)
    if size <= LARGEST_VALUE:
        return size
    for part in run.slices(x.shape[0], 16 * x.shape[1], ax.tile_bytes(x)):
        rows, columns = xp.nonzero(~(abs(ax.floats(x[part, :])) <= LARGEST_VALUE))
        if rows.shape[0]:
            break
    row, column = part.start + int(rows[0]), int(columns[0])
    value = float(x[row, column])
    what = "a missing value (NaN)" if math.isnan(value) else "an infinite value"
    if math.isfinite(value):
        what = f"a value too large for float64 distances ({value:.3g}, and the limit is {LARGEST_VALUE:.0e})"
    raise ValueError(f"{table.name} has {what} at row {row}, {table.column(column)}; drop or fill it first")


def one_of(value: Any, choices: Collection[Any], name: str) -> None:
    if not (value is None or isinstance(value, str | bool)) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(map(repr, choices))}")


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)
