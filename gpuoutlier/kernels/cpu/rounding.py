"""Rows rounded to small integers, and the lower bound on distances that their products give.

Row p becomes p' = step * integers, with a step of its own, so a wild row spoils no other. Its error
E = |p - p'| is measured. By the triangle inequality, d(p, o) >= d(p', o') - E(p) - E(o). For any
0 < t < 1 and any a, b >= 0, max(a - b, 0)^2 >= (1 - t)(a^2 - b^2 / t). Together they give

    d(p, o)^2 / (1 - t)  >=  bias(p) + bias(o) - 2 p'.o'     where  bias(p) = |p'|^2 - 2 E(p)^2 / t.

The right side is a pair's *key*. It is tightest where t is the two errors' share of the distance.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...run import Run
from . import vectors as v
from .compiler import AVX512, kernel
from .frame import Frame
from .tasks import aligned, frozen, shares
from .vectors import DOUBLES, LANES, load

ROWS, PANEL = 6, 4 * LANES if AVX512 else 2 * LANES
"""A tile of this many rows by a panel of others fills the registers."""
TILE = 3 * PANEL
"""Both divide this."""


class Rounded(NamedTuple):
    """Padded to whole tiles, with rows that are infinitely far from all."""

    words: Array
    """Each row's integers, two or four to a 32-bit word."""
    step: Array
    start: Array
    """What a row's products start from, to undo the 128 that makes a panel's bytes unsigned."""
    length: Array
    error: Array
    """Both squared."""

    def slack(self, t: float) -> Array:
        """What each row takes off its keys: the rounding, and float32's error in the key itself."""
        return 2 * self.error / t + 2.0**-20 * self.length

    def values(self, dtype: type) -> Array:
        return self.words.view(dtype) * self.step[:, None]

    def bias(self, t: float) -> Array:
        return np.where(self.step > 0, self.length - self.slack(t), np.inf).astype(np.float32)


def round_rows(points: Array, order: Array, frame: Frame, dtype: type, run: Run) -> Rounded:
    """Round the listed rows to int8 or int16."""
    points, order, columns = frozen(points), frozen(order, np.int64), points.shape[1]
    size, width = -(-len(order) // TILE) * TILE, -(-columns // 8) * 8
    integers = np.empty((size, width), dtype)
    integers[len(order) :] = 0
    rows = Rounded(
        integers.view(np.int32), np.zeros(size, np.float32), np.zeros(size, np.int32), *np.zeros((2, size))
    )
    largest, offset = np.iinfo(dtype).max, 128 * (dtype is np.int8)
    # No sum of products overflows if no row is longer than this, once rounding has lengthened it.
    longest = 2**15.5 - 2 - columns**0.5

    def work(part: slice) -> None:
        _round(
            points,
            order,
            part.start,
            part.stop,
            frame,
            (largest, longest, offset),
            np.empty(width),
            integers,
            rows,
        )

    run.map(work, shares(len(order), 30 + columns / 2, run))
    return rows


@kernel
def _round(
    points: Array,
    order: Array,
    first: int,
    stop: int,
    frame: Frame,
    limits: tuple[int, float, int],
    moved: Array,
    integers: Array,
    rows: Rounded,
) -> None:
    columns, (largest, longest, offset) = points.shape[1], limits
    for row in range(first, stop):
        here, ahead = order[row] * columns, order[min(row + 1 + 64 // columns, stop - 1)] * columns
        top = squares = v.splat(0.0, DOUBLES)
        for j in range(0, len(moved), DOUBLES):
            at, left = min(j, columns), max(columns - j, 0)
            values = v.convert(load(points, here + at, DOUBLES, left), np.float64)
            values = (values - load(frame.centre, at, DOUBLES, left)) * frame.scale
            values = v.maximum(v.minimum(values, frame.edge), -frame.edge)
            v.store(moved, j, values)
            top, squares = v.maximum(top, v.absolute(values)), squares + values * values
        step = np.float32(max(v.most(top) / largest, np.sqrt(v.total(squares)) / longest, 2.0**-50))
        sums = squares = errors = v.splat(0.0, DOUBLES)
        for j in range(0, len(moved), DOUBLES):
            v.prefetch(points, ahead + min(j, columns - 1))
            whole = v.rounded(load(moved, j, DOUBLES) * (1 / np.float64(step)))
            v.store(integers, row * len(moved) + j, v.convert(v.convert(whole, np.int32), integers.dtype))
            error = load(moved, j, DOUBLES) - whole * step
            sums, squares, errors = sums + whole, squares + whole * whole, errors + error * error
        rows.step[row], rows.start[row] = step, -offset * v.total(sums)
        rows.length[row] = v.total(squares) * step * step
        rows.error[row] = v.total(errors) * (1 + 1e-6) + 2.0**-100


def panels(rows: Rounded, dtype: type, run: Run) -> Array:
    """The words of each panel of rows, transposed: one load then serves a row in every lane."""
    by_row = rows.words.reshape(-1, PANEL, rows.words.shape[1]).transpose(0, 2, 1)
    by_word, flip = (
        aligned(by_row.size, np.int32).reshape(by_row.shape),
        np.int32(-0x7F7F7F80 if dtype is np.int8 else 0),
    )
    run.map(
        lambda part: np.bitwise_xor(by_row[part], flip, by_word[part]),
        shares(len(by_row), by_row[0].size, run),
    )
    return by_word
