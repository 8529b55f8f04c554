"""The methods: each turns a graph into a score for every distinct query, and is one line of this table."""

import math
import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from ..arrays import Array, take
from ..search.graph import Graph
from ..search.neighborhoods import Neighborhoods
from . import regions
from .abod import abod
from .cof import cof
from .distance import db, knn, kth
from .knnlof import knnlof
from .ldof import ldof
from .lof import lof
from .loop import loop
from .rdos import rdos
from .reverse import inflo, odin


class Method(NamedTuple):
    name: str
    default_k: int
    least_k: int = 1
    of_graph: Callable[..., Array] | None = None
    """The score from a whole graph of distinct rows, and the options as keywords."""
    of_distances: Callable[[Neighborhoods], Array] | None = None
    """Or the score from a row's own k distances, copies included. Such a method streams and prunes."""
    options: Mapping[str, Callable[[Any, str], Hashable]] = {}
    """Each option's check, which takes the value and the name."""
    counts_copies: bool = False
    """Whether copies count towards k."""
    only_metric: str | None = None

    def check(
        self, options: Mapping[str, Any], metric: str | None = None, rows: int | None = None
    ) -> dict[str, Any]:
        """The options in the form that the method takes, for a reference of this many rows if known."""
        if metric is not None and self.only_metric not in (None, metric):
            raise ValueError(
                f"{self.name} is defined for the {self.only_metric} metric only, not for {metric}; "
                "use another method or metric"
            )
        checked = {
            name: self.options[name](value, name) for name, value in options.items() if value is not None
        }
        if rows is not None and isinstance(labels := checked.get("regions"), regions.Labels):
            labels.require(rows)
        return checked

    def score(self, graph: Graph, **options: Any) -> Array:
        """A score for every row, copies included."""
        reference = graph.rows.reference
        options = self.check(options, reference.metric.name, reference.size)
        if self.of_graph is None:
            assert self.of_distances is not None
            return take(graph.stream(self.of_distances), graph.rows.positions)
        if "regions" in options:
            return regions.score(graph, self.of_graph, options["regions"])
        return take(self.of_graph(graph, **options), graph.rows.positions)


def positive(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be above 0 and finite, not {value}")
    return float(value)


METHODS = {
    method.name: method
    for method in (
        Method("knn", 100, of_distances=knn, counts_copies=True),
        Method("kth", 100, of_distances=kth, counts_copies=True),
        Method("db", 20, of_graph=db, options={"radius": positive}, counts_copies=True),
        Method("lof", 20, of_graph=lof),
        Method("knnlof", 45, least_k=2, of_graph=knnlof, options={"regions": regions.check}),
        Method("cof", 20, of_graph=cof),
        Method("rdos", 20, of_graph=rdos, options={"bandwidth": positive}),
        Method("inflo", 20, of_graph=inflo),
        Method("loop", 20, of_graph=loop, options={"extent": positive}),
        Method("ldof", 20, least_k=2, of_graph=ldof),
        Method("odin", 20, of_graph=odin),
        Method("abod", 20, least_k=3, of_graph=abod, only_metric="euclidean"),
    )
}
