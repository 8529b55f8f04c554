"""The functions that users call."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from . import inputs, job
from .call import Call
from .inputs import Table
from .job import Settings, Space
from .methods import Method
from .search import cdod, listing
from .search.graph import Graph

if TYPE_CHECKING:
    from .shards.graph import ShardedGraph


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
    client: Any = None,
    **options: Any,
) -> Any:
    """Give each row a float64 score. Higher is more outlying.

    Parameters
    ----------
    x
        (rows, columns) of real numbers, or a 1-D array for one column: an array, a memory-mapped file,
        a data frame or, with ``client``, a Dask array or data frame. It is never changed.
    method
        "knn", "kth", "db", "lof", "knnlof", "cof", "rdos", "inflo", "loop", "ldof", "odin" or "abod".
    k
        How many neighbours. None takes the method's default, lowered to suit few rows.
    reference
        Known rows. If given, the rows of ``x`` are new, and their neighbours come from here alone.
    metric
        "euclidean", "manhattan", "chebyshev", "cosine", or "haversine" (from latitude and longitude in
        degrees, to km).
    scale
        None, "standard", "minmax" or "robust": how to scale each column, learnt from the reference.
    device
        "cpu", "cuda" or "cuda:N". None computes where ``x`` lives. If CUDA cannot be used, the call
        runs on the CPU and issues a `FallbackWarning`.
    engine
        "auto" takes the tuned kernels, and "array" runs on the array API alone.
    threads, memory
        Upper limits. ``memory`` is in bytes, and leaves out the input and the result. A job that needs
        more runs in shards, through temporary files. With ``client`` they limit each task's threads
        and each worker's memory.
    progress
        None shows a bar in a terminal or notebook after two seconds. True and False force it.
    client
        A ``dask.distributed.Client`` whose workers do the work, on the ``device`` that each of them has.
    **options
        The method's own: ``radius`` for "db", ``regions`` for "knnlof", ``bandwidth`` for "rdos" and
        ``extent`` for "loop".

    Returns
    -------
    One score a row, in the same kind of array as ``x`` and on its device. A data frame gets a series.
    """
    chosen = job.choose_method(method, options)
    settings = Settings(metric, scale, device, engine, threads, memory, progress)
    return Call(x, reference, chosen, k, options, settings, client).answer(
        lambda graph, _, rows: rows.like_input(chosen.score(graph, **options)),
        lambda graph: graph.result(graph.scores(chosen, graph.k, options)),
    )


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
    client: Any = None,
    **options: Any,
) -> Top:
    """Find the n rows with the highest scores. Scores within a relative 1e-9 come in row order.

    For "knn" and "kth" this is CDOD, which drops most rows without finding their neighbours.
    ``partition="kmeans"`` clusters as its paper does, which changes the time and never the answer.
    The other keywords are those of `score`.
    """
    chosen = job.choose_method(method, options)
    inputs.one_of(partition, cdod.PARTITIONS, "partition")
    n = inputs.whole_number(n, "n")

    def in_memory(graph: Graph, _: Space, rows: Table) -> Top:
        if chosen.of_distances is None:
            index, scores, stats = cdod.select(chosen.score(graph, **options), n, graph.run)
        else:
            index, scores, stats = cdod.top(graph, chosen.of_distances, n, partition)
        return Top(*rows.picked(index, scores), stats)

    def in_shards(graph: "ShardedGraph") -> Top:
        from .shards import best

        index, scores, stats = best.top(graph, chosen, n, partition, options)
        return Top(*graph.source.picked(index, scores), stats)

    settings = Settings(metric, scale, device, engine, threads, memory, progress)
    return Call(x, reference, chosen, k, options, settings, client, n=n).answer(in_memory, in_shards)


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
    client: Any = None,
    **unknown: Any,
) -> "NeighborGraph":
    """Find each row's k nearest rows once, to read them or to score them in many ways.

    The keywords are those of `score`, and k has the default of "knn".
    """
    knn = job.choose_method("knn", unknown)
    settings = Settings(metric, scale, device, engine, threads, memory, progress)
    return Call(x, reference, knn, k, {}, settings, client, listed=True).answer(NeighborGraph, _GraphInShards)


class NeighborGraph:
    """The result of `neighbors`. It keeps its own copy of what it needs."""

    def __init__(self, graph: Graph, space: Space, table: Table) -> None:
        graph.parts  # noqa: B018  (the search runs now)
        self._graph, self._space, self._table = graph, space, table._replace(values=None)
        self.k = graph.k
        self._rows, self._metric, reference = graph.rows.size, space.metric.name, graph.rows.reference
        self._reference = reference.size, reference.distinct, graph.rows.queries.own

    @cached_property
    def distances(self) -> Any:
        """(rows, k) float64, nearest first. A row's copies are included, and the row itself is not."""
        return self._list("distances")

    @cached_property
    def indices(self) -> Any:
        """(rows, k) int64: the row numbers that go with ``distances``. Tied rows come in row order."""
        return self._list("indices")

    def score(self, method: str = "knn", k: int | None = None, **options: Any) -> Any:
        """What `gpuoutlier.score` gives for any method and any k up to the graph's, with no new search."""
        chosen, (size, distinct, own) = job.choose_method(method, options, shared=False), self._reference
        wanted = job.choose_k(chosen, k, size, distinct, own=own)
        if wanted > self.k:
            asked = f"k={wanted}" if k is not None else f"the default k={wanted} of {method}"
            raise ValueError(
                f"{asked} is above the graph's k={self.k}; pass a smaller k, or search with a larger one"
            )
        return self._score(chosen, wanted, options)

    def _list(self, what: str) -> Any:
        with self._space.running():
            return self._table.like_input(getattr(listing, what)(self._graph))

    def _score(self, method: Method, k: int, options: Mapping[str, Any]) -> Any:
        with self._space.running() as run:
            return self._table.like_input(method.score(self._graph.cut(k, run), **options))

    def __repr__(self) -> str:
        return f"NeighborGraph(rows={self._rows}, k={self.k}, metric={self._metric!r})"


class _GraphInShards(NeighborGraph):
    """It lies in temporary files or on the workers, for as long as this object lives."""

    def __init__(self, graph: "ShardedGraph") -> None:
        graph.search()
        self._sharded, self.k = graph, graph.k
        self._rows, self._metric = graph.source.shape[0], graph.pool.work.settings.metric
        self._reference = graph.shards.size, graph.shards.distinct, graph.new is None

    def _list(self, what: str) -> Any:
        return self._sharded.result(getattr(self._sharded, what)())

    def _score(self, method: Method, k: int, options: Mapping[str, Any]) -> Any:
        return self._sharded.result(self._sharded.scores(method, k, options))
