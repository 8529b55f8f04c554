"""The search by radius: which balls, one about each reference row, hold a query.

Boxes over the index's blocks settle most balls at once. The queries are halved for as long as that
excludes more boxes, and what is left is compared in tiles.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .. import arrays as ax
from ..arrays import Array
from ..kernels import EUCLIDEAN, TIE, Queries
from ..kernels.array.norms import lengths
from ..run import Run, slices
from .dataset import Dataset
from .neighborhoods import Links

# The most rows in a leaf, and the most boxes in a box of the next level.
FAN = 32
# Longer than any norm between points, and its square is finite.
EVERYTHING = 2.0**490
# Fewer queries than this do not pay for setting a matrix product up.
PRODUCT_ROWS = 8


class Boxes(NamedTuple):
    """Runs of rows or of smaller boxes, the corners of their box, and their largest ball."""

    first: Array
    size: Array
    low: Array
    high: Array
    reach: Array

    def members(self, boxes: Array) -> Array:
        box, place = ax.ragged(ax.take(self.size, boxes))
        return ax.take(ax.take(self.first, boxes), box) + place


class Tile(NamedTuple):
    """Some queries, and reference rows that have to be compared with them."""

    queries: slice
    rows: Array
    enclosed: float
    """How many rows, by their counts, are known to hold all of these queries."""


class Ranges:
    """A ball holds what lies within its radius or is tied with it."""

    def __init__(self, reference: Dataset, radii: Array, run: Run) -> None:
        index, metric, n = reference.index, reference.metric, reference.distinct
        run.hold(n * (16 + 4 * index.points.shape[1]), "the boxes of the rows")
        self.reference, self.blur = reference, metric.resolution * reference.unit
        limits = metric.length(radii * (1 + TIE)) * reference.unit
        self.limits = ax.at_least(ax.at_most(limits, EVERYTHING), self.blur)
        self.levels = [_enclose(ax.integers(index.starts), index.points, index.points, self.limits, run)]
        while (count := self.levels[0].first.shape[0]) > 4 * FAN:
            self.levels.insert(0, _enclose(ax.arange(2, radii) * count, *self.levels[0][2:], run))
        leaves = self.levels[-1]
        self.weights = ax.segment_sums(reference.weights, ax.ragged(leaves.size)[0], leaves.size.shape[0])

    def count(self, queries: Queries, run: Run) -> Array:
        """How many rows, copies included, hold each query. All balls must have one radius."""
        reference = self.reference

        def tally(tile: Tile) -> Array:
            points = queries.points[tile.queries, :]

            def inside(rows: Array) -> Array:
                counts = None if reference.counts is None else ax.take(reference.weights, rows)
                sure, unsure = self._screen(points, rows, run, certain=True)
                total = ax.floats(ax.count_rows(sure)) if counts is None else ax.floats(sure) @ counts
                if unsure is None:
                    return total
                i, j, _ = self._confirm(points, rows, unsure, run)
                return total + ax.segment_sums(ax.take(reference.weights, j), i, points.shape[0])

            pieces = run.each(inside, self._pieces(tile, run))
            return sum(pieces, ax.full(points.shape[0], tile.enclosed, points))

        return ax.join(self._map(tally, queries, run, enclose=True))

    def links(self, queries: Queries, run: Run) -> Links:
        """Each pair of a ball and a query in it, unless the query is a copy of the ball's own row."""

        def pairs(tile: Tile) -> list[Links]:
            points = queries.points[tile.queries, :]

            def inside(rows: Array) -> Links:
                sure, unsure = self._screen(points, rows, run, certain=False)
                i, j, norms = self._confirm(points, rows, sure if unsure is None else unsure, run)
                run.hold(48 * i.shape[0], "the reverse neighbours of the new rows")
                other = norms > self.blur
                return Links(j[other], i[other] + tile.queries.start, self.reference.measure(norms[other]))

            return run.each(inside, self._pieces(tile, run))

        found = [links for tile in self._map(pairs, queries, run, enclose=False) for links in tile]
        none = Links(ax.arange(0, self.limits), ax.arange(0, self.limits), self.limits[:0])
        return Links(*map(ax.join, zip(*found, strict=True))) if found else none

    def _map[T](self, function: Callable[[Tile], T], queries: Queries, run: Run, *, enclose: bool) -> list[T]:
        """Apply ``function`` to tiles that cover the queries in order."""
        points = queries.points
        # Under this many pairs, a tile costs less than the calls that would split it.
        small = ax.tile_bytes(points) // 64
        most = math.isqrt(small)

        def tile(part: slice, leaves: Array, enclosed: float) -> Tile:
            leaves, more = self._near(self.levels[-1], leaves, points[part, :], enclose=enclose)
            return Tile(part, leaves, enclosed + more)

        def split(whole: Tile) -> Iterator[Tile]:
            part, leaves, enclosed = whole
            size, middle = part.stop - part.start, (part.start + part.stop) // 2
            if size > 1 and size * leaves.shape[0] * FAN > small:
                a = tile(slice(part.start, middle), leaves, enclosed)
                b = tile(slice(middle, part.stop), leaves, enclosed)
                # Few queries make a slow product, so they are split only for a clear gain.
                gain = 1.2 if size > most // 4 else 1.5
                if size > most or gain * (a.rows.shape[0] + b.rows.shape[0]) < 2 * leaves.shape[0]:
                    yield from split(a)
                    yield from split(b)
                    return
            yield Tile(part, self.levels[-1].members(leaves), enclosed)

        def visit(part: slice) -> list[T]:
            boxes = ax.arange(self.levels[0].first.shape[0], points)
            for level in self.levels[:-1]:
                boxes = level.members(self._near(level, boxes, points[part, :], enclose=False)[0])
            return [function(piece) for piece in split(tile(part, boxes, 0.0))]

        parts = run.map(visit, slices(queries.size, 4 * most), "searching by radius")
        return [result for part in parts for result in part]

    def _near(self, level: Boxes, boxes: Array, points: Array, *, enclose: bool) -> tuple[Array, float]:
        """The boxes whose balls may hold some of the points, less the weight of those that hold all."""
        xp, norm = ax.namespace(points), self.reference.metric.norm
        below = ax.take(level.low, boxes) - ax.floats(xp.max(points, axis=0))
        above = ax.floats(xp.min(points, axis=0)) - ax.take(level.high, boxes)
        reach = ax.take(level.reach, boxes)
        gaps = xp.maximum(below, above)
        near = lengths(gaps + abs(gaps), norm) <= 2 * (reach * (1 + TIE) + self.blur)
        if not enclose:
            return boxes[near], 0.0
        whole = lengths(xp.minimum(below, above), norm) <= reach * (1 - TIE) - self.blur
        return boxes[near & ~whole], float(xp.sum(ax.take(self.weights, boxes[whole])))

    def _pieces(self, tile: Tile, run: Run) -> list[Array]:
        row_bytes = 48 * (tile.queries.stop - tile.queries.start) + 24 * self.levels[0].low.shape[1]
        return [
            tile.rows[part] for part in run.slices(tile.rows.shape[0], row_bytes, ax.tile_bytes(tile.rows))
        ]

    def _screen(self, points: Array, rows: Array, run: Run, *, certain: bool) -> tuple[Array, Array | None]:
        """Masks of the pairs that are surely inside (if ``certain`` asks), and of any still to be measured.

        The product is |p|^2 + |o|^2 - 2 p.o - r^2 about the middle query, with each square moved by a
        ``margin`` that exceeds its share of the rounding, so it is a lower bound on d^2 - r^2. It is
        low by 2 margin (|p|^2 + |o|^2 + r^2) at most, and |o|^2 <= 2 |p|^2 + 2 d^2.
        """
        xp, reference, (size, columns) = ax.namespace(points), self.reference, points.shape
        run.count(launches=1, distances=size * rows.shape[0])
        limits = ax.take(self.limits, rows)
        if reference.metric.norm != EUCLIDEAN or size < PRODUCT_ROWS:
            every = ax.arange(size, rows)
            return reference.lengths(points, every, rows + 0 * every[:, None], run) <= limits, None
        margin, centre, outer = (columns + 8) * 2.0**-50, ax.floats(points[size // 2, :]), limits + self.blur
        ours, theirs = points - centre, ax.take(reference.index.points, rows) - centre
        our_squares = (1 - margin) * ax.row_sums(ours, ours)[:, None]
        their_squares = ((1 - margin) * ax.row_sums(theirs, theirs) - (1 + margin) * outer * outer)[:, None]
        ours = xp.concat([-2 * ours, our_squares, xp.ones_like(our_squares)], axis=1)
        theirs = xp.concat([theirs, xp.ones_like(their_squares), their_squares], axis=1)
        excess = ours @ theirs.T
        if not certain:
            return None, excess <= 0
        sure = excess <= -8 * margin * (our_squares + outer[0] ** 2) - 4 * self.blur * outer[0]
        unsure = (excess <= 0) ^ sure
        return sure, unsure if xp.any(unsure) else None

    def _confirm(self, points: Array, rows: Array, mask: Array, run: Run) -> tuple[Array, Array, Array]:
        """The queries, rows and norms of those pairs in a mask that prove to be inside."""
        pairs = ax.where_true(ax.namespace(mask).reshape(mask, (-1,)))
        i, j = pairs // rows.shape[0], ax.take(rows, pairs % rows.shape[0])
        if pairs.shape[0] == 0:
            return i, j, self.limits[:0]
        norms = self.reference.lengths(points, i, j[:, None], run)[:, 0]
        inside = norms <= ax.take(self.limits, j)
        return i[inside], j[inside], norms[inside]


def _enclose(starts: Array, low: Array, high: Array, reach: Array, run: Run) -> Boxes:
    """Box rows or boxes in runs of at most ``FAN``, none of which crosses one of the ``starts``."""
    xp = ax.namespace(starts)
    block, piece = ax.ragged((starts[1:] - starts[:-1] + FAN - 1) // FAN)
    first = ax.take(starts, block) + piece * FAN
    size = ax.at_most(ax.take(starts, block + 1) - first, FAN)

    def bound(part: slice) -> tuple[Array, ...]:
        members = first[part] + xp.minimum(ax.arange(FAN, size)[:, None], size[part] - 1)
        bounds = ((xp.min, low), (xp.max, high), (xp.max, reach))
        return tuple(ax.floats(extreme(ax.take(values, members), axis=0)) for extreme, values in bounds)

    parts = run.slices(size.shape[0], FAN * (16 * low.shape[1] + 32), ax.tile_bytes(starts))
    return Boxes(first, size, *map(ax.join, zip(*run.map(bound, parts), strict=True)))
