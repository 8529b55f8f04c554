"""Lists of candidates that are appended to blindly, and cut back now and then.

A list holds every row offered so far whose *key* is under the list's limit. Cutting back is linear in
its length and never sorts, so the cost of a candidate hardly grows with k.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from . import vectors as v
from .compiler import inline, long, rarely
from .tasks import aligned
from .vectors import LANES, item, load, put

PIVOTS = 16
SPILL = 2 * LANES
"""How many candidates may be appended between two looks at a list's length."""


class Lists(NamedTuple):
    keys: Array
    names: Array
    fill: Array
    limit: Array
    due: Array
    """The length at which a list is cut back next."""
    room: int
    """The most that a list keeps when it is cut back, whatever its limit would allow."""

    @classmethod
    def empty(cls, rows: int, room: int, dtype: Any, used: int) -> "Lists":
        """Only the first ``used`` of the rows get the memory to hold candidates."""
        size = used * cls.capacity(room)
        keys, names = (aligned(size, kind).reshape(used, -1) for kind in (dtype, np.int32))
        fill, due = np.zeros(rows, np.int32), np.zeros(rows, np.int32)
        return cls(keys, names, fill, np.full(rows, np.inf, dtype), due, room)

    @staticmethod
    def capacity(room: int) -> int:
        return (room + room // 2 + 2 * SPILL + 31) // 32 * 32 + 16  # no power of two, for the cache's sake

    def scratch(self) -> Array:
        return np.empty_like(self.keys[:1])


@inline
def first_lanes(count: int) -> int:
    """The bits of the first ``count`` lanes of a register."""
    return (1 << min(count, LANES)) - 1


@inline
def _pivot(keys: Array, at: int, count: int, rank: int) -> tuple[float, int, float, int]:
    """The two of a sample of keys that bracket this rank, each with how many keys are at most it."""
    pivots, ranks = v.sample(keys, at, PIVOTS, count), v.splat(np.int32(0), PIVOTS)
    for i in range(at, at + count):
        ranks = v.where(pivots >= item(keys, i), ranks + 1, ranks)
    low, high = ranks < rank, ranks >= rank
    return (
        v.most(v.where(low, pivots, -np.inf)),
        v.most(v.where(low, ranks, 0)),
        v.least(v.where(high, pivots, np.inf)),
        v.least(v.where(high, ranks, 2**31 - 1)),
    )


@inline
def select(keys: Array, at: int, count: int, rank: int, slack: int, scratch: Array) -> float:
    """A key whose rank is between ``rank`` and ``rank + slack``, or infinity if there are too few.

    This is quickselect with many pivots at once.
    """
    found = keys.dtype.type(np.inf)
    while count >= rank:  # in a later round, fewer means that the rank falls among the ties of ``found``
        low, below, high, through = _pivot(keys, at, count, rank)
        found = min(found, high)
        if through <= rank + slack:
            break
        between = 0
        for i in range(0, count, LANES):
            some = load(keys, at + i, LANES)
            chosen = v.bits(some > low) & v.bits(some < high) & first_lanes(count - i)
            v.store_chosen(scratch, between, some, chosen)
            between += v.count_bits(chosen)
        keys, at, count, rank = scratch, 0, between, rank - below
    return found


@inline
def cut_back(lists: Lists, row: int, limit: float, rank: int, scratch: Array) -> None:
    """Lower a list's limit, and drop what is over it. A full list may end in ties with its limit."""
    keys, names, at, count = lists.keys, lists.names, row * lists.keys.shape[1], long(0)
    put(lists.limit, row, min(item(lists.limit, row), limit))
    under, fill = item(lists.limit, row), item(lists.fill, row)
    for i in range(0, fill, LANES):
        some = load(keys, at + i, LANES)
        chosen = v.bits(some <= under) & first_lanes(fill - i)
        v.store_chosen(names, at + count, load(names, at + i, LANES), chosen)
        v.store_chosen(keys, at + count, some, chosen)
        count += v.count_bits(chosen)
    if count > lists.room:
        put(lists.limit, row, _keep_smallest(keys, names, at, count, lists.room, scratch))
        count = lists.room
    put(lists.fill, row, count)
    put(lists.due, row, min(count + max(count, rank) // 2 + 16, keys.shape[1] - 2 * SPILL))


@rarely
def _keep_smallest(keys: Array, names: Array, at: int, count: int, room: int, scratch: Array) -> float:
    """Keep exactly ``room`` candidates, through a tie if need be, and return the largest key."""
    last, ties = select(keys, at, count, room, long(0), scratch), room
    for i in range(at, at + count):
        ties -= item(keys, i) < last
    for i in range(at, at + count):
        key = item(keys, i)
        put(keys, at, key)
        put(names, at, item(names, i))
        ties -= key == last
        at += (key < last) | (key == last) & (ties >= 0)
    return last
