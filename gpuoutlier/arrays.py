"""What the array API standard lacks.

Each function has a version in the standard alone, and delegates where a library has a faster one.
"""

import math
from collections.abc import Sequence
from typing import Any

import array_api_compat as compat
import array_api_extra as xpx
import numpy as np

type Array = Any
type Namespace = Any


def namespace(x: Array) -> Namespace:
    # NumPy conforms by itself, and its wrapper takes as long to import as NumPy does.
    return np if isinstance(x, np.ndarray | np.generic) else compat.array_namespace(x)


def on_gpu(x: Array) -> bool:
    return bool(compat.is_cupy_array(x) or (compat.is_torch_array(x) and x.device.type != "cpu"))


def _indexes_like_numpy(x: Array) -> bool:
    return isinstance(x, np.ndarray) or compat.is_cupy_array(x) or compat.is_torch_array(x)


def to_numpy(x: Array) -> Array:
    """``x`` on the host, without a copy where it is there already."""
    if isinstance(x, np.ndarray):
        return x
    if compat.is_cupy_array(x):
        return x.get()
    if compat.is_torch_array(x):
        return x.numpy(force=True)
    return np.from_dlpack(compat.to_device(x, namespace(x).empty(0).device))


def arange(stop: int, like: Array) -> Array:
    xp = namespace(like)
    return xp.arange(stop, dtype=xp.int64, device=like.device)


def full(shape: int | tuple[int, ...], value: float, like: Array) -> Array:
    """An array on the device of ``like``: bool, int64 or float64, as ``value`` is."""
    xp = namespace(like)
    dtype = xp.bool if isinstance(value, bool) else xp.int64 if isinstance(value, int) else xp.float64
    return xp.full(shape, value, dtype=dtype, device=like.device)


def floats(x: Array) -> Array:
    xp = namespace(x)
    return xp.astype(x, xp.float64, copy=False)


def integers(x: Array) -> Array:
    xp = namespace(x)
    return xp.astype(x, xp.int64, copy=False)


def item_size(x: Array) -> int:
    """Bytes in one element of a float array."""
    return int(namespace(x).finfo(x.dtype).bits) // 8


def where_true(mask: Array) -> Array:
    return namespace(mask).nonzero(mask)[0]


def at_most(x: Array, bound: float) -> Array:
    return namespace(x).where(x > bound, bound, x)


def at_least(x: Array, bound: float) -> Array:
    return namespace(x).where(x < bound, bound, x)


def join(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts)


def take(x: Array, indices: Array) -> Array:
    """The rows of ``x`` at ``indices``, which may have any shape."""
    if isinstance(x, np.ndarray):
        # take() would first copy the whole of a strided array.
        return x.take(indices, axis=0) if x.flags.c_contiguous else x[indices]
    if _indexes_like_numpy(x):
        return x[indices]
    xp = namespace(x)
    return xp.reshape(xp.take(x, xp.reshape(indices, (-1,)), axis=0), (*indices.shape, *x.shape[1:]))


def take_in_rows(x: Array, columns: Array) -> Array:
    """``x[i, columns[i, j]]`` for a 2-D ``x``."""
    return take(namespace(x).reshape(x, (-1,)), columns + arange(x.shape[0], x)[:, None] * x.shape[1])


def put(x: Array, rows: Array, values: Array) -> Array:
    """Scatter: write ``values`` to the distinct ``rows`` of ``x`` in place, and return ``x``."""
    if _indexes_like_numpy(x):
        x[rows] = values
    elif rows.shape[0]:
        xp, every = namespace(x), arange(x.shape[0], x)
        order = xp.argsort(rows)
        rows = integers(take(rows, order))
        nearest = take(rows, at_most(xp.searchsorted(rows, every), rows.shape[0] - 1))
        x[nearest == every] = take(values, order)
    return x


def row_sums(x: Array, weights: Array | None = None) -> Array:
    """Sums along the last axis, of ``x`` or of ``x * weights``."""
    if isinstance(x, np.ndarray):  # sum() is three times slower on short rows
        return np.einsum("...i->...", x) if weights is None else np.einsum("...i,...i->...", x, weights)
    return namespace(x).sum(x if weights is None else x * weights, axis=-1)


def count_rows(mask: Array) -> Array:
    """How many elements are true along the last axis."""
    if isinstance(mask, np.ndarray):
        return np.einsum("...i->...", mask.view(np.int8).astype(np.int32))
    return namespace(mask).sum(integers(mask), axis=-1)


def segment_counts(segments: Array, size: int) -> Array:
    """How often each of 0 .. size - 1 occurs."""
    xp = namespace(segments)
    # CuPy counts with CUB's histogram, whose workspace holds hundreds of copies of the bins.
    if _indexes_like_numpy(segments) and not compat.is_cupy_array(segments) and segments.shape[0]:
        return xp.bincount(segments, minlength=size)
    edges = xp.searchsorted(xp.sort(integers(segments)), arange(size + 1, segments))
    return edges[1:] - edges[:-1]


