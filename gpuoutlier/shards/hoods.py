"""A batch's neighbourhoods, and the `Graph` that a method sees of them."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .. import arrays as ax
from ..arrays import Array
from ..kernels import array as array_engine
from ..run import Run
from ..search import listing
from ..search.graph import Graph, k_distance
from ..search.neighborhoods import Neighborhoods
from .nearest import Nearest
from .pool import Work
from .search import SHARE, Batch

type Statistic = tuple[Any, ...]
"""A function from a graph to a value for each distinct row or to one float, and then its options."""
type Known = dict[Hashable, Array]
"""Some statistics, and under `COUNTS` how many rows each distinct one stands for if any has copies."""

COUNTS = "counts"


class Rectangle(NamedTuple):
    rows: Array
    distances: Array
    indices: Array
    twins: Array | None


class Hoods(NamedTuple):
    """The neighbourhoods of one batch, whose indices point into a short table of the rows they mention."""

    size: int
    names: Array
    """The rows mentioned, ascending."""
    turn: int
    """The table is ``names`` from this place on and round again, which puts a batch's own rows first."""
    rectangles: list[Rectangle]

    def table(self, values: Array) -> Array:
        return np.roll(values, -self.turn)

    def parts(self, reference: Any, k: int, run: Run) -> list[Neighborhoods]:
        def pieces(whole: Rectangle) -> Iterator[Neighborhoods]:
            for part in run.slices(len(whole.rows), 64 * whole.distances.shape[1]):
                fields = (None if values is None else values[part] for values in whole)
                yield Neighborhoods(reference, k, *fields).cut(k)

        return [part for whole in self.rectangles for part in pieces(whole)]


def from_batch(batch: Batch, *, first: int | None) -> Hoods:
    """``first`` is the name of the batch's first query, unless they are new rows."""
    found, size = batch.nearest, len(batch.points)
    assert found.names is not None
    own = found.twins[found.twins >= 0] if first is None else np.arange(first, first + size)
    # Empty places name a row that is mentioned anyway, so that no other shard is asked about them.
    listed = np.where(found.distances < np.inf, found.names, own[0] if len(own) else found.names[0, 0])
    names, places = np.unique(np.concatenate([listed.ravel(), found.ties.names, own]), return_inverse=True)
    turn = 0 if first is None else int(np.searchsorted(names, first))
    places = ((places - turn) % len(names)).astype(np.int32)
    indices, tied, equal = np.split(places, [listed.size, len(places) - len(own)])
    found = found._replace(names=indices.reshape(listed.shape), ties=found.ties._replace(names=tied))
    twins = None if first is not None else ax.put(np.full(size, -1), np.flatnonzero(found.twins >= 0), equal)
    return Hoods(size, names, turn, list(_rectangles(found, twins)))


def _rectangles(found: Nearest, twins: Array | None) -> Iterator[Rectangle]:
    """Rows go together if they have about as many ties, to within a factor of two."""
    assert found.names is not None
    ties = found.ties.where(ax.sort_by(found.ties.queries, found.ties.distances))
    extra = np.bincount(ties.queries, minlength=len(found.queries))
    kinds, starts = np.frexp(extra)[1], np.cumsum(extra) - extra
    for kind in np.unique(kinds):
        rows = np.flatnonzero(kinds == kind)
        distances, indices = ax.take(found.distances, rows), ax.take(found.names, rows)
        if kind:
            place = np.arange(extra[rows].max())
            real = place < extra[rows, None]
            at = starts[rows, None] + place * real
            distances = np.concatenate([distances, np.where(real, ties.distances[at], np.inf)], axis=1)
            indices = np.concatenate([indices, ties.names[at]], axis=1)
        yield Rectangle(rows, distances, indices, None if twins is None else twins[rows])


class Missing(Exception):
    """A method wants a statistic of the reference that has not been computed yet."""


class Mentioned:
    """The reference as one batch sees it: both its rows and their graph, as far as they are `Known`.

    It offers nothing else, so a method that reaches past its neighbours fails and is never wrong.
    """

    engine = array_engine

    def __init__(self, distinct: int, known: Known, k: int) -> None:
        self.distinct, self._known, self.k, self.counts = distinct, known, k, known.get(COUNTS)

    @cached_property
    def weights(self) -> Array:
        return np.ones(self.distinct) if self.counts is None else ax.floats(self.counts)

    def remember(self, *statistic: Any) -> Array:
        if statistic not in self._known:
            raise Missing(statistic)
        return self._known[statistic]

    @property
    def k_distance(self) -> Array:
        return self.remember(k_distance)

    def stream(self, function: Callable[[Neighborhoods], Array]) -> Array:
        return self.remember(by_distances, function)


def view(hoods: Hoods, known: Known, k: int, run: Run) -> Graph:
    """The batch's graph, given what is known of the rows in its table."""
    reference: Any = Mentioned(len(hoods.names), known, k)
    rows: Any = SimpleNamespace(reference=reference)
    graph = Graph(rows, k, run, reference)
    graph.parts = hoods.parts(reference, k, run)
    return graph


def row_numbers(hoods: Hoods, *members: tuple[Array, Array], work: Work, k: int, own: bool) -> Array:
    """Each query's first rows, itself included, from the names and numbers of the rows in the table."""
    names, numbers = map(np.concatenate, zip(*members, strict=True))
    order = np.argsort(numbers)
    positions = (np.searchsorted(hoods.names, names[order]) - hoods.turn) % len(hoods.names)
    reference = SimpleNamespace(positions=positions, size=len(order), weights=np.bincount(positions))
    as_new = SimpleNamespace(own=False)
    rows: Any = SimpleNamespace(reference=reference, queries=as_new, positions=np.arange(hoods.size))
    with work.running(SHARE) as (_, run):
        graph = Graph(rows, k + own, run)
        graph.parts = hoods.parts(reference, k, run)
        return numbers[order][listing.indices(graph)]


def by_distances(graph: Graph, function: Callable[[Neighborhoods], Array]) -> Array:
    return graph.map(function)
