"""Scaling columns, in float64."""

import math
from typing import NamedTuple

from . import arrays as ax
from .arrays import Array
from .run import Run

SCALES = ("standard", "minmax", "robust")


class Scaling(NamedTuple):
    centre: Array
    divisor: Array

    def apply(self, x: Array, run: Run) -> Array:
        xp, (n, columns) = ax.namespace(x), x.shape
        run.hold(8 * n * columns, "the scaled rows")
        scaled = xp.empty((n, columns), dtype=xp.float64, device=x.device)

        def fill(part: slice) -> None:
            scaled[part, :] = (ax.floats(x[part, :]) - self.centre) / self.divisor

        run.map(fill, run.slices(n, 32 * columns, ax.tile_bytes(x) // 4))
        return scaled


def learn(x: Array, scale: str, run: Run) -> Scaling:
    """Each column's centre and divisor.

    The last bit of either decides which rows round to copies. So sums run over sorted columns in a
    fixed order, and neither the order of the rows nor the device can change them.
    """
    xp, (n, columns) = ax.namespace(x), x.shape
    if scale == "minmax":
        parts = run.slices(n, 16 * columns, ax.tile_bytes(x) // 4)
        lows, highs = zip(*run.map(lambda part: _extremes(x[part, :]), parts), strict=True)
        low, high = ax.floats(xp.min(xp.stack(lows), axis=0)), ax.floats(xp.max(xp.stack(highs), axis=0))
        return Scaling(low, xp.where(high > low, high - low, 1.0))

    def measure(part: slice) -> tuple[Array, Array]:
        by_column = xp.empty((part.stop - part.start, n), dtype=xp.float64, device=x.device)
        by_column[...] = ax.floats(x[:, part]).T
        by_column = xp.sort(by_column, axis=1, stable=False)
        if scale == "standard":
            return _mean_and_deviation(by_column)
        spread = _quantile(by_column, 0.75) - _quantile(by_column, 0.25)
        if xp.any(spread == 0):
            spread = xp.where(spread > 0, spread, _mean_and_deviation(by_column)[1])
        return _quantile(by_column, 0.5), spread

    run.require(32 * n * min(run.threads, columns), "a sorted column")
    parts = run.slices(columns, 32 * n, ax.tile_bytes(x))
    return Scaling(*map(ax.join, zip(*run.map(measure, parts), strict=True)))


def _extremes(x: Array) -> tuple[Array, Array]:
    """Column minima and maxima. Rows are laid side by side first, since short rows reduce slowly."""
    xp, (n, columns) = ax.namespace(x), x.shape
    side = max(1, min(n, 256 // columns))
    wide, rest = xp.reshape(x[: n - n % side, :], (-1, side * columns)), x[n - side :, :]
    low, high = (
        f(xp.concat([xp.reshape(f(wide, axis=0), (side, -1)), rest]), axis=0) for f in (xp.min, xp.max)
    )
    return low, high


def _mean_and_deviation(by_column: Array) -> tuple[Array, Array]:
    """Of sorted columns. The deviation of a constant column is given as 1."""
    xp, n = ax.namespace(by_column), by_column.shape[1]
    middle, span = by_column[:, n // 2], by_column[:, -1] - by_column[:, 0]
    # About the middle value and in units of the range, no offset cancels and no square overflows.
    shares = (by_column - middle[:, None]) / xp.where(span > 0, span, 1.0)[:, None]
    mean = ax.folded_sums(shares) / n
    shares -= mean[:, None]
    shares *= shares
    return middle + mean * span, xp.where(span > 0, xp.sqrt(ax.folded_sums(shares) / n) * span, 1.0)


def _quantile(by_column: Array, share: float) -> Array:
    place = share * (by_column.shape[1] - 1)
    below, above = by_column[:, math.floor(place)], by_column[:, math.ceil(place)]
    return below + (above - below) * (place % 1)
