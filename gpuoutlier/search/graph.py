"""The neighbour graph that the methods read."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

from .. import arrays as ax
from ..arrays import Array
from ..run import Run
from .dataset import Dataset, NewRows
from .exact import PLACE_BYTES, Searcher
from .neighborhoods import Links, Neighborhoods
from .ranges import Ranges


class Graph:
    """Each distinct query's k nearest distinct reference rows, with ties.

    The search runs when the neighbourhoods are first needed. A graph cut from a ``wider`` one has none.
    """

    def __init__(
        self,
        rows: Dataset | NewRows,
        k: int,
        run: Run,
        fitted: "Graph | None" = None,
        wider: "Graph | None" = None,
    ) -> None:
        self.rows, self.k, self.run = rows, k, run
        self._fitted, self._wider = fitted, wider
        self._remembered: dict[Hashable, Any] = {}

    @property
    def reference(self) -> "Graph":
        """The reference rows' own graph: this one, unless the queries are new rows."""
        return self._fitted or self

    def cut(self, k: int, run: Run) -> "Graph":
        """The graph for a k no larger than this one's."""
        return Graph(self.rows, k, run, self._fitted and self._fitted.cut(k, run), wider=self)

    def searcher(self, *, ties: bool) -> Searcher:
        return Searcher(self.rows.reference, self.rows.queries, self.k, self.run, ties=ties)

    @cached_property
    def parts(self) -> list[Neighborhoods]:
        """The neighbourhoods of all queries, each in one part."""
        if self._wider is not None:
            return self.run.map(lambda hoods: hoods.cut(self.k), self._wider.parts)
        size, k = self.rows.queries.size, min(self.k, self.rows.reference.distinct)
        self.run.hold(size * (k * PLACE_BYTES + 64), f"the graph of {size:,} distinct rows at k={self.k}")
        scratch = self.run.room(2**24, shared=True)  # of the batches that are cut before any tie is held

        def keep(hoods: Neighborhoods) -> list[Neighborhoods]:
            parts = []
            for rectangle, rows in hoods.split(self.k):
                count, width = rows.shape[0], rectangle.distances.shape[1]
                if ties := count * (width - k) * PLACE_BYTES:
                    self.run.hold(ties, f"the rows tied at the k-th distance (k={self.k})", beside=scratch)
                pieces = self.run.slices(count, 64 * width, ax.tile_bytes(rows))
                parts += self.run.map(rectangle.part, [rows[piece] for piece in pieces])
            return parts

        return [part for parts in self.searcher(ties=True).map(keep) for part in parts]

    def map(self, function: Callable[[Neighborhoods], Array], label: str | None = None) -> Array:
        """A value for each distinct query, from its neighbourhood. A label shows the progress."""
        return self._gather(self.run.map(lambda hoods: (hoods.rows, function(hoods)), self.parts, label))

    def map_pairs(self, function: Callable[[Neighborhoods], Array], row_bytes: int = 0) -> Array:
        """``map`` for work on pairs of neighbours: it sees exactly k, and takes this much scratch a row."""
        run = self.run
        run.require(row_bytes * run.threads, f"the pairs of one row's neighbours (k={self.k})")

        def apply(hoods: Neighborhoods) -> Array:
            hoods = hoods.exactly_k()
            pieces = run.slices(hoods.rows.shape[0], row_bytes + 64 * self.k, ax.tile_bytes(hoods.rows))
            return ax.join(run.each(lambda piece: function(hoods.part(piece)), pieces))

        return self.map(apply, "scoring")

    def reverse(self) -> Iterator[Links]:
        """Batches of links to the queries, from the reference rows that have them as neighbours.

        A new row is a neighbour of each row whose k-distance reaches it, its twin apart.
        """
        if self.reference is not self:
            yield self.reference.remember(_k_ranges).links(self.rows.queries, self.run)
            return
        # A batch is summed into a value for every row, so it should have as many links as there are rows.
        self.run.require(96 * self.rows.queries.size, "the reverse neighbours")
        batch: list[Links] = []
        waiting = 0
        for hoods in self.parts:
            batch.append(hoods.links())
            waiting += batch[-1].source.shape[0]
            if waiting >= self.rows.queries.size or hoods is self.parts[-1]:
                yield Links(*map(ax.join, zip(*batch, strict=True)))
                batch, waiting = [], 0

    def reverse_sums(self, terms: Callable[[Links], Sequence[Array]]) -> list[Array]:
        """For each query, sums over its reverse neighbours. Each term of a link weighs its source's count."""
        reference, size = self.rows.reference, self.rows.queries.size
        totals: list[Array] = []
        for links in self.reverse():
            values = terms(links)
            if reference.counts is not None:
                weights = ax.take(reference.weights, links.source)
                values = [value * weights for value in values]
            sums = [ax.segment_sums(value, links.target, size) for value in values]
            totals = [a + b for a, b in zip(totals, sums, strict=True)] if totals else sums
        return totals

    def stream(self, function: Callable[[Neighborhoods], Array]) -> Array:
        """``map`` for a function that ties do not affect. It never holds the graph."""
        if self._wider is not None or "parts" in vars(self):
            return self.map(function)
        return self._gather(self.searcher(ties=False).map(lambda hoods: (hoods.rows, function(hoods))))

    def _gather(self, results: Sequence[tuple[Array, Array]]) -> Array:
        rows, values = map(ax.join, zip(*results, strict=True))
        return ax.put(ax.namespace(values).empty_like(values), rows, values)

    def remember(self, statistic: Callable[..., Any], *options: Hashable) -> Any:
        """``statistic(graph, *options)``, computed once. That keeps a reference's statistics as fitted."""
        key = (statistic, *options)
        if key not in self._remembered:
            self._remembered[key] = statistic(self, *options)
        return self._remembered[key]

    @property
    def k_distance(self) -> Array:
        return self.remember(k_distance)


def k_distance(graph: Graph) -> Array:
    return graph.map(lambda hoods: hoods.k_distance)


def _k_ranges(graph: Graph) -> Ranges:
    return Ranges(graph.rows.reference, graph.k_distance, graph.run)
