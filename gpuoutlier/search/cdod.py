"""CDOD (Wang 2011): the n highest ``knn`` or ``kth`` scores, without finding most rows' neighbours.

The *cutoff* is the n-th highest exact score so far, and 0 until there are n. Clusters are visited by
falling radius / size, so that it rises early. Two rules drop a row that is sure to score under it:

1. The score from any k other rows is an upper bound, and that bound is under the cutoff.
2. The row is so near its cluster's pivot that the pivot's bound, plus the way there, is under the
   cutoff. With the radius as the way, the whole cluster goes.

The paper takes one row at a time. Here clusters come in waves that grow geometrically. Rule 2 thins
a wave, and the rest is glanced at in rounds, each with a larger budget of distances and fewer rows.
After each round the rows with the highest bounds are *settled*: searched in full, as ``score`` would.
``balls`` makes the clusters, ``hunt`` applies the rules, and ``best`` keeps the cutoff.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import arrays as ax
from ..arrays import Array
from ..run import Run
from . import ranking
from .balls import Balls
from .best import Best
from .graph import Graph
from .hunt import Hunt, Tactics
from .hunt import Score as Score

PARTITIONS = ("auto", "kmeans")
# What the loop holds for each row at most: its number, gap and bound, and copies of those.
ROW_BYTES = 64
TACTICS = Tactics()


class Stats(NamedTuple):
    """The work behind a result. Identical rows count as one."""

    distances: int
    """Pairs of rows compared, in any precision."""
    launches: int
    """Times that a block of rows was handed to a kernel."""
    rule1: int = 0
    """Rows dropped for the neighbours found so far."""
    rule2: int = 0
    """Rows dropped for being near another row."""

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "Stats":
        return cls(*(int(counts.get(name, 0)) for name in cls._fields))


def select(scores: Array, n: int, run: Run) -> tuple[Array, Array, Stats]:
    """The n highest of a score for every row."""
    index = ranking.highest(scores, n)
    return index, ax.take(scores, index), Stats.of(run.counts)


def top(graph: Graph, score: Score, n: int, partition: str) -> tuple[Array, Array, Stats]:
    """The rows with the n highest scores, those scores, and the work it took."""
    return *merge([contenders(graph, score, n, partition)], n), Stats.of(graph.run.counts)


def merge(found: Sequence[tuple[Array, Array]], n: int) -> tuple[Array, Array]:
    """The top n of the contenders from parts that share no row."""
    rows, scores = map(ax.join, zip(*found, strict=True))
    if len(found) > 1:
        order = ax.namespace(rows).argsort(rows, stable=False)
        rows, scores = ax.take(rows, order), ax.take(scores, order)
    best = ranking.highest(scores, n)
    return ax.take(rows, best), ax.take(scores, best)


def contenders(
    graph: Graph,
    score: Score,
    n: int | None,
    partition: str,
    *,
    part: slice = slice(None),
    cutoff: float = 0.0,
) -> tuple[Array, Array]:
    """The ascending numbers of the rows that may be in the top n, and their scores.

    Workers can share the job: each takes a ``part`` of the clusters, and starts from any known
    ``cutoff``. With n=None the cutoff stays as given, and every row that reaches it is listed.
    """
    whole, size, first = part == slice(None), graph.rows.queries.size, max(TACTICS.first_wave, 4 * (n or 0))
    hunt = Hunt(graph, score, Best(graph.rows, n, cutoff), TACTICS)
    if whole and size < 4 * first:
        return hunt.settle_all()
    graph.run.hold(ROW_BYTES * size, "a bound on each row's score")
    lengths = [max(first, size // TACTICS.last_wave)]
    while lengths[0] >= first * TACTICS.wave_growth:
        lengths.insert(0, lengths[0] // TACTICS.wave_growth)
    sieve = hunt.sieve() if partition == "auto" else None
    balls = Balls(graph.rows, hunt.best.counts, partition, sieve, graph.run)
    for clusters in balls.waves(lengths if n else [], part, ordered=TACTICS.ordered):
        rows = hunt.sift(sieve, balls, clusters) if sieve else hunt.rule2(balls, clusters)
        if budgets := hunt.budgets_for(rows):
            rows = hunt.rule1(rows, budgets)
        elif whole and 4 * rows.shape[0] > 3 * size:
            return hunt.settle_all()
        hunt.settle(rows)
    graph.run.count(**hunt.dropped)
    return hunt.best.listed()
