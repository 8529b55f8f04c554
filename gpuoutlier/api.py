"""The functions that users call."""

import functools
from typing import Any, NamedTuple

from . import inputs, job
from .inputs import Table
from .job import Settings, Space
from .search import cdod, listing
from .search.graph import Graph


def score(
    x: Any,
    method: str = "knn",
    k: int | None = None,
    *,
    reference: Any = None,
    metric: str = "euclidean",
    scale: str | None = None,
    device: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    memory: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Any:
    """Give each row a float64 score. Higher is more outlying.

    Parameters
    ----------
    x
        (rows, columns) of real numbers, or a 1-D array for one column. It is never changed.
    method
        "knn", "kth", "lof" or "knnlof".
    k
        How many neighbours. None takes the method's default, lowered to suit few rows.
    reference
        Known rows. If given, the rows of ``x`` are new, and their neighbours come from here alone.
    metric
        "euclidean", "manhattan" or "chebyshev".
    scale
        None, "standard", "minmax" or "robust": how to scale each column, learnt from the reference.
    device
        "cpu", "cuda" or "cuda:N". None computes where ``x`` lives. If CUDA cannot be used, the call
        runs on the CPU and issues a `FallbackWarning`.
    engine
        "auto" takes the tuned kernels, and "array" runs on the array API alone.
    threads, memory
        Upper limits. ``memory`` is in bytes, and leaves out the input and the result.
    progress
        None shows a bar in a terminal or notebook after two seconds. True and False force it.
    **options
        The method's own options.

    Returns
    -------
    One score a row, in the same kind of array as ``x`` and on its device.
    """
    chosen = job.choose_method(method, options)
    rows, known = job.read_tables(x, reference)
    space = Space(Settings(metric, scale, device, engine, threads, memory, progress), rows)
    with space.running() as run:
        graph = job.build_graph(space, rows, known, chosen, k, run)
        return rows.like_input(chosen.score(graph, **options))


class Top(NamedTuple):
    """The result of `top`."""

    index: Any
    """Row positions, highest score first."""
    score: Any
    stats: cdod.Stats


def top(
    x: Any,
    n: int = 30,
    method: str = "knn",
    k: int | None = None,
    *,
    reference: Any = None,
    partition: str = "auto",
    metric: str = "euclidean",
    scale: str | None = None,
    device: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    memory: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Top:
    """Find the n rows with the highest scores. Scores within a relative 1e-9 come in row order.

    For "knn" and "kth" this is CDOD, which drops most rows without finding their neighbours.
    ``partition="kmeans"`` clusters as its paper does, which changes the time and never the answer.
    The other keywords are those of `score`.
    """
    chosen = job.choose_method(method, options)
    inputs.one_of(partition, cdod.PARTITIONS, "partition")
    rows, known = job.read_tables(x, reference)
    if (n := inputs.whole_number(n, "n")) > rows.values.shape[0]:
        raise ValueError(f"n={n:,} is more than the {rows.values.shape[0]:,} rows of x; use a smaller n")
    space = Space(Settings(metric, scale, device, engine, threads, memory, progress), rows)
    with space.running() as run:
        graph = job.build_graph(space, rows, known, chosen, k, run)
        if chosen.of_distances is None:
            index, scores, stats = cdod.select(chosen.score(graph, **options), n, run)
        else:
            index, scores, stats = cdod.top(graph, chosen.of_distances, n, partition)
        return Top(rows.like_input(index), rows.like_input(scores), stats)


def neighbors(
    x: Any,
    k: int | None = None,
    *,
    reference: Any = None,
    metric: str = "euclidean",
    scale: str | None = None,
    device: Any = None,
    engine: str = "auto",
    threads: int | None = None,
    memory: int | None = None,
    progress: bool | None = None,
    **unknown: Any,
) -> "NeighborGraph":
    """Find each row's k nearest rows once, to read them or to score them in many ways.

    The keywords are those of `score`, and k has the default of "knn".
    """
    knn = job.choose_method("knn", unknown)
    rows, known = job.read_tables(x, reference)
    space = Space(Settings(metric, scale, device, engine, threads, memory, progress), rows)
    with space.running() as run:
        graph = job.build_graph(space, rows, known, knn, k, run)
        graph.parts  # noqa: B018  (the search runs now)
        return NeighborGraph(graph, space, rows._replace(values=None))


class NeighborGraph:
    """The result of `neighbors`. It keeps its own copy of what it needs."""

    def __init__(self, graph: Graph, space: Space, table: Table) -> None:
        self._graph, self._space, self._table = graph, space, table

    @property
    def k(self) -> int:
        return self._graph.k

    @functools.cached_property
    def distances(self) -> Any:
        """(rows, k) float64, nearest first. A row's copies are included, and the row itself is not."""
        with self._space.running():
            return self._table.like_input(listing.distances(self._graph))

    @functools.cached_property
    def indices(self) -> Any:
        """(rows, k) int64: the row numbers that go with ``distances``. Tied rows come in row order."""
        with self._space.running():
            return self._table.like_input(listing.indices(self._graph))

    def score(self, method: str = "knn", k: int | None = None, **options: Any) -> Any:
        """What `gpuoutlier.score` gives for any method and any k up to the graph's, with no new search."""
        chosen, rows = job.choose_method(method, options, shared=False), self._graph.rows
        wanted = job.choose_k(chosen, k, rows.reference.size, rows.reference.distinct, own=rows.queries.own)
        if wanted > self.k:
            asked = f"k={wanted}" if k is not None else f"the default k={wanted} of {method}"
            raise ValueError(
                f"{asked} is above the graph's k={self.k}; pass a smaller k, or search with a larger one"
            )
        with self._space.running() as run:
            return self._table.like_input(chosen.score(self._graph.cut(wanted, run), **options))

    def __repr__(self) -> str:
        return f"NeighborGraph(rows={self._graph.rows.size}, k={self.k}, metric={self._space.metric.name!r})"
