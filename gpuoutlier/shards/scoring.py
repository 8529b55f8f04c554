"""Running a method on the batches of a graph."""

import copy
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..run import Run
from ..search.dataset import NewRows
from ..search.graph import Graph
from .chunks import Chunks, Rows
from .hoods import COUNTS, Hoods, Known, Mentioned, Missing, Rectangle, Statistic, view
from .layout import Shard, Shards
from .pool import Handle, Work, join
from .search import SHARE, Piece, grouped

PLACE_BYTES = 12  # a distance and an index


class Kept(NamedTuple):
    """One batch of a graph."""

    piece: Piece
    hoods: Handle
    shards: list[int]
    """Those whose rows it mentions."""
    counts: Counter[str]


def look_up(shards: Shards, task: Callable[..., Any], held: Sequence[Handle], batch: Kept) -> list[Handle]:
    """Ask each shard that a batch mentions about those rows. Only names and answers travel."""
    pool, edges = shards.pool, shards.edges
    return [
        pool.submit(task, held[j], pool.submit(_names, batch.hoods, span=edges[j : j + 2]), first=edges[j])
        for j in batch.shards
    ]


class Statistics:
    """What is known of the reference's rows, each part at its own shard.

    Nothing here knows a method's steps. A method is tried on one batch, and stops at the first statistic
    that it asks the reference for in vain. That one is computed in the same way, and it is tried again.
    """

    def __init__(self, shards: Shards, fitted: Callable[[], list[Kept]], k: int) -> None:
        self.shards, self.fitted, self.k = shards, fitted, k
        self.pool, copies = shards.pool, shards.distinct < shards.size
        self.known = self._keep(lambda j: self.pool.submit(_counts, shards.handles[j], copies=copies))
        self.numbers: dict[Hashable, float] = {}

    def apply(self, function: Callable[[Graph], Array], kept: list[Kept]) -> Callable[[int], list[Handle]]:
        """A function of a graph on every batch, and its values by group."""
        pool = self.pool

        def attempt(batch: Kept) -> Handle:
            found = look_up(self.shards, _pick, self.known, batch)
            constants = {"work": pool.work, "function": function, "k": self.k, "numbers": dict(self.numbers)}
            return pool.submit(_on_batch, batch.hoods, *found, **constants)

        self._prepare(lambda: attempt(kept[0]))
        values = pool.map(lambda batch: pool.keep(attempt(batch)), kept, "scoring")
        return grouped([batch.piece for batch in kept], values)

    def of_all(self, statistic: Statistic) -> float:
        """One number for the whole reference. A single task takes it from a value for every row."""
        pool = self.pool
        Run(memory=pool.worker_memory).require(48 * self.shards.distinct, "a few numbers for every row")
        attempt = self._prepare(lambda: pool.submit(_on_all, *self.known, statistic=statistic, k=self.k))
        return float(pool.fetch(attempt))

    def _prepare(self, attempt: Callable[[], Handle]) -> Handle:
        """Compute whatever an attempt misses, until one succeeds."""
        while statistic := self.pool.fetch(self.pool.submit(_missing, outcome := attempt())):
            self._learn(statistic)
        return outcome

    def _learn(self, statistic: Statistic) -> None:
        if inspect.signature(statistic[0]).return_annotation is float:
            self.numbers[statistic] = self.of_all(statistic)
            return
        values = self.apply(functools.partial(_remember, statistic), self.fitted())
        self.known = self._keep(lambda j: self.pool.submit(_with, self.known[j], *values(j), key=statistic))

    def _keep(self, for_shard: Callable[[int], Handle]) -> list[Handle]:
        return self.pool.map(lambda j: self.pool.keep(for_shard(j)), range(self.shards.count))


def _names(hoods: Hoods, *, span: Array) -> Array:
    return hoods.names[np.searchsorted(hoods.names, span[0]) : np.searchsorted(hoods.names, span[1])].copy()


def _counts(shard: Shard, *, copies: bool) -> Known:
    return {COUNTS: ax.integers(ax.to_numpy(shard.dataset.weights))} if copies else {}


def _with(known: Known, *values: Array, key: Hashable) -> Known:
    return {**known, key: join(*values)}


def _pick(known: Known, names: Array, *, first: int) -> Known:
    return {key: values[names - first] for key, values in known.items()}


def _remember(statistic: Statistic, graph: Graph) -> Array:
    return graph.remember(*statistic)


def _on_batch(
    hoods: Hoods, *found: Known, work: Work, function: Callable[[Graph], Array], k: int, numbers: Known
) -> Any:
    """The batch's values, or else the `Statistic` that they wait for."""
    known = {key: hoods.table(join(*(part[key] for part in found))) for key in found[0]}
    with work.running(SHARE) as (_, run):
        try:
            return function(view(hoods, known | numbers, k, run))
        except Missing as missing:
            return missing.args[0]


def _on_all(*parts: Known, statistic: Statistic, k: int) -> Any:
    known = {key: join(*(part[key] for part in parts)) for key in parts[0]}
    try:
        return statistic[0](Mentioned(0, known, k), *statistic[1:])
    except Missing as missing:
        return missing.args[0]


def _missing(outcome: Any) -> Statistic | None:
    return outcome if isinstance(outcome, tuple) else None


def in_one_piece(
    shards: Shards,
    new: Chunks | None,
    fitted: Callable[[], list[Kept]],
    function: Callable[[Graph], Array],
    k: int,
) -> Callable[[int], Handle]:
    """Any method on a single shard. All workers search, and the graph is then brought to the rows."""
    pool, (shard,) = shards.pool, shards.handles
    work = pool.work._replace(memory=pool.worker_memory)
    Run(memory=work.memory).require(2 * shards.distinct * k * PLACE_BYTES, "the whole graph in one piece")
    kept = [batch.hoods for batch in fitted()]
    constants = {"work": work, "function": function, "k": k, "size": shards.size}
    if new is None:
        values = pool.keep(pool.submit(_on_whole, shard, None, *kept, **constants))
        return shards.by_row(lambda _: [values])
    return new.by_row(lambda i: [pool.submit(_on_whole, shard, new.rows[i], *kept, **constants)])


def _on_whole(
    shard: Shard,
    new: Rows | None,
    *kept: Hoods,
    work: Work,
    function: Callable[[Graph], Array],
    k: int,
    size: int,
) -> Array:
    with work.running() as (space, run):
        dataset, move = copy.copy(shard.dataset), space.place.move
        run.hold(
            sum(part.distances.size for hoods in kept for part in hoods.rectangles) * 8, "the whole graph"
        )
        dataset.size = size
        graph = Graph(dataset, k, run)
        graph.parts = []
        for hoods in kept:
            names = hoods.table(hoods.names)
            rectangles = [
                Rectangle(move(names[part.rows]), move(part.distances), move(names[part.indices]), None)
                for part in hoods.rectangles
            ]
            graph.parts += hoods._replace(rectangles=rectangles).parts(dataset, k, run)
        if new is None:
            return ax.to_numpy(function(graph))
        rows = NewRows(move(new.points), 0.0, dataset, run)
        return ax.to_numpy(ax.take(function(Graph(rows, k, run, graph)), rows.positions))
