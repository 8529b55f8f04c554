"""CDOD's first stage: the queries in small clusters, each a ball about one of its rows."""

import itertools
from collections.abc import Iterator, Sequence

from .. import arrays as ax
from ..arrays import Array
from ..kernels.sieve import Sieve
from ..run import Run
from . import kmeans
from .dataset import Dataset, NewRows

# The mean size of a 2-means cluster, and of a run of new rows. No ball holds more than LARGEST.
SIZE, LARGEST = 32, 128
# Rough clusters serve as well as converged ones.
STEPS, PASSES = 2, 32


class Balls:
    """Ball i is the places ``starts[i]`` to ``starts[i] + sizes[i]`` of an order of the queries.

    Gaps and radii are norms between the index's points, and are measured from the ball's pivot.
    """

    def __init__(
        self, rows: Dataset | NewRows, counts: Array | None, partition: str, sieve: Sieve | None, run: Run
    ) -> None:
        self.reference, self.points, self.run = rows.reference, rows.queries.points, run
        self.xp, self.order, n = ax.namespace(self.points), None, rows.queries.size
        blocks = partition != "kmeans" and rows.queries.own
        if blocks:
            edges = ax.integers(self.reference.index.starts)
        elif partition == "kmeans":
            weights = ax.full(n, 1.0, self.points) if counts is None else ax.floats(counts)
            self.order, edges = kmeans.bisect(self.points, weights, -(-n // SIZE), run, STEPS, PASSES)
        else:  # new rows come in the order of their homes
            edges = ax.at_most(ax.arange(-(-n // SIZE) + 1, self.points) * SIZE, n)
        self.starts, self.sizes = edges[:-1], edges[1:] - edges[:-1]
        if int(self.xp.max(self.sizes)) > LARGEST:
            cluster, piece = ax.ragged((self.sizes + (LARGEST - 1)) // LARGEST)
            self.starts, blocks = ax.take(edges, cluster) + piece * LARGEST, False
            self.sizes = self.xp.concat([self.starts[1:], edges[-1:]]) - self.starts
        self.pivots, self.gaps = self._rows(self.starts + self.sizes // 2), None
        self.radii = sieve.radii(self.pivots) if sieve and blocks else self._measure()

    def _measure(self) -> Array:
        """Note each row's gap, and return the radii."""
        xp, points, run, width = self.xp, self.points, self.run, int(self.xp.max(self.sizes))
        engine, norm = self.reference.engine, self.reference.metric.norm

        def measure(part: slice) -> tuple[Array, Array]:
            place, sizes = ax.arange(width, points), self.sizes[part][:, None]
            members = self._rows(self.starts[part][:, None] + xp.minimum(place, sizes - 1))
            gaps = engine.pair_distances(points, self.pivots[part], points, members, norm, run)
            return gaps[place < sizes], xp.max(gaps, axis=1)

        parts = run.slices(self.sizes.shape[0], 40 * width, ax.tile_bytes(points) // 4)
        self.gaps, radii = map(ax.join, zip(*run.map(measure, parts), strict=True))
        run.count(distances=points.shape[0], launches=1)
        return radii

    def _rows(self, places: Array) -> Array:
        return places if self.order is None else ax.take(self.order, places)

    def count(self, balls: Array) -> int:
        """How many members these balls have."""
        return int(self.xp.sum(ax.take(self.sizes, balls)))

    def places(self, balls: Array) -> tuple[Array, Array]:
        """For each member of these balls: which of them it is in, and its place."""
        ball, place = ax.ragged(ax.take(self.sizes, balls))
        return ball, ax.take(ax.take(self.starts, balls), ball) + place

    def rows(self, places: Array) -> Array:
        """The ascending rows at these ascending places."""
        return places if self.order is None else self.xp.sort(self._rows(places), stable=False)

    def waves(self, lengths: Sequence[int], part: slice, *, ordered: bool) -> Iterator[Array]:
        """A part of the balls by falling radius / size: lots of about these many rows, and then the rest.

        A lot is taken all at once, so its own balls are listed in ascending order.
        """
        xp, count = self.xp, self.radii.shape[0]
        balls = xp.arange(*part.indices(count), dtype=xp.int64, device=self.radii.device)
        sizes = ax.take(self.sizes, balls)
        degrees = ax.take(self.radii, balls) / ax.floats(sizes)
        order = xp.argsort(-degrees, stable=False) if ordered else ax.arange(balls.shape[0], balls)
        sizes = ax.take(sizes, order)
        before = ax.put(xp.empty_like(sizes), order, xp.cumulative_sum(sizes) - sizes)
        for first, stop in itertools.pairwise([0, *itertools.accumulate(lengths), self.points.shape[0]]):
            if (lot := balls[(before >= first) & (before < stop)]).shape[0]:
                yield lot
