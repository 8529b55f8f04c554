"""Distances by direct differences. A *power* is a distance, squared if it is Euclidean."""

import functools
from collections.abc import Iterable

from ... import arrays as ax
from ...arrays import Array
from ...run import Run
from .. import CHEBYSHEV, EUCLIDEAN


def root(powers: Array, norm: int) -> Array:
    return ax.namespace(powers).sqrt(powers) if norm == EUCLIDEAN else powers


def power_by_column(differences: Iterable[Array], norm: int) -> Array:
    """Powers from the differences in one column after another, which are never held together."""
    terms = (gap * gap if norm == EUCLIDEAN else abs(gap) for gap in differences)
    first = next(terms)
    xp = ax.namespace(first)
    return functools.reduce(xp.maximum if norm == CHEBYSHEV else xp.add, terms, first)


def lengths(differences: Array, norm: int) -> Array:
    """The norm along the last axis."""
    xp = ax.namespace(differences)
    if norm == EUCLIDEAN:
        return xp.sqrt(ax.row_sums(differences, differences))
    return xp.max(abs(differences), axis=-1) if norm == CHEBYSHEV else ax.row_sums(abs(differences))


def pair_distances(a: Array, i: Array, b: Array, j: Array, norm: int, run: Run) -> Array:
    xp, (rows, width), pair_bytes = ax.namespace(a), j.shape, 24 * a.shape[1]
    pieces = run.slices(width, pair_bytes, ax.tile_bytes(a))

    def measure(part: slice) -> Array:
        own = ax.floats(ax.take(a, i[part]))[:, None, :]

        def to(piece: slice) -> Array:
            differences = ax.floats(ax.take(b, j[part, piece]))
            differences -= own
            return lengths(differences, norm)

        return xp.concat([to(piece) for piece in pieces], axis=1)

    return ax.join(run.map(measure, run.slices(rows, width * pair_bytes, ax.tile_bytes(a))))
