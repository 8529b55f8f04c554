"""Rows made ready for the search: distinct, counted, and in the order of an index."""

import math
from functools import cached_property

from .. import arrays as ax
from ..arrays import Array
from ..kernels import Engine, Index, Queries
from ..metrics import Metric
from ..run import Run
from . import canonical
from .refined import RefinedIndex

# float64 data is searched in a unit that puts its largest magnitude at 2^300. Squares then neither
# overflow nor underflow, whatever the data's own unit, and there is room above for wild new rows.
# The squares of float32 values need no such help.
TOP_EXPONENT = 300
LARGEST, SMALLEST = 2.0**460, 2.0**-500


class Dataset:
    """Reference rows. Everything that the search returns is a position in ``index.points``."""

    def __init__(self, x: Array, magnitude: float, metric: Metric, engine: Engine, run: Run) -> None:
        xp, self.size = ax.namespace(x), int(x.shape[0])
        self.metric, self.engine, self.magnitude = metric, engine, magnitude
        scaled = x.dtype == xp.float64 and magnitude > 0
        self.unit = 2.0 ** min(TOP_EXPONENT - math.frexp(magnitude)[1], 1000) if scaled else 1.0
        self.leaders, rows = _distinct(x, engine, run)
        if metric.resolution:
            self.leaders, rows = canonical.merge(x, self.leaders, rows, metric.resolution, engine, run)
        self.index: Index = (
            engine.partition(x, rows, self.unit, metric.norm, run)
            if metric.refine is None
            else RefinedIndex(x, rows, self.unit, metric, engine, run)
        )
        self.distinct = int(rows.shape[0])
        self.queries = Queries(self.index.points, ax.arange(self.distinct, x), own=True)
        self.counts = None
        """How many rows each distinct row stands for, or None if there are no copies."""
        if self.distinct < self.size:
            self.counts = ax.take(ax.segment_counts(self.leaders, self.size), self.index.order)

    @property
    def reference(self) -> "Dataset":
        return self

    @cached_property
    def positions(self) -> Array:
        """For each row of the data, its distinct row."""
        return _positions(self.leaders, self.index.order)

    @cached_property
    def weights(self) -> Array:
        """The counts as floats."""
        return ax.full(self.distinct, 1.0, self.leaders) if self.counts is None else ax.floats(self.counts)

    @cached_property
    def ranks(self) -> Array:
        """Each distinct row's place in canonical order."""
        if self.metric.carried:
            return canonical.ranks(self.index.points[:, -self.metric.carried :])
        return canonical.ranks(self.index.points, self.metric.resolution * self.unit)

    def rows(self, positions: Array) -> Array:
        """Some of the index's points in the data's unit again, to be searched on their own."""
        points = ax.take(self.index.points, positions)
        return points if self.unit == 1 else points * (1 / self.unit)

    def lengths(self, points: Array, i: Array, j: Array, run: Run) -> Array:
        """The norms from each ``points[i[n]]`` to the index's points ``j[n, :]``."""
        lengths = self.engine.pair_distances(points, i, self.index.points, j, self.metric.norm, run)
        return self.index.refine(lengths, points, i, j) if isinstance(self.index, RefinedIndex) else lengths

    def distances(self, i: Array, j: Array, run: Run) -> Array:
        """The metric's distances from each distinct row ``i[n]`` to the distinct rows ``j[n, :]``."""
        return self.measure(self.lengths(self.index.points, i, j, run))

    def measure(self, lengths: Array) -> Array:
        """The metric's distances, in the data's unit, from norms between the index's points."""
        return self.metric.distance(lengths if self.unit == 1 else lengths * (1 / self.unit))


class NewRows:
    """Rows to be scored against a reference. Copies among them are searched once and do not count."""

    def __init__(self, x: Array, magnitude: float, reference: Dataset, run: Run) -> None:
        xp = ax.namespace(x)
        if magnitude * reference.unit > LARGEST:
            raise ValueError(
                f"x holds a value of size {magnitude:.3g}, too far beyond the reference's largest "
                f"({reference.magnitude:.3g}) for float64 distances; replace such fill values first"
            )
        self.reference, self.size = reference, int(x.shape[0])
        leaders, rows = _distinct(x, reference.engine, run)
        run.hold(int(rows.shape[0]) * (16 * x.shape[1] + 32), "the new rows")
        points = ax.take(x, rows)
        if reference.unit != 1:
            points = ax.floats(points) * reference.unit
        home = reference.index.locate(points)
        order = xp.argsort(home, stable=True)
        self.queries = Queries(ax.take(points, order), ax.take(home, order), own=False)
        self.positions = _positions(leaders, ax.take(rows, order))


def _distinct(x: Array, engine: Engine, run: Run) -> tuple[Array, Array]:
    """Each row's first copy, and the rows that are their own."""
    if x.shape[0] == 1:  # a service scores one new row at a time
        return ax.arange(1, x), ax.arange(1, x)
    run.hold(32 * x.shape[0], "the row numbers")
    leaders = engine.leaders(x, run)
    return leaders, ax.where_true(leaders == ax.arange(x.shape[0], x))


def _positions(leaders: Array, order: Array) -> Array:
    positions = ax.put(ax.full(leaders.shape[0], 0, order), order, ax.arange(order.shape[0], order))
    return positions if order.shape == leaders.shape else ax.take(positions, leaders)