def segment_sums(values: Array, segments: Array, size: int) -> Array:
    """The float64 sum of the values in each of the segments 0 .. size - 1, given in any order.

    Never the differences of a running sum, where one huge value would spoil all that follow it.
    """
    xp = namespace(values)
    if values.shape[0] == 0:
        return full(size, 0.0, values)
    if _indexes_like_numpy(values):
        return xp.bincount(segments, weights=floats(values), minlength=size)
    order = xp.argsort(segments)
    sums, segments, counts = (
        floats(take(values, order)),
        take(segments, order),
        segment_counts(segments, size),
    )
    for step in (2**i for i in range(int(xp.max(counts) - 1).bit_length())):
        earlier = xp.where(segments[step:] == segments[:-step], sums[:-step], 0.0)
        sums = xp.concat([sums[:step], sums[step:] + earlier])
    return xp.where(counts > 0, take(sums, at_least(xp.cumulative_sum(counts) - 1, 0)), 0.0)


def ragged(sizes: Array) -> tuple[Array, Array]:
    """For lists of these sizes laid end to end: each element's list, and its place in that list."""
    xp = namespace(sizes)
    ends = xp.cumulative_sum(integers(sizes))
    every = arange(int(ends[-1]) if sizes.shape[0] else 0, sizes)
    if xp is np:
        owner = np.repeat(np.arange(sizes.shape[0]), sizes)
    else:
        owner = xp.searchsorted(ends, every, side="right")
    return owner, every - take(ends - sizes, owner)


def smallest(x: Array, count: int) -> Array:
    """The columns of the ``count`` smallest values in each row of a 2-D ``x``, in no order."""
    xp, (rows, length) = namespace(x), x.shape
    fold = math.gcd(length, 8)
    if fold > 1 and length >= 32 * count:
        # Fold each row and take minima. The smallest values lie under the smallest minima.
        stride = length // fold
        under = smallest(xp.min(xp.reshape(x, (rows, fold, stride)), axis=1), count)
        columns = xp.reshape(under[:, None, :] + arange(fold, x)[:, None] * stride, (rows, -1))
        return take_in_rows(columns, smallest(take_in_rows(x, columns), count))
    if compat.is_torch_array(x):
        return x.topk(count, dim=1, largest=False, sorted=False).indices
    return xpx.argpartition(x, count - 1, axis=1, xp=xp)[:, :count]


def sort_by(*keys: Array) -> Array:
    """The stable order by the first key, then by the second, and so on."""
    xp = namespace(keys[0])
    order = xp.argsort(keys[-1], stable=True)
    for key in reversed(keys[:-1]):
        order = take(order, xp.argsort(take(key, order), stable=True))
    return order


def run_starts(*keys: Array) -> Array:
    """Which elements differ from the one before them in any key. The first does."""
    changed = keys[0][1:] != keys[0][:-1]
    for key in keys[1:]:
        changed = changed | (key[1:] != key[:-1])
    return namespace(changed).concat([full(min(1, keys[0].shape[0]), True, changed), changed])


def run_firsts(starts: Array) -> Array:
    """For each element, the position where its run began."""
    return take(where_true(starts), namespace(starts).cumulative_sum(integers(starts)) - 1)


def folded_sums(x: Array) -> Array:
    """Sums along the last axis in one fixed order, so that every device rounds them alike."""
    while (length := x.shape[-1]) > 1:
        half = length // 2
        folded = x[..., :half] + x[..., half : 2 * half]
        if length % 2:
            folded[..., 0] += x[..., -1]
        x = folded
    return x[..., 0]


def median(x: Array) -> float:
    n, ordered = x.shape[0], namespace(x).sort(x, stable=False)
    return (float(ordered[(n - 1) // 2]) + float(ordered[n // 2])) / 2


def erf(x: Array) -> Array:
    """The error function of a 1-D float64 array."""
    if isinstance(x, np.ndarray):
        return np.fromiter(map(math.erf, np.ascontiguousarray(x).data), np.float64, x.shape[0])
    if compat.is_torch_array(x):
        return x.erf()
    # A series of positive terms, which nothing cancels. It is 1 to the last bit from 6 on.
    xp, size = namespace(x), at_most(abs(x), 6.0)
    total, growth = xp.ones_like(x), 2 * size * size
    for odd in range(201, 1, -2):
        total = 1 + total * growth / odd
    return xp.sign(x) * at_most(2 / math.sqrt(math.pi) * size * xp.exp(-size * size) * total, 1.0)


def tile_bytes(x: Array) -> int:
    """Scratch for one step of work: a share of the cache on a CPU, enough to hide a launch on a GPU."""
    return 2**30 if on_gpu(x) else 2**23


def has_float64(x: Array) -> bool:
    """Whether the device of ``x`` has float64. Apple's MPS, for one, does not."""
    if isinstance(x, np.ndarray) or compat.is_cupy_array(x):
        return True
    return "float64" in namespace(x).__array_namespace_info__().dtypes(device=x.device)
