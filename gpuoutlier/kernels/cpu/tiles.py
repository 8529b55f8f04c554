"""The filter's kernels: tiles of integer products, and the lists that their keys go to.

Rows are met in a random order. A query that has seen a share f of them has seen about k f of its k
nearest, so its limit can fall to a little past that rank long before k are found. The rare limit that
falls too far only makes a floor too low, and the query is searched again.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from . import vectors as v
from .compiler import inline, kernel, long, rarely
from .lists import Lists, cut_back, select
from .rounding import PANEL, ROWS, TILE
from .vectors import item, load, put

STAGE = 48


class Side(NamedTuple):
    """What the kernel reads of the rows on one side of a comparison."""

    words: Array
    step: Array
    """On our side, times -2."""
    start: Array
    bias: Array
    names: Array


class Goal(NamedTuple):
    """What the limits aim at."""

    rank: int
    total: int
    """How many rows a query will have seen in the end."""
    caution: float
    """By how many deviations a limit stays past the rank that is expected so far."""
    growth: float
    reach: Array
    """For each query, its slack and the likely effect of rounding on a squared distance."""
    slack: Array
    """By the name of a reference row."""


@inline
def _products(ours: Side, theirs: Side, i: int, j: int, per_word: tuple[int, ...]) -> tuple[Any, ...]:
    """Of each of our six rows from i on with their panel from j on."""
    words = ours.words.shape[1]
    a, b = v.splat(item(ours.start, i), PANEL), v.splat(item(ours.start, i + 1), PANEL)
    c, d = v.splat(item(ours.start, i + 2), PANEL), v.splat(item(ours.start, i + 3), PANEL)
    e, f = v.splat(item(ours.start, i + 4), PANEL), v.splat(item(ours.start, i + 5), PANEL)
    w = long(0)
    while True:  # a loop that might not run would cost a copy of every register
        panel = load(theirs.words, j * words + w * PANEL, PANEL)
        a = v.add_products(a, panel, item(ours.words, i * words + w), per_word)
        b = v.add_products(b, panel, item(ours.words, (i + 1) * words + w), per_word)
        c = v.add_products(c, panel, item(ours.words, (i + 2) * words + w), per_word)
        d = v.add_products(d, panel, item(ours.words, (i + 3) * words + w), per_word)
        e = v.add_products(e, panel, item(ours.words, (i + 4) * words + w), per_word)
        f = v.add_products(f, panel, item(ours.words, (i + 5) * words + w), per_word)
        w += 1
        if w == words:
            return a, b, c, d, e, f


@inline
def _keys(products: Any, row: int, ours: Side, others: Any) -> Any:
    scaled = v.convert(products, np.float32) * others[0] * item(ours.step, row)
    return scaled + others[1] + item(ours.bias, row)


@inline
def likely_rank(goal: Goal, seen: int) -> int:
    """A rank among the rows seen so far that the final k-th distance is unlikely to be beyond."""
    share = min(seen / goal.total, 1.0)
    expected = goal.rank * share
    return min(goal.rank, long(expected + goal.caution * (np.sqrt(expected * (1 - share)) + 1) + 1))


@kernel
def scout(
    ours: Side,
    theirs: Side,
    per_word: tuple[int, ...],
    rows: tuple[int, int],
    sample: int,
    lists: Lists,
    goal: Goal,
    least: Array,
    scratch: Array,
) -> None:
    """Set first limits with no list: deal a sample's keys into bins, and rank the least of each bin."""
    rank, width = likely_rank(goal, sample), least.shape[1]
    for i in range(rows[0], rows[1], ROWS):
        for at in range(0, least.size, PANEL):
            v.store(least, at, v.splat(np.float32(np.inf), PANEL))
        at = 0
        for j in range(0, sample, PANEL):
            a, b, c, d, e, f = _products(ours, theirs, i, j, per_word)
            others = load(theirs.step, j, PANEL), load(theirs.bias, j, PANEL)
            _lower(least, at, _keys(a, i, ours, others))
            _lower(least, at + width, _keys(b, i + 1, ours, others))
            _lower(least, at + 2 * width, _keys(c, i + 2, ours, others))
            _lower(least, at + 3 * width, _keys(d, i + 3, ours, others))
            _lower(least, at + 4 * width, _keys(e, i + 4, ours, others))
            _lower(least, at + 5 * width, _keys(f, i + 5, ours, others))
            at = at + PANEL if at + PANEL < width else 0
        for row in range(i, i + ROWS):
            key = select(least, (row - i) * width, width, rank, rank >> 3, scratch)
            put(lists.limit, row, min(item(lists.limit, row), (key + item(goal.reach, row)) * goal.growth))
            put(lists.due, row, min(3 * rank + 16, lists.room))


@inline
def _lower(least: Array, at: int, keys: Any) -> None:
    v.store(least, at, v.minimum(load(least, at, PANEL), keys))


