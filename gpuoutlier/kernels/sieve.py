"""An optional primitive for CDOD: upper bounds that list no neighbours.

A search with a budget gives the same bounds on any engine. An index offers a sieve where making the
lists costs several times as much as the distances do.
"""

from typing import Protocol, runtime_checkable

from ..arrays import Array
from ..run import Run
from . import Queries


class Sieve(Protocol):
    def radii(self, pivots: Array) -> Array:
        """For each block, a distance from its row in ``pivots`` that none of its rows is beyond."""

    def lonely(
        self, queries: Queries, starts: Array, sizes: Array, reach: Array, k: int, budget: int
    ) -> Array:
        """Of some ascending runs of queries, those not seen to have k other rows within their run's reach.

        It looks at about ``budget`` rows for each query, so it may list too many, but never too few.
        """


@runtime_checkable
class HasSieve(Protocol):
    def sieve(self, run: Run) -> Sieve: ...
