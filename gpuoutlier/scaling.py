"""Scaling columns, in float64.

The last bit of a centre or a divisor decides which rows round to copies. So both come from extremes,
order statistics and integer sums, which no order of the rows, cut into blocks or device can change.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import arrays as ax
from .arrays import Array
from .run import Run

SCALES = ("standard", "minmax", "robust")
# A sum is kept as two integers of 30 binary places each, which leaves room for 2^33 rows.
LIMB = 2.0**30

type Fold = Callable[[Callable[[Array], Array], Callable[[Array, Array], Array]], Array]
"""``fold(measure, combine)`` measures blocks that hold each row once, and combines them in any order."""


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
    """Each column's centre and divisor."""
    xp, (n, columns) = ax.namespace(x), x.shape

    def ranked(ranks: Sequence[int]) -> Array:
        def pick(part: slice) -> Array:
            by_column = xp.empty((part.stop - part.start, n), dtype=x.dtype, device=x.device)
            by_column[...] = x[:, part].T
            by_column = xp.sort(by_column, axis=1, stable=False)
            return xp.stack([by_column[:, rank] for rank in ranks])

        run.require(32 * n * min(run.threads, columns), "a sorted column")
        return ax.floats(xp.concat(run.map(pick, run.slices(columns, 32 * n, ax.tile_bytes(x))), axis=1))

    return learn_from(functools.partial(fold, x, run), ranked, n, scale)


def fold(
    x: Array, run: Run, measure: Callable[[Array], Array], combine: Callable[[Array, Array], Array]
) -> Array:
    """A `Fold` over rows that are all at hand."""
    parts = run.slices(x.shape[0], 48 * x.shape[1], ax.tile_bytes(x) // 4)

    def lane(first: int) -> Array:
        return functools.reduce(combine, (measure(x[part, :]) for part in parts[first :: run.threads]))

    return functools.reduce(combine, run.map(lane, range(min(run.threads, len(parts)))))


def learn_from(fold: Fold, ranked: Callable[[Sequence[int]], Array], n: int, scale: str) -> Scaling:
    """The same for n rows held anywhere. ``ranked`` gives each column's values at some sorted places."""
    if scale == "robust":
        places = [share * (n - 1) for share in (0.25, 0.5, 0.75)]
        values = ranked([rounded(place) for place in places for rounded in (math.floor, math.ceil)])
        first, median, third = (
            values[2 * i, :] + (values[2 * i + 1, :] - values[2 * i, :]) * (place % 1)
            for i, place in enumerate(places)
        )
        xp, spread = ax.namespace(values), third - first
        if xp.any(spread == 0):
            spread = xp.where(spread > 0, spread, learn_from(fold, ranked, n, "standard").divisor)
        return Scaling(median, spread)
    extremes = ax.floats(fold(_extremes, _larger))
    xp, low, high = ax.namespace(extremes), -extremes[0, :], extremes[1, :]
    span = xp.where(high > low, high - low, 1.0)
    if scale == "minmax":
        return Scaling(low, span)

    # From the lowest value and in units of the range, no offset cancels and no square overflows.
    def average(about: Array | None) -> Array:
        limbs = ax.floats(fold(functools.partial(_sums, low, span, about), _added))
        return (limbs[0, :] + limbs[1, :] / LIMB) / LIMB / xp.full_like(low, n)

    mean = average(None)
    return Scaling(low + mean * span, xp.where(high > low, xp.sqrt(average(mean)) * span, 1.0))


def _larger(a: Array, b: Array) -> Array:
    return ax.namespace(a).maximum(a, b)


def _added(a: Array, b: Array) -> Array:
    return a + b


def _extremes(x: Array) -> Array:
    """Minus the column minima, above the maxima."""
    xp = ax.namespace(x)
    return xp.stack([-_by_column(xp.min, x), _by_column(xp.max, x)])


def _sums(low: Array, span: Array, about: Array | None, x: Array) -> Array:
    """The two limbs of each column's sum: of its shares of the range, or of their squares about a mean."""
    xp, shares = ax.namespace(x), (ax.floats(x) - low) / span
    if about is not None:
        shares -= about
        shares *= shares
    shares *= LIMB
    whole = xp.floor(shares)
    shares -= whole
    shares *= LIMB
    return xp.stack([_by_column(xp.sum, ax.integers(limb)) for limb in (whole, xp.round(shares))])


def _by_column(reduce: Callable[..., Array], x: Array) -> Array:
    """Reduce each column. Rows are laid side by side first, since short rows reduce slowly."""
    xp, (n, columns) = ax.namespace(x), x.shape
    side = max(1, min(n, 256 // columns))
    wide = reduce(xp.reshape(x[: n - n % side, :], (-1, side * columns)), axis=0)
    rest = [x[n - n % side :, :]] if n % side else []
    return reduce(xp.concat([xp.reshape(wide, (side, columns)), *rest]), axis=0)
