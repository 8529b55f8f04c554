"""CDOD's two rules, each applied to many rows at once."""

import copy
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .. import arrays as ax
from ..arrays import Array
from ..kernels.sieve import HasSieve, Sieve
from . import ranking
from .balls import Balls
from .best import Best
from .exact import Searcher
from .graph import Graph
from .neighborhoods import Neighborhoods

Score: TypeAlias = Callable[[Neighborhoods], Array]


class Tactics(NamedTuple):
    """What decides the time, and never the answer."""

    ordered: bool = True
    rule1: bool = True
    rule2: bool = True
    few: int = 32
    """So few rows are settled sooner than they are glanced at."""
    first_wave: int = 512
    last_wave: int = 32
    wave_growth: int = 16
    budget_growth: int = 4
    trial: int = 64
    pivot_budget: int = 2
    sieve_budget: int = 4
    sieve_share: int = 10**9
    glance_budget: int = 2


class Hunt:
    """The rules, and the searches behind them. Rows are ascending positions among the distinct queries."""

    def __init__(self, graph: Graph, score: Score, best: Best, tactics: Tactics) -> None:
        self.tactics = tactics
        self.graph, self.score, self.best, self.few = graph, score, best, max(best.n or 0, self.tactics.few)
        self.reference, self.queries = graph.rows.reference, graph.rows.queries
        self.xp, self.searcher = ax.namespace(self.queries.home), graph.searcher(ties=False)
        self.for_outliers: Searcher | None = None
        self.dropped = {"rule1": 0, "rule2": 0}
        block = self.reference.distinct // (self.reference.index.starts.shape[0] - 1)
        self.least_budget = max(2 * graph.k, min(block, 128))

    @functools.cached_property
    def sieve(self) -> Sieve | None:
        index = self.reference.index
        return index.sieve(self.graph.run) if isinstance(index, HasSieve) else None

    def rule2(self, balls: Balls, clusters: Array) -> Array:
        """The rows of these ascending clusters that the bounds of their pivots do not rule out."""
        xp, radii = self.xp, ax.take(balls.radii, clusters)
        if (tight := self._tight(radii)).shape[0] == 0:
            return balls.rows(balls.places(clusters)[1])
        pivots = ax.take(balls.pivots, ax.take(clusters, tight))
        order = xp.argsort(pivots, stable=False)
        bounds = self._glance(ax.take(pivots, order), self.least_budget)[0]
        bounds = ax.put(xp.full_like(radii, xp.inf), ax.take(tight, order), bounds)
        left = ~self._under(radii, bounds)
        cluster, places = balls.places(clusters[left])
        places = places[~self._under(ax.take(balls.gaps, places), ax.take(bounds[left], cluster))]
        self.dropped["rule2"] += int(xp.sum(ax.take(balls.sizes, clusters))) - places.shape[0]
        return balls.rows(places)

    def sift(self, sieve: Sieve, balls: Balls, clusters: Array) -> Array:
        """The same with a sieve, which is so quick that it also makes the first round of rule 1.

        Neither score exceeds the k-th distance, so a row with k others nearer than the cutoff is out.
        So is the whole cluster, if the pivot has them nearer by the radius.
        """
        xp, metric, tactics = self.xp, self.reference.metric, self.tactics
        reach = (metric.length(ax.full(1, self.best.bar, clusters)) - metric.resolution) * self.reference.unit

        def lonely(starts: Array, sizes: Array, gaps: Array, budget: int) -> Array:
            return sieve.lonely(self.queries, starts, sizes, reach - gaps, self.graph.k, budget)

        def members(some: Array) -> Array:
            starts, sizes = ax.take(balls.starts, some), ax.take(balls.sizes, some)
            budget = max(
                tactics.sieve_budget * self.least_budget, self.reference.distinct // tactics.sieve_share
            )
            return lonely(starts, sizes, ax.full(some.shape[0], 0.0, some), budget)

        def size(some: Array) -> int:
            return int(xp.sum(ax.take(balls.sizes, some)))

        if (places := self._tight(ax.take(balls.radii, clusters))).shape[0]:
            tight = ax.take(clusters, places)
            pivots = ax.take(balls.pivots, tight)
            left = lonely(
                pivots,
                xp.ones_like(pivots),
                ax.take(balls.radii, tight),
                tactics.pivot_budget * self.least_budget,
            )
            out = ax.segment_counts(xp.searchsorted(pivots, left), tight.shape[0]) == 0
            self.dropped["rule2"] += size(tight[out])
            clusters = clusters[ax.put(ax.full(clusters.shape[0], True, out), places, ~out)]
        worth = tactics.rule1 and self.best.cutoff > 0 and clusters.shape[0] > 0
        if worth and clusters.shape[0] >= 32 * tactics.few:
            sample = clusters[:: clusters.shape[0] // tactics.few]
            worth = 2 * members(sample).shape[0] < size(sample)
        rows = members(clusters) if worth else balls.places(clusters)[1]
        self.dropped["rule1"] += size(clusters) - rows.shape[0]
        return rows

    def _tight(self, radii: Array) -> Array:
        """The clusters that rule 2 has a chance of dropping."""
        return ax.where_true(self._under(radii, self.xp.zeros_like(radii)) & self.tactics.rule2)

    def _under(self, gaps: Array, bounds: Array) -> Array:
        """Which rows are out, given their gaps to rows whose scores have these bounds."""
        reference, metric = self.reference, self.reference.metric
        return (
            metric.detour(reference.measure(gaps + metric.resolution * reference.unit), bounds)
            < self.best.bar
        )

    def budgets_for(self, rows: Array) -> list[int]:
        """The budgets worth spending on these rows: from the first that drops most of a sample."""
        budgets, budget = [], self.least_budget * self.tactics.glance_budget
        while self.tactics.rule1 and 4 * budget <= self.reference.distinct:
            budgets.append(budget)
            budget *= self.tactics.budget_growth
        if self.best.cutoff == 0:
            return budgets if self.best.offered < (self.best.n or 0) else []
        if rows.shape[0] >= self.tactics.trial * self.tactics.few:
            sample = rows[:: rows.shape[0] // (2 * self.tactics.few)]
            while budgets and 3 * self._survivors(sample, budgets[0]) > sample.shape[0]:
                del budgets[0]
        return budgets

    def _survivors(self, rows: Array, budget: int) -> int:
        return int(self.xp.count_nonzero(self._glance(rows, budget)[0] >= self.best.bar))

    def rule1(self, rows: Array, budgets: list[int]) -> Array:
        """Glance at these rows in rounds, and return those that are still open."""
        xp, best, before = self.xp, self.best, None
        for budget in budgets:
            size, settled = rows.shape[0], best.offered
            if size <= self.few:
                break
            bounds, proven = self._glance(rows, budget)
            # Bounds that have stopped falling are the scores themselves, tied with the cutoff perhaps.
            stuck = before is not None and 4 * int(xp.count_nonzero(bounds < before)) < size
            kept = ax.where_true(bounds >= best.bar)
            rows, bounds, proven = (ax.take(values, kept) for values in (rows, bounds, proven))
            best.offer(rows[proven], bounds[proven])
            rows, bounds = rows[~proven], bounds[~proven]
            likely = xp.sort(ranking.largest(bounds, self.few))
            self.settle(ax.take(rows, likely))
            left = ax.put(bounds >= best.bar, likely, ax.full(likely.shape[0], False, rows))
            rows, before = rows[left], bounds[left]
            self.dropped["rule1"] += size - rows.shape[0] - (best.offered - settled)
            if stuck:
                break
        return rows

    def _glance(self, rows: Array, budget: int) -> tuple[Array, Array]:
        """Upper bounds on the scores of these rows, and which of them are the scores."""
        found = self.searcher.glance(lambda hoods, proven: (self.score(hoods), proven), rows, budget)
        bounds, proven = map(ax.join, zip(*found, strict=True))
        return bounds, proven

    def settle(self, rows: Array) -> None:
        if rows.shape[0] == 0:
            return
        if self.for_outliers is None and rows.shape[0] == self.few:
            # Outliers get a plan of their own: a tree that suits most rows may prune nothing for them.
            searcher = self.for_outliers = copy.copy(self.searcher)
            searcher.plan = self.reference.index.plan(self.queries.part(rows), searcher.rank, self.graph.run)
        searcher = self.for_outliers if self.for_outliers and rows.shape[0] <= self.few else self.searcher
        found = searcher.map(lambda hoods: (hoods.rows, self.score(hoods)), rows)
        self.best.offer(*map(ax.join, zip(*found, strict=True)))

    def settle_all(self) -> tuple[Array, Array]:
        """Start over as ``score`` does, which is quicker than settling nearly all rows by name."""
        best, scores = Best(self.graph.rows, self.best.n, self.best.cutoff), self.graph.stream(self.score)
        best.offer(ax.arange(scores.shape[0], scores), scores)
        return best.listed()
