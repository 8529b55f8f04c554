"""Checking what callers pass, before any long work."""

import contextlib
import functools
import math
import numbers
import reprlib
import sys
from collections.abc import Callable, Collection, Hashable, Sequence, Sized
from typing import TYPE_CHECKING, Any, NamedTuple

import array_api_compat as compat
import numpy as np

from . import arrays as ax
from . import devices
from .arrays import Array
from .run import Run, slices

if TYPE_CHECKING:
    from .frames import Frame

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
    """Turns a result from any device into the caller's kind of array, or for a frame into a series."""
    columns: Sequence[Hashable] | None = None
    copied: int = 0
    """The bytes that ``values`` takes, if it had to be made from a frame or a sparse matrix."""

    def column(self, position: int) -> str:
        return _column(self.columns, position)

    def picked(self, positions: Array, scores: Array) -> tuple[Any, Any]:
        """``like_input`` for some of the rows. A frame's scores get the labels of those rows."""
        if hasattr(self.like_input, "at"):
            return self.like_input.at(positions, scores)  # type: ignore[no-any-return]
        return self.like_input(positions), self.like_input(scores)


def read(x: Any, name: str, columns: Sequence[Hashable] | None = None, memory: int | None = None) -> Table:
    """Check the kind and shape of some rows. A 1-D array is one column.

    A frame must have the reference's ``columns``, if given, and they are put in that order. A frame or
    a sparse matrix is copied into an array, which must fit in ``memory``.
    """
    if isinstance(x, np.ndarray | list | tuple):
        x = _as_numpy(x, name)
    elif compat.is_torch_array(x):
        if not str(x.layout).endswith("strided"):
            raise TypeError(f"{name} is a sparse tensor; call its to_dense() first")
        x = x.detach()
        if x.is_floating_point() and x.itemsize < 4:  # NumPy and CuPy have no bfloat16 or float8
            return read(x.float(), name)._replace(copied=4 * x.numel())
    elif (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(x):
        _check_type(np, x.dtype, name)
        size = _check_shape(x.shape, name) * x.dtype.itemsize
        Run(memory=memory).require(size, f"the sparse {name} as a dense array")
        return read(x.toarray(order="C"), name)._replace(copied=size)
    elif hasattr(x, "__dask_graph__") and x.__dask_graph__() is not None:
        raise TypeError(f"{name} is a lazy Dask collection; compute it first, or use score with client=")
    elif not compat.is_array_api_obj(x):
        from . import frames

        if frame := frames.read(x, name, columns):
            return _from_frame(frame, name, memory)
        x = _as_numpy(x, name)
    xp = ax.namespace(x)
    _check_type(xp, x.dtype, name)
    _check_shape(tuple(x.shape), name)
    return Table(name, x[:, None] if x.ndim == 1 else x, like_array(x))


def _check_type(xp: ax.Namespace, dtype: Any, name: str) -> None:
    if dtype == xp.float64 or xp.isdtype(dtype, ("bool", "integral", "real floating")):
        return
    if xp.isdtype(dtype, "complex floating"):
        raise TypeError(
            f"{name} holds complex numbers; pass the real and imaginary parts as separate columns"
        )
    raise TypeError(f"{name} holds values of type {dtype}; convert them to numbers first")


def _check_shape(shape: tuple[int, ...], name: str) -> int:
    """How many values there are, if this is the shape of some rows."""
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} has shape {shape}; pass (rows, columns), or a 1-D array for one column")
    if 0 in shape:
        raise ValueError(f"{name} has no {'columns' if shape[0] else 'rows'}: its shape is {shape}")
    if shape[0] > MOST_ROWS:
        raise ValueError(f"{name} has {shape[0]:,} rows, and at most {MOST_ROWS:,} are supported")
    return math.prod(shape)


def _from_frame(frame: "Frame", name: str, memory: int | None) -> Table:
    shape = frame.labels.rows, len(frame.columns)
    count, columns = _check_shape(shape, name), list(frame.columns)
    for position, column in enumerate(columns):
        if column.dtype == object:
            columns[position] = _from_objects(column[:, None], name, _column(frame.names, position))[:, 0]
        elif column.dtype.kind not in "biuf":
            _check_type(np, column.dtype, f"{_column(frame.names, position)} of {name}")
    narrow = all(_fits_float32(np, dtype) for dtype in {column.dtype for column in columns})
    Run(memory=memory).require(count * (4 if narrow else 8), f"the columns of {name} as one array")
    values = np.empty(shape, np.float32 if narrow else np.float64)
    with np.errstate(over="ignore"):
        for part in slices(shape[0], 2048):  # few enough rows to stay in the cache
            for position, column in enumerate(columns):
                values[part, position] = column[part]
    return Table(name, values, frame.labels, frame.names, values.nbytes)


