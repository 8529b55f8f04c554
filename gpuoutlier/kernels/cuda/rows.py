"""Kernels that read whole rows: exact distances, and hashes."""

import triton.language as tl

from ... import arrays as ax
from ...arrays import Array
from ...run import Run
from .. import CHEBYSHEV, EUCLIDEAN, array
from . import launch
from .launch import jit

# Up to this many columns a thread reads a row by itself. With more, some threads share the reading.
FEW_COLUMNS = 8
SHARERS = 8
# Queries, pairs or rows to a program, which is one warp: a lane is a thread.
LANES = 32

SQUARES, LARGEST = tl.constexpr(EUCLIDEAN), tl.constexpr(CHEBYSHEV)


def chunk(columns: int) -> int:
    return 1 if columns <= FEW_COLUMNS else SHARERS


def contiguous(x: Array) -> Array:
    return ax.namespace(x).ascontiguousarray(x)


def by_lane(kernel: object, size: int, *arguments: Array | float, **constants: int) -> None:
    """Launch a kernel that gives each of ``size`` items a lane. ``size`` is its first argument."""
    launch.launch(kernel, -(-size // LANES), size, *arguments, LANES=LANES, **constants)


@jit
def lanes(size: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """This program's items, and which of them exist."""
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    return lane, lane < size


@jit
def add_gap(power: tl.tensor, gap: tl.tensor, NORM: tl.constexpr) -> tl.tensor:
    """A power with one more column in it."""
    if NORM == SQUARES:
        power += gap * gap
    elif NORM == LARGEST:
        power = tl.maximum(power, tl.abs(gap))
    else:
        power += tl.abs(gap)
    return power


@jit
def powers_between(
    a: tl.tensor, b: tl.tensor, live: tl.tensor, columns: tl.tensor, NORM: tl.constexpr, CHUNK: tl.constexpr
) -> tl.tensor:
    """The float64 power between the two rows that each live place of a 2-D tensor points to.

    Every pointer in ``a`` must be to a row, live or not.
    """
    power = tl.zeros((live.shape[0], live.shape[1], CHUNK), tl.float64)
    for start in range(0, columns.to(tl.int32), CHUNK):
        column = start + tl.arange(0, CHUNK)[None, None, :]
        inside = column < columns.to(tl.int32)
        ours = tl.load(a[:, :, None] + column, inside, 0.0)
        theirs = tl.load(b[:, :, None] + column, live[:, :, None] & inside, 0.0)
        power = add_gap(power, ours.to(tl.float64) - theirs.to(tl.float64), NORM)
    return tl.max(power, 2) if NORM == LARGEST else tl.sum(power, 2)


@jit
def measure_pairs(
    size: tl.tensor, a: tl.tensor, i: tl.tensor, b: tl.tensor, j: tl.tensor, out: tl.tensor,
    width: tl.tensor, columns: tl.tensor, NORM: tl.constexpr, CHUNK: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    pair, live = lanes(size, LANES)
    pair, live = pair[None, :], live[None, :]
    ours, theirs = tl.load(i + pair // width, live, 0), tl.load(j + pair, live, 0)
    power = powers_between(a + ours * columns, b + theirs * columns, live, columns, NORM, CHUNK)
    tl.store(out + pair, tl.sqrt(power) if NORM == SQUARES else power, live)


def pair_distances(a: Array, i: Array, b: Array, j: Array, norm: int, run: Run) -> Array:
    xp, (rows, width), columns = ax.namespace(a), j.shape, a.shape[1]
    out = xp.empty((rows, width), dtype=xp.float64)
    arrays = map(contiguous, (a, ax.integers(i), b, ax.integers(j)))
    by_lane(measure_pairs, rows * width, *arrays, out, width, columns, NORM=norm, CHUNK=chunk(columns))
    return out


@jit
def hash_rows(
    size: tl.tensor,
    x: tl.tensor,
    out: tl.tensor,
    columns: tl.tensor,
    CHUNK: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """The sum over a row of each value's bits, mixed with its column by SplitMix64's finaliser."""
    row, live = lanes(size, LANES)
    total = tl.zeros((LANES, CHUNK), tl.uint64)
    for start in range(0, columns, CHUNK):
        column = start + tl.arange(0, CHUNK)[None, :].to(tl.int64)
        mask = live[:, None] & (column < columns)
        value = tl.load(x + row[:, None] * columns + column, mask, 0.0).to(tl.float64)
        bits = tl.where(value == 0, 0, value.to(tl.uint64, bitcast=True))  # -0.0 equals 0.0
        bits += (column + 1).to(tl.uint64) * 0x9E3779B97F4A7C15
        bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
        bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
        total += bits ^ (bits >> 31)
    tl.store(out + row, tl.sum(total, 1).to(tl.int64, bitcast=True), live)


def leaders(x: Array, run: Run) -> Array:
    xp, (n, columns) = ax.namespace(x), x.shape
    run.require(8 * n, "the hashes of the rows")
    hashes = xp.empty(n, dtype=xp.int64)
    by_lane(hash_rows, n, contiguous(x), hashes, columns, CHUNK=chunk(columns))
    return array.leaders(x, run, hashes)
