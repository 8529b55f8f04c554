"""The graph of a job in shards."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import arrays as ax
from .. import job
from ..arrays import Array
from ..methods import Method
from ..methods.distance import usual_radius
from ..run import OverMemory
from ..search.dataset import NewRows
from ..search.neighborhoods import Neighborhoods
from . import hoods as batches
from . import radius, scoring
from .chunks import Chunks, Source, parts_of
from .hoods import Hoods
from .layout import Shard, Shards, shard_count
from .nearest import TIE_BYTES
from .pool import Handle, Pool, Work
from .scoring import PLACE_BYTES, Kept, Statistics
from .search import SHARE, Batch, Goal, Piece, Search, grouped

# The others look at pairs of neighbours or at reverse neighbours, which lie in any shard.
SHARDED_METHODS = ("knn", "kth", "db", "lof", "knnlof", "loop")
# No batch is halved to make room for more than this many times k ties a row. So quadratic ties are
# refused at once, and do not fill the disk.
MOST_TIES = 50


def refuse_unless_possible(method: Method, options: Mapping[str, Any], shards: int) -> None:
    if options.get("regions") is not None:
        raise OverMemory("regions= needs all rows in the memory of one process; leave it out, or client=")
    if shards > 1 and method.name not in SHARDED_METHODS:
        raise OverMemory(
            f"{method.name} needs the whole reference in one piece of memory, and this one takes {shards:,} "
            f"shards; raise memory=, or use one of {', '.join(SHARDED_METHODS)}"
        )


class ShardedGraph:
    """Each distinct query's k nearest distinct rows. They are searched when they are first needed.

    ``listed`` makes room for results with k columns, and keeps the numbers of enough copies to fill them.
    Values come as a function from a chunk's number to a handle, with a value for each of its rows.
    """

    def __init__(
        self,
        pool: Pool,
        x: Source,
        reference: Source | None,
        method: Method,
        k: int | None,
        options: Mapping[str, Any],
        *,
        listed: bool = False,
    ) -> None:
        known, own, memory = reference or x, reference is None, pool.work.memory
        size, columns = known.shape
        method.check({}, pool.work.settings.metric)
        likely_k = job.choose_k(method, k, size, size, own=own)
        result_bytes = 8 * (likely_k + 1 if listed else 1)
        parts = parts_of(known, memory, result_bytes)
        # Copies may yet shrink the rows to one a chunk, so these first refusals assume that.
        shard_count(pool, size, len(parts), 4 * columns, result_bytes, len(parts))
        refuse_unless_possible(method, options, 1)
        pool.reserve((4 * columns + 16) * (size if own else size + x.shape[0]))

        self.pool, self.source = pool, x
        chunks = Chunks(pool, known, parts, likely_k + 1 if listed else 1, learn=True)
        count = shard_count(pool, size, sum(chunks.sizes), chunks.row_bytes, result_bytes, len(parts))
        refuse_unless_possible(method, options, count)
        self.new = None if own else Chunks(pool, x, parts_of(x, memory, result_bytes), 1, learn=False)
        self.shards = Shards(chunks, count, likely_k)
        self.k = job.choose_k(method, k, size, self.shards.distinct, own=own)
        self.groups, self.parts = self.new or self.shards, (self.new or chunks).parts
        self.counts: collections.Counter[str] = collections.Counter()
        self._kept: dict[bool, list[Kept]] = {}
        if self.new is not None:
            pool.fetch(pool.submit(_admit, self.shards.handles[0], work=pool.work, size=self.new.magnitude))

    def result(self, values: Callable[[int], Handle]) -> Any:
        return self.source.result(values, self.parts)

    def search(self, *, fitted: bool = False) -> list[Kept]:
        """The batches of the graph, or of the reference's own."""
        new = None if fitted else self.new
        if (new is None) not in self._kept:
            search = Search(self.shards, new, self.k, named=True)
            self.pool.reserve(sum(search.groups.sizes) * self.k * PLACE_BYTES)
            found = self.pool.map(functools.partial(self._keep, search), search.pieces(), "searching")
            self._kept[new is None] = kept = [batch for some in found for batch in some]
            self.counts = sum((batch.counts for batch in kept), self.counts)
        return self._kept[new is None]

    def _keep(self, search: Search, piece: Piece) -> list[Kept]:
        """Search one batch, or its halves if it has too many ties."""
        pool, edges, start, stop = self.pool, self.shards.edges, piece.part.start, piece.part.stop
        first = None if search.new else int(edges[piece.group]) + start
        try:
            batch = search.complete(piece)
            hoods = pool.keep(pool.submit(batches.from_batch, batch, first=first))
            return [Kept(piece, hoods, *pool.fetch(pool.submit(_summary, hoods, batch, edges=edges)))]
        except OverMemory:
            if (
                stop - start == 1
                or (stop - start) * MOST_TIES * self.k * TIE_BYTES <= pool.work.memory * SHARE
            ):
                raise
        halves = slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)
        return [kept for half in halves for kept in self._keep(search, piece._replace(part=half))]

    def scores(self, method: Method, k: int, options: Mapping[str, Any]) -> Callable[[int], Handle]:
        options = method.check(options, self.pool.work.settings.metric)
        refuse_unless_possible(method, options, self.shards.count)
        if method.of_distances is not None:
            return self._by_distances(method.of_distances, k)
        assert method.of_graph is not None
        function = functools.partial(method.of_graph, **options)
        if method.name not in SHARDED_METHODS:
            return scoring.in_one_piece(self.shards, self.new, self._fitted, function, k)
        statistics = Statistics(self.shards, self._fitted, k)
        if method.name == "db":
            reach = options.get("radius") or statistics.of_all((usual_radius,))
            return self.groups.by_row(radius.shares_beyond(self.shards, self.new, reach))
        return self.groups.by_row(statistics.apply(function, self.search()))

    def distances(self) -> Callable[[int], Handle]:
        return self._by_distances(Neighborhoods.nearest_rows, self.k)

    def indices(self) -> Callable[[int], Handle]:
        pool, own, kept = self.pool, self.new is None, self.search()

        def step(batch: Kept) -> Handle:
            members = scoring.look_up(self.shards, _members, self.shards.handles, batch)
            return pool.keep(
                pool.submit(batches.row_numbers, batch.hoods, *members, work=pool.work, k=self.k, own=own)
            )

        found = self.groups.by_row(grouped([batch.piece for batch in kept], pool.map(step, kept, "listing")))
        return (lambda i: pool.submit(_without_self, found(i), first=self.parts[i].start)) if own else found

    def _fitted(self) -> list[Kept]:
        return self.search(fitted=True)

    def _by_distances(self, function: Callable[[Neighborhoods], Array], k: int) -> Callable[[int], Handle]:
        """Unless the graph is there already, no batch outlives its values."""
        if self._kept:
            of_graph = functools.partial(batches.by_distances, function=function)
            return self.groups.by_row(Statistics(self.shards, self._fitted, k).apply(of_graph, self.search()))
        pool, search = self.pool, Search(self.shards, self.new, k, named=False)

        def stream(piece: Piece) -> Handle:
            return pool.keep(pool.submit(Goal(function).scores, search.complete(piece)))

        pieces = search.pieces()
        return self.groups.by_row(grouped(pieces, pool.map(stream, pieces, "searching")))


def _admit(shard: Shard, *, work: Work, size: float) -> None:
    """Let `NewRows` refuse values of this size, if they are too far beyond the reference's."""
    with work.running() as (_, run):
        NewRows(shard.dataset.rows(shard.dataset.queries.home[:1]), size, shard.dataset, run)


def _summary(hoods: Hoods, batch: Batch, *, edges: Array) -> tuple[list[int], collections.Counter[str]]:
    return np.flatnonzero(np.diff(np.searchsorted(hoods.names, edges))).tolist(), batch.nearest.counts


def _members(shard: Shard, names: Array, *, first: int) -> tuple[Array, Array]:
    """The names and the numbers of the kept rows that these distinct rows stand for."""
    wanted = ax.put(np.zeros(shard.dataset.distinct, bool), names - first, True)[shard.positions]
    return ax.integers(shard.positions[wanted]) + first, shard.numbers[wanted]


def _without_self(found: Array, *, first: int) -> Array:
    others = found != np.arange(first, first + len(found))[:, None]
    others[others.all(axis=1), -1] = False
    return found[others].reshape(len(found), -1)
