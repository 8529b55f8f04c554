"""The methods: each turns a graph into a score for every distinct query, and is one line of this table."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from ..arrays import Array, take
from ..search.graph import Graph
from ..search.neighborhoods import Neighborhoods
from .distance import knn, kth
from .knnlof import knnlof
from .lof import lof


class Method(NamedTuple):
    name: str
    default_k: int
    least_k: int = 1
    of_graph: Callable[..., Array] | None = None
    """The score from a whole graph of distinct rows. Its keyword-only parameters are the options."""
    of_distances: Callable[[Neighborhoods], Array] | None = None
    """Or the score from a row's own k distances, copies included. Such a method streams and prunes."""

    @property
    def options(self) -> list[str]:
        parameters = inspect.signature(self.of_graph).parameters.values() if self.of_graph else ()
        return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]

    @property
    def counts_copies(self) -> bool:
        return self.of_distances is not None

    def score(self, graph: Graph, **options: Any) -> Array:
        """A score for every row, copies included."""
        if self.of_graph is not None:
            return take(self.of_graph(graph, **options), graph.rows.positions)
        assert self.of_distances is not None
        return take(graph.stream(self.of_distances), graph.rows.positions)


METHODS = {
    method.name: method
    for method in (
        Method("knn", 100, of_distances=knn),
        Method("kth", 100, of_distances=kth),
        Method("lof", 20, of_graph=lof),
        Method("knnlof", 45, least_k=2, of_graph=knnlof),
    )
}
