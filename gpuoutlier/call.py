"""Where a call is answered: in one piece of memory, in shards, or on a cluster."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from . import arrays as ax
from . import job
from .inputs import Table
from .job import Settings, Space
from .methods import Method
from .run import OverMemory
from .search.graph import Graph

if TYPE_CHECKING:
    from .shards.graph import ShardedGraph


class Call(NamedTuple):
    x: Any
    reference: Any
    method: Method
    k: int | None
    options: Mapping[str, Any]
    settings: Settings
    client: Any
    n: int = 1
    """How many rows are asked for."""
    listed: bool = False
    """Whether the graph itself is."""

    def answer[T](
        self, in_memory: Callable[[Graph, Space, Table], T], in_shards: Callable[["ShardedGraph"], T]
    ) -> T:
        """On the client's workers, or else in one piece of memory if that is enough, or else in shards."""
        if self.client is not None:
            from .shards import entry

            return in_shards(
                self._sharded(*entry.on_cluster(self.client, self.settings, self.x, self.reference))
            )
        for name, rows in (("x", self.x), ("reference", self.reference)):
            if hasattr(rows, "__dask_graph__") and rows.__dask_graph__() is not None:
                raise TypeError(f"{name} is a lazy Dask collection; pass client=, or compute it first")
        rows, known = job.read_tables(self.x, self.reference, self.settings.memory)
        self._check_n(rows.values.shape[0])
        space = Space(self.settings, rows)
        try:
            with space.running() as run:
                if space.place.free_memory and not ax.on_gpu(rows.values):
                    run.require(4 * math.prod((known or rows).values.shape), "the rows on the GPU")
                return in_memory(job.build_graph(space, rows, known, self.method, self.k, run), space, rows)
        except (OverMemory, MemoryError) as error:
            refusal = str(error)  # the error itself would keep the failed attempt's arrays alive
        from .shards import entry

        try:
            with space.running() as run:
                return in_shards(self._sharded(*entry.in_process(space, run, rows, known)))
        except OverMemory as error:
            raise OverMemory(f"{refusal}. It cannot run in shards either: {error}") from None

    def _sharded(self, pool: Any, x: Any, reference: Any) -> "ShardedGraph":
        from .shards.graph import ShardedGraph

        self._check_n(x.shape[0])
        return ShardedGraph(pool, x, reference, self.method, self.k, self.options, listed=self.listed)

    def _check_n(self, rows: int) -> None:
        if self.n > rows:
            raise ValueError(f"n={self.n:,} is more than the {rows:,} rows of x; use a smaller n")
