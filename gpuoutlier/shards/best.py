"""The top n of a job in shards: CDOD in each, under one cutoff that rises from round to round.

A shard's own scores are upper bounds, since other shards can only bring nearer rows. So the shards'
local best are searched in full first, which gives a cutoff. The second round takes whatever else reaches
that cutoff at home, and drops each row as soon as its neighbours so far put it under.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from ..methods import Method
from ..run import slices
from ..search import cdod, ranking
from ..search.dataset import NewRows
from ..search.graph import Graph
from .chunks import Rows
from .graph import ShardedGraph
from .layout import Shard
from .pool import Handle, Work, field
from .search import SHARE, Batch, Goal, Piece, Search, chosen

DROPPED = -1.0


def top(
    graph: ShardedGraph, method: Method, n: int, partition: str, options: Mapping[str, Any]
) -> tuple[Array, Array, cdod.Stats]:
    pool = graph.pool
    if method.of_distances is None:
        scores = graph.scores(method, graph.k, options)
    else:
        scores = Race(graph, method.of_distances, n, partition).run()

    def best_of(i: int) -> Any:
        return pool.fetch(pool.submit(_highest, scores(i), n=n, first=graph.parts[i].start))

    return *cdod.merge(pool.map(best_of, range(len(graph.parts))), n), cdod.Stats.of(graph.counts)


class Contenders(NamedTuple):
    rows: Array
    summary: tuple[int, Counter[str]]


class Race:
    """The cutoff, and the scores of the rows that have been searched under it."""

    def __init__(self, graph: ShardedGraph, score: cdod.Score, n: int, partition: str) -> None:
        self.graph, self.pool, self.score, self.n, self.partition = graph, graph.pool, score, n, partition
        self.search = Search(graph.shards, graph.new, graph.k, named=False)
        self.cutoff, self._lock = 0.0, threading.Lock()

    def run(self) -> Callable[[int], Handle]:
        """For each chunk, its rows' scores. Those that cannot be in the top n are some lower number."""
        graph, pool, shards = self.graph, self.pool, self.graph.shards.count
        if graph.new is None:
            shares = -(-pool.lanes // shards)
            pieces = [
                Piece(j, slice(i or None, None, shares if shares > 1 else None))
                for i in range(shares)
                for j in range(shards)
            ]
        else:
            pieces = self.search.pieces()
        for n in [self.n, None] if shards > 1 and graph.new is None else [self.n]:
            self._best: Array = np.empty(0)
            self._found: dict[int, list[Handle]] = defaultdict(list)
            pool.map(lambda piece, n=n: self._enter(piece, n), pieces, "searching")  # type: ignore[misc]
        sizes = graph.groups.sizes
        return graph.groups.by_row(lambda j: [pool.submit(_all_scores, *self._found[j], size=sizes[j])])

    def _enter(self, piece: Piece, n: int | None) -> None:
        """Search those of a piece's rows that a shard alone cannot rule out."""
        graph, pool, shards = self.graph, self.pool, self.graph.shards
        if graph.new is not None and shards.count > 1:
            return self._settle(piece)
        inputs = (
            (shards.handles[piece.group],)
            if graph.new is None
            else (shards.handles[0], graph.new.rows[piece.group])
        )
        found = (pool.spread if shards.count == 1 else pool.submit)(
            _contenders,
            *inputs,
            work=pool.work,
            k=graph.k,
            part=piece.part,
            goal=Goal(self.score, self.cutoff),
            n=n,
            partition=self.partition,
        )
        size, counts = pool.fetch(pool.submit(field, found, name="summary"))
        self._offer(np.empty(0), counts)
        rows = pool.submit(field, found, name="rows")
        for part in slices(size, self.search.batch_rows):
            self._settle(Piece(piece.group, part, rows))
        return None

    def _settle(self, piece: Piece) -> None:
        pool, among = self.pool, () if piece.among is None else (piece.among,)
        batch = self.search.complete(piece, lambda: Goal(self.score, self.cutoff * (1 - 4 * TIE)))
        scored = pool.keep(pool.submit(_scored, batch, *among, part=piece.part, goal=Goal(self.score)))
        self._offer(*pool.fetch(pool.submit(_report, scored, batch, n=self.n)))
        with self._lock:
            self._found[piece.group].append(scored)

    def _offer(self, scores: Array, counts: Counter[str]) -> None:
        """A row that stopped early brings a bound that is under the cutoff, and so cannot raise it."""
        with self._lock:
            self.graph.counts.update(counts)
            self._best = np.sort(np.concatenate([self._best, scores]))[-self.n :]
            if len(self._best) == self.n:
                self.cutoff = max(self.cutoff, float(self._best[0]))


def _contenders(
    shard: Shard,
    new: Rows | None = None,
    *,
    work: Work,
    k: int,
    part: slice,
    goal: Goal,
    n: int | None,
    partition: str,
) -> Contenders:
    """Among a ``part`` of the new rows, or else of the shard's own clusters."""
    with work.running(2 * SHARE) as (space, run):
        dataset = shard.dataset
        rows = dataset if new is None else NewRows(space.place.move(new.points[part]), 0.0, dataset, run)
        share = part if new is None else slice(None)
        found, _ = cdod.contenders(
            Graph(rows, k, run), goal.score, n, partition, part=share, cutoff=goal.cutoff
        )
        found = ax.to_numpy(found)
    found = np.unique(shard.positions[found]) if new is None else found + part.start
    return Contenders(found, (len(found), run.counts))


def _scored(batch: Batch, among: Array = None, *, part: slice, goal: Goal) -> tuple[Array, Array]:
    return chosen(among, part), goal.scores(batch)


def _report(scored: tuple[Array, Array], batch: Batch, *, n: int) -> tuple[Array, Counter[str]]:
    return scored[1][ranking.largest(scored[1], n)], batch.nearest.counts


def _all_scores(*scored: tuple[Array, Array], size: int) -> Array:
    scores = np.full(size, DROPPED)
    for rows, values in scored:
        scores[rows] = values
    return scores


def _highest(scores: Array, *, n: int, first: int) -> tuple[Array, Array]:
    rows = np.sort(ranking.highest(scores, min(n, len(scores))))
    return rows + first, scores[rows]
