"""What queries have found so far, and the one merge."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from ..run import Run
from ..search.exact import Searcher
from ..search.neighborhoods import Neighborhoods, within

TIE_BYTES = 72  # a query, a distance and a name, and their copies while they are merged and sorted


class Ties(NamedTuple):
    """The rows past the k-th that are tied with it. They are one flat list, so they widen no rectangle."""

    queries: Array
    distances: Array
    names: Array

    def where(self, chosen: Array) -> "Ties":
        return Ties(*(values[chosen] for values in self))


class Nearest(NamedTuple):
    """The k nearest rows of some queries, on the host.

    With ``names`` they are distinct rows, with their ties. Without, copies count as the rows they are,
    which is all that ``knn`` and ``kth`` need.
    """

    queries: Array
    distances: Array
    """(queries, k), ascending. Infinity marks an empty place."""
    names: Array | None
    twins: Array
    """The name of the reference row that each query equals, or -1."""
    ties: Ties
    counts: Counter[str]
    """The work that it took."""

    @staticmethod
    def nothing(queries: Array, k: int, *, named: bool) -> "Nearest":
        shape, none = (len(queries), k), np.empty(0, np.int64)
        names = np.zeros(shape, np.int64) if named else None
        twins, ties = np.full(len(queries), -1), Ties(none, np.empty(0), none)
        return Nearest(queries, np.full(shape, np.inf), names, twins, ties, Counter())

    def within(self, radius: Array) -> "Nearest":
        """Without the queries that found nothing as near as their radius."""
        useful = within(self.distances[:, :1], radius)[:, 0] | (self.twins >= 0)
        names = None if self.names is None else self.names[useful]
        return self._replace(
            queries=self.queries[useful],
            distances=self.distances[useful],
            names=names,
            twins=self.twins[useful],
        )


def find(searcher: Searcher, rows: Array | None, queries: Array, first: int) -> Nearest:
    """Search one shard, whose names start at ``first``, for these ascending rows or else all.

    ``queries`` are their numbers in the batch.
    """
    k, run = searcher.k, searcher.run
    found = Nearest.nothing(queries, k, named=searcher.ties)
    listed = None if rows is None else ax.to_numpy(rows)

    def note(hoods: Neighborhoods) -> Ties:
        at = ax.to_numpy(hoods.rows) if listed is None else np.searchsorted(listed, ax.to_numpy(hoods.rows))
        if hoods.twins is not None:
            twins = ax.to_numpy(hoods.twins)
            found.twins[at] = np.where(twins < 0, -1, twins + first)
        if found.names is None:
            distances = ax.to_numpy(hoods.nearest_rows())
            found.distances[at, : distances.shape[1]] = distances
            return found.ties
        names = ax.integers(ax.to_numpy(hoods.indices)) + first
        return _keep(found, at, ax.to_numpy(hoods.distances), names, run)

    ties = _joined(searcher.map(note, rows))
    return found._replace(ties=ties, counts=run.counts)


def merge(known: Nearest, answers: list[Nearest], run: Run) -> Nearest:
    """Add other shards' answers to what all the queries of a batch know.

    A shard's k-distance is no less than the true one, so its answer holds every tie that it could add.
    """
    k, ties = known.distances.shape[1], [known.ties]
    merged = known._replace(
        distances=known.distances.copy(),
        names=None if known.names is None else known.names.copy(),
        twins=known.twins.copy(),
        counts=sum((answer.counts for answer in answers), known.counts),
    )
    _hold(sum(len(found.ties.names) for found in (known, *answers)), k, run)
    for answer in answers:
        merged.twins[answer.queries] = np.maximum(merged.twins[answer.queries], answer.twins)

        def insert(part: slice, answer: Nearest = answer) -> Ties:
            at = answer.queries[part]
            distances = np.concatenate([ax.take(merged.distances, at), answer.distances[part]], axis=1)
            if merged.names is None or answer.names is None:
                merged.distances[at] = np.sort(distances, axis=1)[:, :k]
                return answer.ties.where(slice(0))
            names = np.concatenate([ax.take(merged.names, at), answer.names[part]], axis=1)
            order = np.argsort(distances, axis=1)
            return _keep(merged, at, ax.take_in_rows(distances, order), ax.take_in_rows(names, order), run)

        ties += [answer.ties, *run.map(insert, run.slices(len(answer.queries), 128 * k))]
    reach = merged.distances[:, -1] * (1 + TIE)
    return merged._replace(ties=_joined([t.where(t.distances <= reach[t.queries]) for t in ties]))


def _keep(nearest: Nearest, at: Array, distances: Array, names: Array, run: Run) -> Ties:
    """Write the first k of some sorted lists to the rows ``at``, and return those that tie with the last."""
    assert nearest.names is not None
    k = min(nearest.distances.shape[1], distances.shape[1])
    nearest.distances[at, :k], nearest.names[at, :k] = distances[:, :k], names[:, :k]
    tied = within(distances[:, k:], distances[:, k - 1]) & (distances[:, k:] < np.inf)
    _hold(int(np.count_nonzero(tied)), k, run)
    row, place = np.nonzero(tied)
    return Ties(nearest.queries[at[row]], distances[row, place + k], names[row, place + k])


def _hold(ties: int, k: int, run: Run) -> None:
    run.hold(TIE_BYTES * ties, f"the rows tied at the k-th distance (k={k})")


def _joined(parts: list[Ties]) -> Ties:
    return Ties(*map(np.concatenate, zip(*parts, strict=True)))
