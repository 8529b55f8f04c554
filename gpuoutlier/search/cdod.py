"""CDOD (Wang 2011): the n highest ``knn`` or ``kth`` scores, without finding most rows' neighbours.

The *cutoff* is the n-th highest exact score so far, and 0 until there are n. Clusters are visited by
falling radius / size, so that it rises early. Two rules drop a row that is sure to score under it:

1. The score from any k other rows is an upper bound, and that bound is under the cutoff.
2. The row is so near its cluster's pivot that the pivot's bound, plus the way there, is under the
   cutoff. With the radius as the way, the whole cluster goes.

The paper takes one row at a time. Here clusters come in waves that grow geometrically. Rule 2 thins
a wave, and the rest is glanced at in rounds, each with a larger budget of distances and fewer rows.
After each round the rows with the highest bounds are *settled*: searched in full, as ``score`` would.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from ..run import Run
from . import ranking
from .balls import Balls
from .dataset import Dataset
from .graph import Graph
from .neighborhoods import Neighborhoods

Score: TypeAlias = Callable[[Neighborhoods], Array]

PARTITIONS = ("auto", "kmeans")


class Tactics(NamedTuple):
    """What decides the time, and never the answer."""

    ordered: bool = True
    rule1: bool = True
    rule2: bool = True
    few: int = 64
    """So few rows are settled sooner than they are glanced at."""
    first_wave: int = 8
    """In multiples of n, or of ``few``."""
    wave_growth: int = 32
    budget_growth: int = 4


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
    exchange: Callable[[float], float] | None = None,
) -> tuple[Array, Array]:
    """The ascending numbers of the rows that may be in the top n, and their scores.

    Workers can share the job. Each takes a ``part`` of the ordered clusters, starts from any known
    ``cutoff``, and may ``exchange`` its own for the highest that any worker has reached. With n=None
    the cutoff stays as given, and every row that reaches it is listed.
    """
    hunt, whole = Hunt(graph, score, n, cutoff, exchange), part == slice(None)
    size, wave = graph.rows.queries.size, TACTICS.first_wave * hunt.few
    if whole and size < 2 * wave:
        hunt.settle_all()
        return hunt.finish()
    balls = Balls(graph.rows, hunt.counts, partition, graph.run)
    for clusters in balls.waves(
        size if n is None else wave, TACTICS.wave_growth, part, ordered=TACTICS.ordered
    ):
        rows = hunt.rule2(balls, clusters)
        if budgets := hunt.budgets_for(rows):
            rows = hunt.rule1(rows, budgets)
        elif whole and 4 * rows.shape[0] > 3 * size:
            hunt.settle_all()
            break
        hunt.settle(rows)
    return hunt.finish()


class Hunt:
    """The cutoff and the rows that have reached it. Rows are positions among the distinct queries."""

    def __init__(
        self,
        graph: Graph,
        score: Score,
        n: int | None,
        cutoff: float,
        exchange: Callable[[float], float] | None,
    ) -> None:
        self.graph, self.score, self.n, self.cutoff, self.exchange = graph, score, n, cutoff, exchange
        rows, self.reference, self.few = graph.rows, graph.rows.reference, max(n or 0, TACTICS.few)
        self.xp, self.searcher = ax.namespace(rows.queries.home), graph.searcher(ties=False)
        self.rows, self.scores = ax.full(0, 0, rows.queries.home), ax.full(0, 0.0, rows.queries.home)
        self.dropped = {"rule1": 0, "rule2": 0}
        self.counts = self.reference.counts
        if not isinstance(rows, Dataset):
            copies = rows.queries.size < rows.size
            self.counts = ax.segment_counts(rows.positions, rows.queries.size) if copies else None
        blocks = self.reference.index.starts.shape[0] - 1
        self.least_budget = max(2 * graph.k, min(self.reference.distinct // blocks, 128))

    @property
    def bar(self) -> float:
        """A row under this is out. It allows for ties, and for what a proven score may be off by."""
        return self.cutoff * (1 - 4 * TIE)

    def rule2(self, balls: Balls, clusters: Array) -> Array:
        """The ascending rows of these ascending clusters that their pivots do not rule out."""
        xp, reference = self.xp, self.reference

        def out(gaps: Array, bounds: Array) -> Array:
            ways = reference.measure(gaps + reference.metric.resolution * reference.unit)
            return reference.metric.detour(ways, bounds) < self.bar

        radii = ax.take(balls.radii, clusters)
        tight = ax.where_true(out(radii, xp.zeros_like(radii)))
        if not TACTICS.rule2 or tight.shape[0] == 0:
            return balls.sorted(balls.members(clusters)[1])
        pivots = ax.take(balls.pivots, ax.take(clusters, tight))
        order = xp.argsort(pivots, stable=False)
        bounds = self._glance(ax.take(pivots, order), self.least_budget)[0]
        bounds = ax.put(xp.full_like(radii, xp.inf), ax.take(tight, order), bounds)
        left = ~out(radii, bounds)
        cluster, rows, gaps = balls.members(clusters[left])
        rows = rows[~out(gaps, ax.take(bounds[left], cluster))]
        self.dropped["rule2"] += int(xp.sum(ax.take(balls.sizes, clusters))) - rows.shape[0]
        return balls.sorted(rows)

    def budgets_for(self, rows: Array) -> list[int]:
        """The budgets worth spending on these rows: from the first that drops most of a sample."""
        budgets = list(self._budgets()) if TACTICS.rule1 else []
        if self.cutoff == 0 and self.rows.shape[0]:
            return []
        if self.cutoff == 0 or rows.shape[0] < 32 * TACTICS.few:
            return budgets
        sample = rows[:: rows.shape[0] // TACTICS.few]
        while budgets:
            dropped = int(self.xp.count_nonzero(self._glance(sample, budgets[0])[0] < self.bar))
            if 3 * dropped >= 2 * sample.shape[0]:
                break
            del budgets[0]
        return budgets

    def _budgets(self) -> Iterator[int]:
        budget = self.least_budget
        while 4 * budget <= self.reference.distinct:
            yield budget
            budget *= TACTICS.budget_growth

    def rule1(self, rows: Array, budgets: list[int]) -> Array:
        """Glance at these ascending rows in rounds, and return those that are still open."""
        xp, before = self.xp, None
        for budget in budgets:
            if (size := rows.shape[0]) <= 2 * self.few:
                break
            bounds, proven = self._glance(rows, budget)
            # Bounds that have stopped falling are the scores themselves, tied with the cutoff perhaps.
            stuck = before is not None and 4 * int(xp.count_nonzero(bounds < before)) < size
            kept = ax.where_true(bounds >= self.bar)
            rows, bounds, proven = (ax.take(values, kept) for values in (rows, bounds, proven))
            self._offer(rows[proven], bounds[proven])
            known = int(xp.count_nonzero(proven))
            rows, bounds = rows[~proven], bounds[~proven]
            likely = xp.sort(ranking.largest(bounds, self.few))
            self.settle(ax.take(rows, likely))
            left = ax.put(bounds >= self.bar, likely, ax.full(likely.shape[0], False, rows))
            rows, before = rows[left], bounds[left]
            self.dropped["rule1"] += size - known - likely.shape[0] - rows.shape[0]
            if stuck:
                break
        return rows

    def _glance(self, rows: Array, budget: int) -> tuple[Array, Array]:
        """Upper bounds on the scores of these ascending rows, and which of them are the scores."""
        found = self.searcher.glance(lambda hoods, proven: (self.score(hoods), proven), rows, budget)
        bounds, proven = map(ax.join, zip(*found, strict=True))
        return bounds, proven

    def settle(self, rows: Array) -> None:
        if rows.shape[0]:
            found = self.searcher.map(lambda hoods: (hoods.rows, self.score(hoods)), rows)
            self._offer(*map(ax.join, zip(*found, strict=True)))

    def settle_all(self) -> None:
        """Start over as ``score`` does, which is quicker than settling nearly all rows by name."""
        self.rows, self.scores, self.dropped = self.rows[:0], self.scores[:0], {}
        scores = self.graph.stream(self.score)
        self._offer(ax.arange(scores.shape[0], scores), scores)

    def _offer(self, rows: Array, scores: Array) -> None:
        """Take in exact scores, and raise the cutoff."""
        if rows.shape[0] == 0:
            return
        xp = self.xp
        rows, scores = xp.concat([self.rows, rows]), xp.concat([self.scores, scores])
        if self.n is not None:
            best = ranking.largest(scores, self.n)
            best = ax.take(best, xp.argsort(-ax.take(scores, best), stable=False))
            counts = xp.ones_like(best) if self.counts is None else ax.take(self.counts, ax.take(rows, best))
            nth = xp.max(xp.where(xp.cumulative_sum(counts) >= self.n, ax.take(scores, best), 0.0))
            self.cutoff = max(self.cutoff, float(nth))
        if self.exchange:
            self.cutoff = max(self.cutoff, self.exchange(self.cutoff))
        kept = ax.where_true(scores >= self.bar)
        self.rows, self.scores = ax.take(rows, kept), ax.take(scores, kept)

    def finish(self) -> tuple[Array, Array]:
        """The rows of the data that the contenders stand for, ascending, and their scores."""
        xp, rows = self.xp, self.graph.rows
        self.graph.run.count(**self.dropped)
        if isinstance(rows, Dataset):
            names, every = ax.take(rows.index.order, self.rows), rows.leaders
            if self.counts is None or not xp.any(ax.take(self.counts, self.rows) > 1):
                order = xp.argsort(names, stable=False)
                return ax.integers(ax.take(names, order)), ax.take(self.scores, order)
        else:
            names, every = self.rows, rows.positions
        wanted = ax.put(ax.full(rows.size, False, names), names, ax.full(names.shape[0], True, names))
        found = ax.where_true(ax.take(wanted, every))
        scores = ax.put(xp.empty(rows.size, dtype=xp.float64, device=names.device), names, self.scores)
        return found, ax.take(scores, ax.take(every, found))
