"""The primitives under the search: one contract, met by each engine.

``array`` is written in the array API and is the specification. ``cpu`` is Numba. An engine may be as
sloppy as it likes about which rows it shortlists, as long as the floor that it reports is true: the
search above decides whether a shortlist proves anything, and asks again if it does not.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..arrays import Array, take
from ..run import Run

# Norms. The Euclidean one is handled as its square for as long as possible.
MANHATTAN, EUCLIDEAN, CHEBYSHEV = 1, 2, 0

# Distances within this relative gap are tied. A shortlist must reach past it to be of any use.
TIE = 1e-9


class Queries(NamedTuple):
    """Rows to find neighbours for, in order of ``home``."""

    points: Array
    home: Array
    """The position in the index of a row that lies nearby."""
    own: bool
    """Whether each query is the row at its home, which is then not listed."""

    @property
    def size(self) -> int:
        return int(self.home.shape[0])

    def part(self, rows: slice | Array) -> "Queries":
        if isinstance(rows, slice):
            return Queries(self.points[rows, ...], self.home[rows], self.own)
        return Queries(take(self.points, rows), take(self.home, rows), self.own)


class Shortlist(NamedTuple):
    """Some near rows for each query."""

    distances: Array
    """(queries, width), exact in float64 and ascending. Infinity marks an empty place."""
    indices: Array
    """Positions in the index. Those of empty places are valid but mean nothing."""
    floor: Array
    """No row that is left out is nearer than this. Infinity means that none is left out."""


type Search = Callable[[Queries, int, int, int | None], Shortlist]
"""``search(queries, k, width, budget)`` aims to list the k nearest rows and their ties.

With a budget it looks at about that many rows for each query, the promising ones first.
"""


class Plan(NamedTuple):
    """How an index would answer some queries."""

    searches: Sequence[Search]
    """In rising precision. The last one's floor is off by float64 rounding at most."""
    batch: Callable[[int], int]
    """How many queries to hand over at once, for a width."""
    opening: Callable[[int, int | None, bool], Search] | None = None
    """``opening(width, budget, whole)`` stands in for the first search, for one pass over some queries.

    It is called before the pass, so it may prepare on all threads. If the pass is over the ``whole``
    of the queries, it may do most of the work at once.
    """


class Index(Protocol):
    """Distinct rows, partitioned into contiguous blocks with bounds."""

    points: Array
    """The rows times ``unit``, block after block."""
    order: Array
    """Which row of the data each position holds."""
    starts: Array
    """The first position of each block, and then the row count."""

    def locate(self, points: Array) -> Array:
        """A home for each of some new rows."""

    def plan(self, queries: Queries, k: int, run: Run) -> Plan: ...


class Engine(Protocol):
    NAME: str

    def leaders(self, x: Array, run: Run) -> Array:
        """For each row, the first row that equals it."""

    def partition(self, x: Array, rows: Array, unit: float, norm: int, run: Run) -> Index:
        """Index these distinct rows of ``x``, times ``unit``, a power of two."""

    def pair_distances(self, a: Array, i: Array, b: Array, j: Array, norm: int, run: Run) -> Array:
        """Exact distances from row ``i[n]`` of ``a`` to each of the rows ``j[n, :]`` of ``b``."""

    def with_copies(self, distances: Array, indices: Array, counts: Array, copies: Array, k: int) -> Array:
        """Each row's first k of: ``copies`` zeros, then each distance ``counts[index]`` times."""