def _as_numpy(x: Any, name: str) -> Array:
    try:
        array = np.asarray(x)
    except ValueError as error:
        sizes = [len(row) if isinstance(row, Sized) else 1 for row in x]
        if odd := next((row for row, size in enumerate(sizes) if size != sizes[0]), 0):
            fault = f"has {sizes[odd]} values in row {odd} but {sizes[0]} in row 0"
            raise ValueError(f"{name} {fault}; give each row the same columns") from error
        raise ValueError(f"{name} cannot be read as (rows, columns) of numbers: {error}") from error
    if array is not x and array.dtype.names is None and (masked := sys.modules.get("numpy.ma")):
        # NumPy drops the masks of the rows in a list.
        if isinstance(x, list | tuple) and masked.MaskedArray in set(map(type, x)):
            x = masked.array(x)
        if isinstance(x, masked.MaskedArray) and masked.is_masked(x):
            place = _place(masked.getmaskarray(x))
            raise ValueError(f"{name} has a masked value at {place}; drop or fill it first")
    if array.dtype.kind not in "OUST":
        return array
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array, a data frame or a list of rows, not {type(x).__name__}")
    _check_shape(array.shape, name)
    return _from_objects(np.asarray(x, dtype=object), name)


def _from_objects(objects: Array, name: str, column: str | None = None) -> Array:
    kinds = set(map(type, objects.flat))
    if not (others := {kind for kind in kinds if not _is_real(kind)}):
        with contextlib.suppress(OverflowError):
            return objects.astype(np.float64)
    wrong = np.vectorize(
        lambda value: type(value) in others if others else abs(value) > LARGEST_VALUE, otypes=[bool]
    )(objects)
    value, place = objects[wrong][0], _place(wrong, column)
    if not others:
        raise ValueError(f"{name} has a value too large for float64 at {place}; drop or fill it first")
    if value is None:
        raise ValueError(f"{name} has a missing value (None) at {place}; drop or fill it first")
    what = "text" if isinstance(value, str | bytes) else "a value that is not a real number"
    raise TypeError(f"{name} holds {what} at {place}: {reprlib.repr(value)}; convert or drop it first")


def _is_real(kind: type) -> bool:
    others = complex | np.complexfloating | np.timedelta64
    return issubclass(kind, numbers.Number | np.bool_) and not issubclass(kind, others)


def _column(names: Sequence[Hashable] | None, position: int) -> str:
    return f"column {position if names is None else names[position]!r}"


def _place(mask: Array, column: str | None = None) -> str:
    row, position = np.argwhere(np.reshape(mask, (len(np.atleast_1d(mask)), -1)))[0]
    return f"row {row}, {column or _column(None, int(position))}"


def like_array(x: Any) -> Callable[[Array], Array]:
    """Brings a result to the library and device of ``x`` if that is an array, and otherwise to NumPy."""
    if isinstance(x, np.ndarray) or not compat.is_array_api_obj(x):
        return ax.to_numpy
    # An empty array stands for the caller's kind, so that a graph keeps no input alive.
    return functools.partial(_deliver, like=ax.namespace(x).empty(0, device=x.device))


def _deliver(result: Array, like: Array) -> Array:
    xp = ax.namespace(like)
    if type(result) is not type(like):
        result = (
            xp.from_dlpack(result)
            if ax.on_gpu(result) == ax.on_gpu(like)
            else xp.asarray(ax.to_numpy(result))
        )
    return devices.to_device(result, like.device) if ax.has_float64(like) else result


def _fits_float32(xp: ax.Namespace, dtype: Any) -> bool:
    if xp.isdtype(dtype, "real floating"):
        return bool(xp.finfo(dtype).bits <= 32)
    return bool(dtype == xp.bool or xp.iinfo(dtype).bits <= 16)


def as_floats(x: Array, run: Run) -> Array:
    """Contiguous float32 where that holds every value exactly, or else float64."""
    xp = ax.namespace(x)
    narrow = x.dtype != xp.float64 and _fits_float32(xp, x.dtype)
    dtype = xp.float32 if narrow else xp.float64
    if x.dtype == dtype and (xp is not np or (x.flags.c_contiguous and x.flags.aligned)):
        return x
    run.hold(x.shape[0] * x.shape[1] * (4 if narrow else 8), "the rows as contiguous floats")
    copy = xp.empty(x.shape, dtype=dtype, device=x.device)

    def fill(part: slice) -> None:
        with np.errstate(over="ignore"):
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
    # A longdouble may be finite until it is converted.
    value = table.values[row, column] if isinstance(table.values, np.ndarray) else float(x[row, column])
    what = "a missing value (NaN)" if np.isnan(value) else "an infinite value"
    if np.isfinite(value):
        shown = np.format_float_scientific(value, 2, trim="-")
        what = f"a value too large for float64 distances ({shown}, and the limit is {LARGEST_VALUE:.0e})"
    raise ValueError(f"{table.name} has {what} at row {row}, {table.column(column)}; drop or fill it first")


def one_of(value: Any, choices: Collection[Any], name: str) -> None:
    if not (value is None or isinstance(value, str | bool | np.bool_)) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(map(repr, choices))}")


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)
