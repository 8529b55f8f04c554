"""CDOD's first stage: the queries in small clusters, each a ball about one of its rows."""

from collections.abc import Iterator

from .. import arrays as ax
from ..arrays import Array
from ..run import Run
from . import kmeans
from .dataset import Dataset, NewRows

# The mean size of a 2-means cluster, and of a run of new rows. No ball holds more than LARGEST.
SIZE, LARGEST = 32, 128
# Rough clusters serve as well as converged ones.
STEPS, PASSES = 2, 32


class Balls:
    """Ball i is the places ``starts[i]`` to ``starts[i] + sizes[i]`` of an order of the queries."""

    def __init__(self, rows: Dataset | NewRows, weights: Array | None, partition: str, run: Run) -> None:
        queries, reference = rows.queries, rows.reference
        xp, points, n = ax.namespace(queries.home), queries.points, queries.size
        run.hold(24 * n, "the clusters")
        self.order = None
        if partition == "kmeans":
            weights = ax.full(n, 1.0, points) if weights is None else ax.floats(weights)
            self.order, edges = kmeans.bisect(points, weights, -(-n // SIZE), run, STEPS, PASSES)
        elif queries.own:
            edges = ax.integers(reference.index.starts)
        else:  # they come in the order of their homes
            edges = ax.at_most(ax.arange(-(-n // SIZE) + 1, points) * SIZE, n)
        cluster, piece = ax.ragged((edges[1:] - edges[:-1] + (LARGEST - 1)) // LARGEST)
        self.starts = ax.take(edges, cluster) + piece * LARGEST
        self.sizes = xp.concat([self.starts[1:], edges[-1:]]) - self.starts
        self.pivots = self._rows(self.starts + self.sizes // 2)
        width = int(xp.max(self.sizes))

        def measure(part: slice) -> tuple[Array, Array]:
            place, sizes = ax.arange(width, points), self.sizes[part][:, None]
            members = self._rows(self.starts[part][:, None] + xp.minimum(place, sizes - 1))
            pivots, norm = self.pivots[part], reference.metric.norm
            gaps = reference.engine.pair_distances(points, pivots, points, members, norm, run)
            return gaps[place < sizes], xp.max(gaps, axis=1)

        parts = run.slices(self.sizes.shape[0], 40 * width, ax.tile_bytes(points) // 4)
        self.gaps, self.radii = map(ax.join, zip(*run.map(measure, parts), strict=True))
        run.count(distances=n, launches=1)

    def _rows(self, places: Array) -> Array:
        return places if self.order is None else ax.take(self.order, places)

    def members(self, balls: Array) -> tuple[Array, Array, Array]:
        """The rows of these balls: each one's ball among them, its number, and its gap to the pivot."""
        ball, place = ax.ragged(ax.take(self.sizes, balls))
        places = ax.take(ax.take(self.starts, balls), ball) + place
        return ball, self._rows(places), ax.take(self.gaps, places)

    def sorted(self, rows: Array) -> Array:
        """Put members of ascending balls in ascending order."""
        return rows if self.order is None else ax.namespace(rows).sort(rows, stable=False)

    def waves(self, first: int, growth: int, part: slice, *, ordered: bool) -> Iterator[Array]:
        """A part of the balls by falling radius / size, in ascending lots of ever more rows."""
        xp, count = ax.namespace(self.radii), self.radii.shape[0]
        order = (
            xp.argsort(-self.radii / ax.floats(self.sizes), stable=True)
            if ordered
            else ax.arange(count, self.radii)
        )
        order = ax.take(order, xp.arange(*part.indices(count), device=order.device))
        start, stop = 0, -(-first * count // self.gaps.shape[0])
        while start < order.shape[0]:
            stop = stop if 2 * stop <= order.shape[0] else order.shape[0]
            yield xp.sort(order[start:stop], stable=False)
            start, stop = stop, stop * growth
