"""An index for a metric whose points are less precise than its rows."""

import functools

from .. import arrays as ax
from ..arrays import Array
from ..kernels import Engine, Plan, Queries, Search, Shortlist
from ..metrics import Metric
from ..run import Run

# A norm is off by half the metric's resolution at most. Past this many resolutions, no tie feels that.
NEAR = 2.0**31


class RefinedIndex:
    """An engine's index of the searched columns. Short norms are taken again from the carried ones."""

    def __init__(self, x: Array, rows: Array, unit: float, metric: Metric, engine: Engine, run: Run) -> None:
        run.hold(16 * x.shape[0] * x.shape[1], "the distinct rows")
        self.metric, self.unit, self.error = metric, unit, metric.resolution * unit
        self.inner = engine.partition(self._searched(x), rows, unit, metric.norm, run)
        self.order, self.starts = self.inner.order, self.inner.starts
        self.points = ax.take(x, self.order)
        self.points *= unit

    def _searched(self, points: Array) -> Array:
        return points[:, : -self.metric.carried] + 0.0  # contiguous

    def locate(self, points: Array) -> Array:
        return self.inner.locate(self._searched(points))

    def plan(self, queries: Queries, k: int, run: Run) -> Plan:
        plan = self.inner.plan(queries._replace(points=self._searched(queries.points)), k, run)

        def refined(search: Search) -> Search:
            return functools.partial(self._search, search, plan.searches[-1])

        def opening(width: int, budget: int | None, whole: bool) -> Search:
            return refined(plan.opening(width, budget, whole) if plan.opening else plan.searches[0])

        return Plan([refined(search) for search in plan.searches], plan.batch, opening)

    def refine(self, lengths: Array, points: Array, i: Array, j: Array) -> Array:
        """The norms from ``points[i[n]]`` to the points ``j[n, :]``, given as the engine measured them."""
        xp, carried, near = ax.namespace(lengths), -self.metric.carried, lengths < NEAR * self.error
        if not xp.any(near):
            return lengths
        assert self.metric.refine is not None
        ours, theirs = ax.take(points[:, carried:], i)[:, None, :], ax.take(self.points[:, carried:], j)
        return xp.where(near, self.metric.refine(ours / self.unit, theirs / self.unit) * self.unit, lengths)

    def _search(
        self, search: Search, finest: Search, queries: Queries, k: int, width: int, budget: int | None
    ) -> Shortlist:
        xp, plain = ax.namespace(queries.home), queries._replace(points=self._searched(queries.points))
        found = search(plain, k, width, budget)
        rows = ax.where_true(found.distances[:, 0] < NEAR * self.error)
        if rows.shape[0] == 0:
            return found
        # The floor has to clear the k-th row by more than the error, so it is taken from a farther row.
        more = max(width, min(width + 2, self.points.shape[0]))
        distances, indices, floor = finest(plain.part(rows), more, more, budget)
        distances = self.refine(distances, queries.points, rows, indices)
        order = xp.argsort(distances, axis=1, stable=False)
        distances, indices = ax.take_in_rows(distances, order), ax.take_in_rows(indices, order)
        floor = ax.at_least(floor - self.error, 0.0)
        floor = xp.minimum(floor, distances[:, width]) if more > width else floor
        better = (distances[:, :width], indices[:, :width], floor)
        return Shortlist(*(ax.put(old, rows, new) for old, new in zip(found, better, strict=True)))
