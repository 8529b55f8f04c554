"""CDOD's two rules, each applied to many rows at once."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from .. import arrays as ax
from ..arrays import Array
from ..kernels.sieve import HasSieve, Sieve
from . import ranking
from .balls import Balls
from .best import Best
from .exact import Searcher
from .graph import Graph
from .neighborhoods import Neighborhoods

type Score = Callable[[Neighborhoods], Array]

BUDGET_GROWTH = 4


class Tactics(NamedTuple):
    """What decides the time, and never the answer."""

    ordered: bool = True
    rule1: bool = True
    rule2: bool = True
    few: int = 32
    """How many rows are settled after each round, unless n is more."""
    first_wave: int = 512
    """The fewest rows in a wave."""
    last_wave: int = 32
    """About how many times as many rows the last wave has as all before it."""
    wave_growth: int = 16


class Hunt:
    """The rules, and the searches behind them. Rows are ascending positions among the distinct queries."""

    def __init__(self, graph: Graph, score: Score, best: Best, tactics: Tactics) -> None:
        self.graph, self.score, self.best, self.tactics = graph, score, best, tactics
        self.reference, self.queries = graph.rows.reference, graph.rows.queries
        self.xp, self.few = ax.namespace(self.queries.home), max(best.n or 0, tactics.few)
        self.dropped = {"rule1": 0, "rule2": 0}
        self._for_outliers: Searcher | None = None
        # The first budget: a small block and its neighbour, or one large block.
        block = self.reference.distinct // (self.reference.index.starts.shape[0] - 1)
        self.budget = max(3 * graph.k, min(2 * block, 128))

    @cached_property
    def searcher(self) -> Searcher:
        return self.graph.searcher(ties=False)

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
        bounds = self._glance(ax.take(pivots, order), self.budget)[0]
        bounds = ax.put(xp.full_like(radii, xp.inf), ax.take(tight, order), bounds)
        left = ~self._under(radii, bounds)
        cluster, places = balls.places(clusters[left])
        places = places[~self._under(ax.take(balls.gaps, places), ax.take(bounds[left], cluster))]
        self.dropped["rule2"] += balls.count(clusters) - places.shape[0]
        return balls.rows(places)

    def sift(self, sieve: Sieve, balls: Balls, clusters: Array) -> Array:
        """Rule 2 with a sieve, which is so quick that it also makes a first round of rule 1.

        Neither score exceeds the k-th distance, so a row with k others nearer than the cutoff is out.
        So is a whole cluster, if its pivot has them nearer than that by the radius.
        """
        xp, metric, few, k = self.xp, self.reference.metric, self.tactics.few, self.graph.k
        reach = (metric.length(ax.full(1, self.best.bar, clusters)) - metric.resolution) * self.reference.unit

        def lonely(some: Array) -> Array:
            starts, sizes = ax.take(balls.starts, some), ax.take(balls.sizes, some)
            reaches = xp.broadcast_to(reach, some.shape)
            return sieve.lonely(self.queries, starts, sizes, reaches, k, 2 * self.budget)

        if (places := self._tight(ax.take(balls.radii, clusters))).shape[0]:
            tight = ax.take(clusters, places)
            pivots, radii = ax.take(balls.pivots, tight), ax.take(balls.radii, tight)
            left = sieve.lonely(self.queries, pivots, xp.ones_like(pivots), reach - radii, k, self.budget)
            out = ax.segment_counts(xp.searchsorted(pivots, left), tight.shape[0]) == 0
            self.dropped["rule2"] += balls.count(tight[out])
            clusters = clusters[ax.put(ax.full(clusters.shape[0], True, out), places, ~out)]
        pays = self.tactics.rule1 and self.best.cutoff > 0 and clusters.shape[0] > 0
        if pays and 2 * clusters.shape[0] > balls.sizes.shape[0] > 16 * few:
            sample = clusters[:: clusters.shape[0] // few]
            pays = 3 * lonely(sample).shape[0] < 2 * balls.count(sample)
        rows = lonely(clusters) if pays else balls.places(clusters)[1]
        self.dropped["rule1"] += balls.count(clusters) - rows.shape[0]
        return rows

    def _tight(self, radii: Array) -> Array:
        """The clusters that rule 2 has a chance of dropping."""
        return ax.where_true(self._under(radii, self.xp.zeros_like(radii)) & self.tactics.rule2)

    def _under(self, gaps: Array, bounds: Array) -> Array:
        """Which rows are out, given their gaps to rows whose scores have these bounds.

        If a row is among its pivot's k nearest, the pivot stands in for it. A new row's neighbours
        are all in the reference, so its pivot's will do as they are.
        """
        reference, metric = self.reference, self.reference.metric
        ways = reference.measure(gaps + metric.resolution * reference.unit)
        return metric.detour(ways, bounds) < self.best.bar

    def budgets_for(self, rows: Array) -> list[int]:
        """The budgets worth spending on these rows, if any.

        Where most rows are still open, a sample decides. Rounds start once they would drop half of it,
        and only if some round leaves no more than a fifth.
        """
        budgets, budget, best = [], self.budget, self.best
        while self.tactics.rule1 and 2 * budget <= self.reference.distinct:
            budgets.append(budget)
            budget *= BUDGET_GROWTH
        if best.cutoff == 0:
            return budgets if best.offered < (best.n or 0) else []
        if 2 * rows.shape[0] < self.queries.size or rows.shape[0] < 32 * self.tactics.few:
            return budgets
        sample, useful = rows[:: rows.shape[0] // (3 * self.tactics.few)], []
        for budget in budgets:
            bounds, proven = self._glance(sample, budget)
            left = int(self.xp.count_nonzero(bounds >= best.bar)) / sample.shape[0]
            useful += [budget] if left <= 0.55 else []
            if left <= 0.2:
                return useful + [later for later in budgets if later > budget]
            if self.xp.all(proven):
                break
        return []

    def rule1(self, rows: Array, budgets: list[int]) -> Array:
        """Glance at these rows in rounds, and return those that are still open."""
        xp, best, before = self.xp, self.best, None
        for budget in budgets:
            size, settled = rows.shape[0], best.offered
            if size <= self.few:
                break
            bounds, proven = self._glance(rows, budget)
            best.offer(rows[proven], bounds[proven])
            bounds = bounds if before is None else xp.minimum(bounds, before)
            kept = ax.where_true((bounds >= best.bar) & ~proven)
            rows, bounds = ax.take(rows, kept), ax.take(bounds, kept)
            likely = xp.sort(ranking.largest(bounds, self.few))
            self.settle(ax.take(rows, likely))
            left = ax.put(bounds >= best.bar, likely, ax.full(likely.shape[0], False, rows))
            rows, before = rows[left], bounds[left]
            self.dropped["rule1"] += size - rows.shape[0] - (best.offered - settled)
        return rows

    def _glance(self, rows: Array, budget: int) -> tuple[Array, Array]:
        """Upper bounds on the scores of these rows, and which of them are the scores."""
        found = self.searcher.glance(lambda hoods, proven: (self.score(hoods), proven), rows, budget)
        bounds, proven = map(ax.join, zip(*found, strict=True))
        return bounds, proven

    def settle(self, rows: Array) -> None:
        """Search in full for these rows."""
        if rows.shape[0] == 0:
            return
        searcher = self.searcher
        if self._for_outliers is None and rows.shape[0] == self.few:
            # Outliers get a plan of their own: a tree that suits most rows may prune nothing for them.
            self._for_outliers = copy.copy(searcher)
            self._for_outliers.plan = self.reference.index.plan(
                self.queries.part(rows), searcher.rank, self.graph.run
            )
        if self._for_outliers and rows.shape[0] <= self.few:
            searcher = self._for_outliers
        found = searcher.map(lambda hoods: (hoods.rows, self.score(hoods)), rows)
        self.best.offer(*map(ax.join, zip(*found, strict=True)))

    def settle_all(self) -> tuple[Array, Array]:
        """Start over as ``score`` does, which is quicker than settling nearly all rows by name."""
        best, scores = Best(self.graph.rows, self.best.n, self.best.cutoff), self.graph.stream(self.score)
        best.offer(ax.arange(scores.shape[0], scores), scores)
        return best.listed()
