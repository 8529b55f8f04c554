"""The top n rows."""

from collections.abc import Callable
from typing import NamedTuple

from .. import arrays as ax
from ..arrays import Array
from ..run import Run
from .graph import Graph
from .neighborhoods import Neighborhoods

PARTITIONS = ("auto", "kmeans")


class Stats(NamedTuple):
    distances: int
    launches: int


def select(scores: Array, n: int, run: Run) -> tuple[Array, Array, Stats]:
    """The n highest of a score for every row."""
    index = ax.namespace(scores).argsort(-scores, stable=True)[:n]
    return index, ax.take(scores, index), Stats(run.counts["distances"], run.counts["launches"])


def top(
    graph: Graph, score: Callable[[Neighborhoods], Array], n: int, partition: str
) -> tuple[Array, Array, Stats]:
    return select(ax.take(graph.stream(score), graph.rows.positions), n, graph.run)
