"""Neighbourhoods as a method sees them. The tie rule and the copies' vote live here."""

import dataclasses
from functools import cached_property
from typing import NamedTuple

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from .dataset import Dataset


def within(distances: Array, radius: Array) -> Array:
    """Which distances are at most their row's radius, or tied with it."""
    return distances <= (radius * (1 + TIE))[:, None]


class Links(NamedTuple):
    """Pairs of rows, in no order."""

    source: Array
    target: Array
    """A row in the neighbourhood of the source."""
    distance: Array


@dataclasses.dataclass(frozen=True)
class Neighborhoods:
    """The k nearest distinct rows, with ties, of some of the queries.

    It is a rectangle as wide as its widest neighbourhood. Rows with many ties come in rectangles of
    their own, so they widen no others. Places outside a neighbourhood hold harmless values, and the
    reductions skip them.
    """

    reference: Dataset
    k: int
    rows: Array
    """Which queries these are."""
    distances: Array
    indices: Array
    twins: Array | None
    """For new rows, the reference row that each equals, or -1."""
    inside: Array | None = None
    """Which places belong to the neighbourhoods. None if all do."""

    def cut(self, k: int) -> "Neighborhoods":
        """The neighbourhoods for a k no larger than this one's."""
        xp, distances, width, inside = (
            ax.namespace(self.distances),
            self.distances,
            self.distances.shape[1],
            None,
        )
        if k < width:
            radius = distances[:, k - 1]
            tied = ax.where_true(within(distances[:, k : k + 1], radius)[:, 0])
            width = k
            if tied.shape[0]:
                ties = within(ax.take(distances, tied)[:, k:], ax.take(radius, tied))
                width += int(xp.max(ax.count_rows(ties)))
                inside = within(distances[:, :width], radius)
                distances = xp.minimum(distances[:, :width], 2 * radius[:, None])
        return Neighborhoods(
            self.reference, k, self.rows, distances[:, :width], self.indices[:, :width], self.twins, inside
        )

    def split(self, k: int) -> list[tuple["Neighborhoods", Array]]:
        """``cut``, as rectangles and the rows to take from each. A few ties then cost the others nothing."""
        size, width = self.distances.shape
        if k < width:
            tied = within(self.distances[:, k : k + 1], self.distances[:, k - 1])[:, 0]
            if 0 < (few := ax.where_true(tied)).shape[0] <= size // 4:
                narrow = dataclasses.replace(
                    self, distances=self.distances[:, :k], indices=self.indices[:, :k]
                )
                wide = self.part(few).cut(k)
                return [(narrow.cut(k), ax.where_true(~tied)), (wide, ax.arange(few.shape[0], few))]
        return [(self.cut(k), ax.arange(size, self.rows))]

    def part(self, rows: slice | Array) -> "Neighborhoods":
        """Some rows: a view of a slice, or else a compact copy, which keeps no larger array alive."""

        def pick(field: Array) -> Array:
            return field[rows, ...] if isinstance(rows, slice) else ax.take(field, rows)

        fields = (self.rows, self.distances, self.indices, self.twins, self.inside)
        return Neighborhoods(self.reference, self.k, *(None if f is None else pick(f) for f in fields))

    def exactly_k(self) -> "Neighborhoods":
        """Without the ties that do not fit: those that come first in canonical order stay."""
        if self.inside is None:
            return self
        xp, width = ax.namespace(self.distances), self.distances.shape[1]
        keys = xp.where(self.inside, self.of(self.reference.ranks), self.reference.distinct)
        nearer = self.distances * (1 + TIE) < self.k_distance[:, None]
        places = xp.argsort(xp.where(nearer, ax.arange(width, keys) - width, keys), axis=1)[:, : self.k]
        distances, indices = (ax.take_in_rows(field, places) for field in (self.distances, self.indices))
        return Neighborhoods(self.reference, self.k, self.rows, distances, indices, self.twins)

    def links(self) -> Links:
        """Each pair of a query and one of its neighbours."""
        xp = ax.namespace(self.rows)
        fields = (xp.broadcast_to(self.rows[:, None], self.indices.shape), self.indices, self.distances)
        return Links(*(xp.reshape(f, (-1,)) if self.inside is None else f[self.inside] for f in fields))

    @property
    def k_distance(self) -> Array:
        return self.distances[:, self.k - 1]

    @property
    def size(self) -> Array | float:
        """How many distinct rows each neighbourhood holds."""
        return float(self.k) if self.inside is None else self._sizes

    @cached_property
    def _sizes(self) -> Array:
        return ax.floats(ax.count_rows(self.inside))

    @property
    def copies(self) -> Array | None:
        """How many reference rows equal each query, not counting itself. None if none does."""
        counts = self.reference.counts
        if self.twins is None:
            return None if counts is None else ax.take(counts, self.rows) - 1
        found = ax.integers(self.twins >= 0)
        return found if counts is None else found * ax.take(counts, found * self.twins)

    @property
    def copy_weight(self) -> Array:
        """``copies`` as floats, and never None."""
        copies = self.copies
        return ax.full(self.rows.shape[0], 0.0, self.rows) if copies is None else ax.floats(copies)

    @property
    def weight(self) -> Array:
        """How many rows take part in each ``vote``."""
        others = self.size if self.reference.counts is None else self.sum(self.of(self.reference.weights))
        return others + self.copy_weight

    def own(self, values: Array) -> Array:
        """Each query's own entry in a value for every query."""
        return ax.take(values, self.rows)

    def of(self, values: Array) -> Array:
        """The neighbours' entries in a value for every reference row."""
        return ax.take(values, self.indices)

    def sum(self, values: Array) -> Array:
        return ax.row_sums(values, None if self.inside is None else ax.floats(self.inside))

    def mean(self, values: Array) -> Array:
        return self.sum(values) / self.size

    def vote(self, values: Array, own: Array) -> Array:
        """A mean in which each neighbour weighs its count, and the query's copies join in with ``own``."""
        copies = self.copies
        if copies is None:
            return self.mean(values)
        copies = ax.floats(copies)
        if self.reference.counts is None:
            return (self.sum(values) + copies * own) / (self.size + copies)
        weights = self.of(self.reference.weights)
        if self.inside is not None:
            weights *= ax.floats(self.inside)
        return (ax.row_sums(values, weights) + copies * own) / (ax.row_sums(weights) + copies)

    def nearest_rows(self) -> Array:
        """The distances to the k nearest rows, where copies count as the rows they are."""
        copies, counts, columns = self.copies, self.reference.counts, min(self.k, self.distances.shape[1])
        if copies is None:
            return self.distances[:, :columns]
        if counts is None:
            one = ax.full(1, 1, copies)
            counts = ax.namespace(copies).broadcast_to(one, (self.reference.distinct,))
        distances, indices = self.distances[:, :columns], self.indices[:, :columns]
        return self.reference.engine.with_copies(distances, indices, counts, copies, self.k)
