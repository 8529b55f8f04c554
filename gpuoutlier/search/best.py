"""CDOD's cutoff, and the rows that have reached it."""

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from . import ranking
from .dataset import Dataset, NewRows


class Best:
    """The exact scores that may be among the n highest. With n=None the cutoff never rises."""

    def __init__(self, queries: Dataset | NewRows, n: int | None, cutoff: float) -> None:
        self.queries, self.n, self.cutoff, self.offered = queries, n, cutoff, 0
        home, distinct = queries.queries.home, queries.queries.size
        self.xp, self.rows, self.scores = ax.namespace(home), ax.full(0, 0, home), ax.full(0, 0.0, home)
        if isinstance(queries, Dataset):
            self.counts = queries.counts
        else:
            self.counts = ax.segment_counts(queries.positions, distinct) if distinct < queries.size else None

    @property
    def bar(self) -> float:
        """A row under this is out. It allows for ties, and for what a proven score may be off by."""
        return self.cutoff * (1 - 4 * TIE)

    def offer(self, rows: Array, scores: Array) -> None:
        """Take in the scores of some distinct queries, and raise the cutoff."""
        if rows.shape[0] == 0:
            return
        xp, self.offered = self.xp, self.offered + rows.shape[0]
        rows, scores = xp.concat([self.rows, rows]), xp.concat([self.scores, scores])
        if self.n is not None:
            best = ranking.largest(scores, self.n)
            best = ax.take(best, xp.argsort(-ax.take(scores, best), stable=False))
            counts = xp.ones_like(best) if self.counts is None else ax.take(self.counts, ax.take(rows, best))
            nth = xp.max(xp.where(xp.cumulative_sum(counts) >= self.n, ax.take(scores, best), 0.0))
            self.cutoff = max(self.cutoff, float(nth))
        kept = ax.where_true(scores >= self.bar)
        self.rows, self.scores = ax.take(rows, kept), ax.take(scores, kept)

    def listed(self) -> tuple[Array, Array]:
        """The rows of the data that these distinct ones stand for, ascending, and their scores."""
        xp, queries = self.xp, self.queries
        if isinstance(queries, Dataset):
            names, every = ax.take(queries.index.order, self.rows), queries.leaders
            if self.counts is None or not xp.any(ax.take(self.counts, self.rows) > 1):
                order = xp.argsort(names, stable=False)
                return ax.integers(ax.take(names, order)), ax.take(self.scores, order)
        else:
            names, every = self.rows, queries.positions
        wanted = ax.put(ax.full(queries.size, False, names), names, ax.full(names.shape[0], True, names))
        found = ax.where_true(ax.take(wanted, every))
        scores = ax.put(xp.empty(queries.size, dtype=xp.float64, device=names.device), names, self.scores)
        return found, ax.take(scores, ax.take(every, found))
