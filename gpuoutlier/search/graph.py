"""The neighbour graph that the methods read."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .. import arrays as ax
from ..arrays import Array
from ..run import Run
from .dataset import Dataset, NewRows
from .exact import PLACE_BYTES, Searcher
from .neighborhoods import Neighborhoods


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

    @functools.cached_property
    def parts(self) -> list[Neighborhoods]:
        """The neighbourhoods of all queries, each in one part."""
        if self._wider is not None:
            return self.run.map(lambda hoods: hoods.cut(self.k), self._wider.parts)
        size, k = self.rows.queries.size, min(self.k, self.rows.reference.distinct)
        self.run.hold(size * (k * PLACE_BYTES + 64), f"the graph of {size:,} distinct rows at k={self.k}")

        def keep(hoods: Neighborhoods) -> list[Neighborhoods]:
            hoods = hoods.cut(self.k)
            rows, width = hoods.distances.shape
            self.run.hold(
                rows * (width - k) * PLACE_BYTES, f"the rows tied at the k-th distance (k={self.k})"
            )
            pieces = self.run.slices(rows, 64 * width, ax.tile_bytes(hoods.rows))
            return self.run.map(hoods.part, pieces)

        return [part for parts in self.searcher(ties=True).map(keep) for part in parts]

    def map(self, function: Callable[[Neighborhoods], Array]) -> Array:
        """A value for each distinct query, from its neighbourhood."""
        return self._gather(self.run.map(lambda hoods: (hoods.rows, function(hoods)), self.parts))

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

    @functools.cached_property
    def k_distance(self) -> Array:
        return self.map(lambda hoods: hoods.k_distance)
