"""Rows in float16 for the tensor cores, and the margin that keeps their products a lower bound.

A row x becomes a = clamp((x - centre) * unit), and a is stored as h = float16(a / s), with a power of two
s for each row. The centre removes an offset. The clamp keeps a wild row's square within float32, and can
only shorten a distance. With d columns, the filter's

    key = (1 - margin) (|a|^2 + |b|^2) - 2 s_a s_b h_a.h_b

is at most |a - b|^2 + SLACK. In units of |a|^2 + |b|^2, which is at least 2 |a| |b|, the errors are:

- Rounding to float16: 2^-11 of each value, and so (1 + 2^-11)^2 - 1 < 2^-10 + 2^-21 of the product.
- Values under 2^-14, even if the hardware flushed them to zero: 2^-28 of the row's largest value each,
  and so 2^-27 sqrt(d) of the product.
- The sum: products of float16 are exact in float32, but tensor cores truncate as they add. Each of d
  additions is allowed two units in the last place of the largest partial sum, 2^-22 d in all.
- Centring, the squares, and the filter's four float32 operations: under 2^-20 together.

The last three are covered by 2^-21 (d + 8). A row under 2^-40 keeps the scale of one that size, and errs
by at most 2^-68 a value. That, and underflow in float32, is what SLACK is for.

So a pair's margin depends on its own two rows alone, and a wild row costs the others nothing.
"""

import math
from typing import NamedTuple

import triton.language as tl

from ... import arrays as ax
from ...arrays import Array
from ..array.blocks import BLOCK
from .launch import jit
from .rows import by_lane, lanes

SLACK = 2.0**-80
MOST_COLUMNS = 2**16


def margin(columns: int) -> float:
    return 2.0**-10 + 2.0**-21 * (columns + 8)


def depth(columns: int) -> int:
    """How many columns go into one step of a product."""
    return 32 if columns <= 32 else 64


def padded(rows: int, columns: int) -> tuple[int, int]:
    return rows + -rows % BLOCK, columns + -columns % depth(columns)


def size(rows: int, columns: int) -> int:
    """The bytes that `Halves` take."""
    rows, stride = padded(rows, columns)
    return rows * (2 * stride + 8)


class Frame(NamedTuple):
    """Where most rows lie, whatever a few wild ones do."""

    centre: Array
    unit: float
    """A power of two that brings a typical row's largest offset from the centre near 1."""

    @classmethod
    def of(cls, points: Array) -> "Frame":
        xp = ax.namespace(points)
        sample = ax.floats(points[:: max(1, points.shape[0] // 128), :])
        centre = xp.sort(sample, axis=0)[sample.shape[0] // 2, :]
        typical = float(xp.sort(xp.max(abs(sample - centre), axis=1))[sample.shape[0] // 2])
        return cls(xp.ascontiguousarray(centre), 2.0 ** -max(math.frexp(typical)[1], -500))


class Halves(NamedTuple):
    """Rows padded with zeros to whole blocks and whole steps."""

    values: Array
    scales: Array
    squares: Array
    """(1 - margin) |a|^2, and infinity for the padding."""

    @classmethod
    def of(cls, points: Array, frame: Frame) -> "Halves":
        xp, (n, columns) = ax.namespace(points), points.shape
        rows, stride = padded(n, columns)
        halves = cls(
            xp.zeros((rows, stride), dtype=xp.float16),
            xp.zeros(rows, dtype=xp.float32),
            xp.full(rows, xp.inf, dtype=xp.float32),
        )
        by_lane(round_rows, n, points, columns, *frame, 1 - margin(columns), *halves, stride)
        return halves

    def part(self, first_block: int, blocks: int) -> "Halves":
        return Halves(*(field[first_block * BLOCK : (first_block + blocks) * BLOCK] for field in self))


@jit
def centred(
    rows: tl.tensor, centre: tl.tensor, unit: tl.tensor, column: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    value = tl.load(rows + column, mask, 0.0).to(tl.float64) - tl.load(centre + column, mask, 0.0)
    return tl.minimum(tl.maximum(value * unit, -(2.0**50)), 2.0**50)


@jit
def round_rows(
    size: tl.tensor, points: tl.tensor, columns: tl.tensor, centre: tl.tensor, unit: tl.tensor,
    shrink: tl.tensor, values: tl.tensor, scales: tl.tensor, squares: tl.tensor, stride: tl.tensor,
    LANES: tl.constexpr,
) -> None:  # fmt: skip
    row, live = lanes(size, LANES)
    rows, step = points + row[:, None] * columns, tl.zeros((LANES, 1), tl.int32) + tl.arange(0, 16)[None, :]
    largest, square = tl.full((LANES,), 2.0**-40, tl.float64), tl.zeros((LANES,), tl.float64)
    for start in range(0, columns, 16):
        a = centred(rows, centre, unit, start + step, live[:, None] & (start + step < columns))
        largest, square = tl.maximum(largest, tl.max(tl.abs(a), 1)), square + tl.sum(a * a, 1)
    # The largest value lands in [2^14, 2^15). These are the exponent fields of the scale and its inverse.
    exponent = (largest.to(tl.int64, bitcast=True) >> 52) - 14
    inverse = ((2046 - exponent) << 52).to(tl.float64, bitcast=True)
    tl.store(scales + row, (exponent << 52).to(tl.float64, bitcast=True).to(tl.float32), live)
    tl.store(squares + row, (shrink * square).to(tl.float32), live)
    for start in range(0, columns, 16):
        mask = live[:, None] & (start + step < columns)
        a = centred(rows, centre, unit, start + step, mask) * inverse[:, None]
        tl.store(values + row[:, None] * stride + start + step, a.to(tl.float32).to(tl.float16), mask)