@kernel
def sift(
    ours: Side,
    theirs: Side,
    per_word: tuple[int, ...],
    spans: tuple[int, int, int, int],
    seen: tuple[int, int],
    both: bool,
    lists: Lists,
    goal: Goal,
    keys: Array,
    marks: Array,
    scratch: Array,
) -> None:
    """Offer each of their rows to each of ours, and the other way round if ``both``.

    If ``both``, the two spans are the same rows or share none. The lists end in a panel that wants
    nothing: the products leave no register for a constant.
    """
    first, stop, their_first, their_stop = spans
    for block in range(first, stop, TILE):
        end, itself = min(block + TILE, stop), both and first == their_first
        for j in range(block if itself else their_first, their_stop, PANEL):
            staged, mutual = long(0), both and not (itself and j < end)
            for i in range(block, end, ROWS):
                a, b, c, d, e, f = _products(ours, theirs, i, j, per_word)
                limits = load(lists.limit, j if mutual else len(lists.limit) - PANEL, PANEL)
                others = load(theirs.step, j, PANEL), load(theirs.bias, j, PANEL), limits
                staged = _stage(a, i, ours, lists, others, keys, marks, staged)
                staged = _stage(b, i + 1, ours, lists, others, keys, marks, staged)
                staged = _stage(c, i + 2, ours, lists, others, keys, marks, staged)
                staged = _stage(d, i + 3, ours, lists, others, keys, marks, staged)
                staged = _stage(e, i + 4, ours, lists, others, keys, marks, staged)
                staged = _stage(f, i + 5, ours, lists, others, keys, marks, staged)
                if staged > STAGE - ROWS or i + ROWS >= end:
                    now = seen[0] + j + PANEL - their_first, seen[1] + i + ROWS - first
                    _deal(keys, marks, staged, j, theirs.names, mutual, now, lists, goal, scratch)
                    staged = 0


@inline
def _stage(
    products: Any, row: int, ours: Side, lists: Lists, others: Any, keys: Array, marks: Array, staged: int
) -> int:
    """Set one row's keys aside if any is under either limit. No branch depends on that."""
    found = _keys(products, row, ours, others)
    near = v.bits(found < v.maximum(others[2], item(lists.limit, row)))
    v.store(keys, staged * PANEL, found)
    put(marks, 2 * staged, row)
    put(marks, 2 * staged + 1, near)
    return staged + (near != 0)


@inline
def _deal(
    keys: Array,
    marks: Array,
    staged: int,
    panel: int,
    names: Array,
    both: bool,
    seen: tuple[int, int],
    lists: Lists,
    goal: Goal,
    scratch: Array,
) -> None:
    """Move the staged keys to their rows' lists."""
    spare = (item(marks, 0) + 1) * lists.keys.shape[1] - 1
    for s in range(staged):
        row, near = item(marks, 2 * s), item(marks, 2 * s + 1)
        while near:
            lane, near = v.lowest_bit(near), near & near - 1
            key = item(keys, s * PANEL + lane)
            due = long(_append(lists, row, key, item(names, panel + lane), spare))
            due += 2 * (both and _append(lists, panel + lane, key, item(names, row), spare))
            while due:
                _cut(lists, goal, row if due & 1 else panel + lane, seen[0] if due & 1 else seen[1], scratch)
                due &= due - 1


@inline
def _append(lists: Lists, row: int, key: float, name: int, spare: int) -> bool:
    """Returns whether the list is due."""
    wanted = long(key < item(lists.limit, row))
    at, fill = row * lists.keys.shape[1] + item(lists.fill, row), item(lists.fill, row) + wanted
    # An unwanted key goes to one spare place, which costs neither a branch nor a cache miss.
    at = at * wanted + spare * (1 - wanted)
    put(lists.keys, at, key)
    put(lists.names, at, name)
    put(lists.fill, row, fill)
    return fill >= item(lists.due, row)


@rarely
def _cut(lists: Lists, goal: Goal, row: int, seen: int, scratch: Array) -> None:
    at, count, rank = row * lists.keys.shape[1], long(item(lists.fill, row)), likely_rank(goal, seen)
    for i in range(0, count, 16):
        v.prefetch(lists.keys, at + i)
        v.prefetch(lists.names, at + i)
    # With both slacks put back, a key is the squared distance between the rounded rows.
    for i in range(count):
        put(scratch, i, item(lists.keys, at + i) + item(goal.slack, item(lists.names, at + i)))
    key = select(
        scratch, long(0), count, rank, (rank >> 5) if seen >= goal.total else 1 + (rank >> 3), scratch
    )
    cut_back(lists, row, (key + item(goal.reach, row)) * goal.growth, rank, scratch)


@kernel
def settle(lists: Lists, goal: Goal, rows: Array, scratch: Array) -> None:
    for i in range(len(rows)):
        ahead = rows[min(i + 2, len(rows) - 1)]
        for at in range(ahead * lists.keys.shape[1], ahead * lists.keys.shape[1] + lists.fill[ahead], 16):
            v.prefetch(lists.keys, at)
            v.prefetch(lists.names, at)
        _cut(lists, goal, rows[i], goal.total, scratch)
