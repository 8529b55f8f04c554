"""From shortlists to proven neighbourhoods."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE, Queries, Search, Shortlist
from ..run import Run, slices
from .dataset import SMALLEST, Dataset
from .neighborhoods import Neighborhoods

WIDENING = 4
PLACE_BYTES = 17  # a distance, an index, and whether the place is inside
BATCH_BYTES = 1024  # the objects around a batch and its result


class Attempt(NamedTuple):
    """Some ascending queries, to be searched with one width and one of the plan's precisions."""

    rows: Array
    width: int
    precision: int
    search: Search
    span: slice | None = None
    """The rows, if they are consecutive. Their points then need no copy."""

    def part(self, rows: slice | Array) -> "Attempt":
        if isinstance(rows, slice):
            return self._replace(rows=self.rows[rows], span=self.span and rows)
        return self._replace(rows=ax.take(self.rows, rows), span=None)


def _merged(attempts: list[Attempt]) -> Iterator[Attempt]:
    """One attempt for each width and precision."""
    for kind in sorted({(attempt.width, attempt.precision) for attempt in attempts}):
        alike = [attempt for attempt in attempts if (attempt.width, attempt.precision) == kind]
        rows = ax.join([attempt.rows for attempt in alike])
        yield alike[0]._replace(rows=ax.namespace(rows).sort(rows))


class Searcher:
    """Searches a reference for the k nearest distinct rows of some queries.

    Without ``ties`` the distances are still exact, but any of the rows tied at the k-th may be listed.
    """

    def __init__(self, reference: Dataset, queries: Queries, k: int, run: Run, *, ties: bool) -> None:
        self.reference, self.queries, self.k, self.run, self.ties = reference, queries, k, run, ties
        # Copies may make up for a lack of distinct rows.
        self.rank = min(k, reference.distinct)
        self.width = min(self.rank + max(4, self.rank // 2), reference.distinct) if ties else self.rank
        self.plan = reference.index.plan(queries, self.rank, run)

    def map[T](self, function: Callable[[Neighborhoods], T], rows: Array | None = None) -> list[T]:
        """Apply ``function`` to the proven neighbourhoods of all queries, or of these ascending ones."""

        def settle(attempt: Attempt) -> list[T]:
            return [function(hoods) for hoods in self._settle(attempt, stragglers)]

        results: list[T] = []
        attempts = [self._first_attempt(rows)]
        while attempts:
            stragglers: list[Attempt] = []
            batches = [batch for attempt in attempts for batch in self._batches(attempt)]
            results += itertools.chain(*self.run.map(settle, batches, "searching"))
            attempts = list(_merged(stragglers))
        return results

    def glance[T](self, function: Callable[[Neighborhoods, Array], T], rows: Array, budget: int) -> list[T]:
        """Apply ``function`` to the best that ``budget`` distances a query find, and to which are proven."""

        def look(attempt: Attempt) -> T:
            found, twins = self._shortlist(attempt, budget)
            return function(self._neighborhoods(attempt.rows, found, twins), self._proven(found))

        return self.run.map(look, self._batches(self._first_attempt(rows, budget)), "searching")

    def _first_attempt(self, rows: Array | None, budget: int | None = None) -> Attempt:
        plan = self.plan
        search = plan.opening(self.width, budget, rows is None) if plan.opening else plan.searches[0]
        if rows is None:
            return Attempt(
                ax.arange(self.queries.size, self.queries.home), self.width, 0, search, slice(None)
            )
        return Attempt(rows, self.width, 0, search)

    def _batches(self, attempt: Attempt) -> list[Attempt]:
        run, size = self.run, attempt.rows.shape[0]
        run.require(12 * PLACE_BYTES * attempt.width * run.threads, "one row's neighbours and ties")
        most = max(1, self.plan.batch(attempt.width))
        run.require(size // most * BATCH_BYTES, "the rows' neighbours and ties, a few at a time")
        return [attempt.part(part) for part in slices(size, most)]

    def _settle(self, attempt: Attempt, stragglers: list[Attempt]) -> Iterator[Neighborhoods]:
        """Queries that fail go round again: at once if they are many, or else later, with others."""
        xp = ax.namespace(attempt.rows)
        found, twins = self._shortlist(attempt, None)
        proven = self._proven(found)
        if xp.all(proven):
            yield self._neighborhoods(attempt.rows, found, twins)
            return
        # A list that ends in a tie lacked room. Any other failure may be rounding.
        crowded = found.distances[:, -1] <= found.distances[:, self.rank - 1] * (1 + TIE)
        crowded = crowded & (found.distances[:, -1] < xp.inf) & (attempt.width > self.rank)
        if (done := ax.where_true(proven)).shape[0]:
            found = Shortlist(*(ax.take(field, done) for field in found))
            twins = None if twins is None else ax.take(twins, done)
            yield self._neighborhoods(ax.take(attempt.rows, done), found, twins)
        del found
        wider = attempt._replace(width=min(WIDENING * attempt.width, self.reference.distinct))
        finer, precision = wider, attempt.precision + 1
        if precision < len(self.plan.searches):
            finer = attempt._replace(precision=precision, search=self.plan.searches[precision])
        if wider.width == attempt.width:
            wider = finer
        for again, failed in ((wider, crowded & ~proven), (finer, ~crowded & ~proven)):
            if (rows := ax.where_true(failed)).shape[0] == 0:
                continue
            again = again.part(rows)
            if 4 * rows.shape[0] < attempt.rows.shape[0]:
                stragglers.append(again)
                continue
            for batch in self._batches(again):
                yield from self._settle(batch, stragglers)

    def _proven(self, found: Shortlist) -> Array:
        return found.floor >= found.distances[:, self.rank - 1] * (1 + TIE if self.ties else 1 - TIE)

    def _shortlist(self, attempt: Attempt, budget: int | None) -> tuple[Shortlist, Array | None]:
        """Each query's shortlist of other rows and, for new rows, the reference row that it equals."""
        search, queries = attempt.search, self.queries.part(attempt.span or attempt.rows)
        if queries.own:
            found = search(queries, self.rank, attempt.width, budget)
            self._refuse_underflow(found, queries)
            return found, None
        xp = ax.namespace(queries.home)
        distances, indices, floor = search(queries, self.rank + 1, attempt.width + 1, budget)
        equal = distances[:, :1] <= self.reference.metric.resolution * self.reference.unit
        floor = xp.where(equal[:, 0], floor, xp.minimum(floor, distances[:, -1]))
        twins = xp.where(equal[:, 0], ax.integers(indices[:, 0]), -1)
        distances, indices = (xp.where(equal, field[:, 1:], field[:, :-1]) for field in (distances, indices))
        return Shortlist(distances, indices, floor), twins

    def _refuse_underflow(self, found: Shortlist, queries: Queries) -> None:
        xp, reference = ax.namespace(queries.home), self.reference
        if xp.any(found.distances[:, 0] < SMALLEST):
            at = int(xp.argmin(found.distances[:, 0]))
            a, b = sorted(
                int(reference.index.order[int(p)]) for p in (queries.home[at], found.indices[at, 0])
            )
            raise ValueError(
                f"rows {a} and {b} differ by less than 1e-240 of the largest value "
                f"({reference.magnitude:.3g}), a range too wide for float64 distances; "
                "replace fill values, round tiny ones, or take logarithms"
            )

    def _neighborhoods(self, rows: Array, found: Shortlist, twins: Array | None) -> Neighborhoods:
        distances = self.reference.measure(found.distances)
        return Neighborhoods(self.reference, self.k, rows, distances, found.indices, twins)
