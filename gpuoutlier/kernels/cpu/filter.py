"""Comparing every pair in 8 or 16 bits, for data that no tree prunes.

Rows are met in a random order. A query that has seen a share f of them has seen about k f of its k
nearest, so its limit can fall to a little past that rank long before k are found. The rare limit that
falls too far only makes a floor too low, and the query is searched again.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...arrays import Array
from ...run import Run, slices
from .. import TIE, Queries
from . import vectors as v
from .compiler import inline, kernel, long, rarely
from .exact import Candidates
from .frame import Frame
from .lists import Lists, cut_back, select
from .rounding import PANEL, ROWS, TILE, Rounded, panels, round_rows
from .tasks import aligned, constant
from .vectors import item, load, put

Span: TypeAlias = tuple[int, int]

GROUP = 4096
STAGE = 48
PRODUCTS = 10**10
"""How many pairs of words one call may multiply, so that it ends soon after Ctrl-C."""


class Filter(NamedTuple):
    """The reference rows, shuffled and rounded."""

    dtype: type
    frame: Frame
    order: Array
    rows: Rounded
    panels: Array

    @classmethod
    def of(cls, points: Array, dtype: type, run: Run) -> "Filter":
        size = np.dtype(dtype).itemsize
        run.hold((len(points) + TILE) * (2 * size * (points.shape[1] + 8) + 48), "the rounded rows")
        frame, order = Frame.around(points), np.random.default_rng(size).permutation(len(points))
        rows = round_rows(points, order, frame, dtype, run)
        return cls(dtype, frame, order.astype(np.int32), rows, panels(rows, dtype, run))


class Side(NamedTuple):
    """What the kernel reads of the rows on one side of a comparison."""

    words: Array
    step: Array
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


class Sifter:
    """A filter with its t, which is chosen for one k."""

    def __init__(self, reference: Filter, t: float, caution: float) -> None:
        self.reference, self.t, self.caution = reference, t, caution
        rows, self.size = reference.rows, len(reference.order)
        self.side = Side(reference.panels, rows.step, rows.start, rows.bias(t), reference.order)
        self.slack = np.empty(self.size, np.float32)
        self.slack[reference.order] = rows.slack(t)[: self.size]
        self.per_word = constant(4 // np.dtype(reference.dtype).itemsize)

    def _start(self, rows: Rounded, count: int, rank: int, room: int) -> tuple[Side, Lists, Goal]:
        lists = Lists.empty(len(rows.step), room, np.float32)
        lists.limit[count:], lists.due[:] = -np.inf, 16
        # The errors point anywhere, so of their worst effect about 1 / sqrt(columns) is usual.
        noise = min(1.0, 2.2 / len(self.reference.frame.centre) ** 0.5)
        growth, reach = (1 + 4 * TIE + self.t * noise) / (1 - self.t), rows.slack(self.t) * (1 + 2 * noise)
        goal = Goal(rank, self.size, self.caution, growth, reach, self.slack)
        return Side(rows.words, rows.step, rows.start, rows.bias(self.t), self.side.names), lists, goal

    def _finish(self, lists: Lists, goal: Goal, rows: Array) -> Candidates:
        _settle(lists, goal, rows, lists.scratch())
        floor = np.sqrt(np.maximum(lists.limit[rows], 0, dtype=np.float64) * (1 - self.t))
        starts = rows * lists.names.shape[1]
        return Candidates(lists.names.ravel(), starts, lists.fill[rows], floor / self.reference.frame.scale)

    def _sift(
        self,
        ours: Side,
        lists: Lists,
        goal: Goal,
        rows: Span,
        others: Span,
        seen: tuple[int, int],
        both: bool,
    ) -> None:
        stage = aligned(STAGE * PANEL, np.float32), np.empty((STAGE, 2), np.int64), lists.scratch()
        _sift(ours, self.side, self.per_word, rows + others, seen, both, lists, goal, *stage)

    def sift(self, queries: Queries, k: int, room: int, run: Run) -> Candidates:
        """Up to ``room`` candidates for each query."""
        reference, every = self.reference, np.arange(queries.size)
        rows = round_rows(queries.points, every, reference.frame, reference.dtype, run)
        ours, lists, goal = self._start(rows, queries.size, k + queries.own, room)

        def meet(others: slice) -> None:
            self._sift(ours, lists, goal, (0, queries.size), _rows(others), (others.start * TILE, 0), False)

        run.each(meet, slices(len(self.side.step) // TILE, PRODUCTS // (rows.words.size * TILE)))
        run.count(launches=1, distances=queries.size * self.size)
        return self._finish(lists, goal, every)

    def survey(self, k: int, room: int, run: Run) -> Callable[[Queries], Candidates]:
        """Compare the reference with itself, each pair once. Returns a way to read rows' candidates."""
        rows = self.reference.rows
        ours, lists, goal = self._start(rows, self.size, k + 1, room)
        # The ends of two groups' lists should stay in the cache.
        tiles, most = len(rows.step) // TILE, min(int((PRODUCTS / rows.words.shape[1]) ** 0.5), GROUP)
        groups = [_rows(group) for group in slices(tiles, min(-(-tiles // (4 * run.threads)), most // TILE))]
        count, locks, seen = len(groups), [threading.RLock() for _ in groups], [0] * len(groups)

        def meet(pair: tuple[int, int]) -> None:
            a, b = pair
            with locks[a], locks[b]:
                self._sift(ours, lists, goal, groups[a], groups[b], (seen[a], seen[b]), True)
                for one, other in {(a, b), (b, a)}:
                    seen[one] += groups[other][1] - groups[other][0]

        def turn(number: int) -> list[tuple[int, int]]:
            """Pairs that share no group, so that threads seldom wait."""
            return [(a, b) for a in range(count) if a < (b := (number - a) % count)]

        pairs = [(a, a) for a in range(count)] + [pair for number in range(count) for pair in turn(number)]
        run.map(meet, pairs, "comparing")
        run.count(launches=len(pairs), distances=self.size * (self.size + TILE) // 2)
        place = np.empty(self.size, np.int64)
        place[self.reference.order] = np.arange(self.size)
        return lambda queries: self._finish(lists, goal, place[queries.home])


def _rows(tiles: slice) -> Span:
    return tiles.start * TILE, tiles.stop * TILE


@kernel
def _sift(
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

    If ``both``, the two spans are the same rows or share none.
    """
    (first, stop, their_first, their_stop), words = spans, ours.words.shape[1]
    for block in range(first, stop, TILE):
        end, itself = min(block + TILE, stop), both and first == their_first
        for j in range(block if itself else their_first, their_stop, PANEL):
            staged, mutual = long(0), both and not (itself and j < end)
            for i in range(block, end, ROWS):
                a, b = v.splat(item(ours.start, i), PANEL), v.splat(item(ours.start, i + 1), PANEL)
                c, d = v.splat(item(ours.start, i + 2), PANEL), v.splat(item(ours.start, i + 3), PANEL)
                e, f = v.splat(item(ours.start, i + 4), PANEL), v.splat(item(ours.start, i + 5), PANEL)
                for w in range(words):
                    panel = load(theirs.words, j * words + w * PANEL, PANEL)
                    a = v.add_products(a, panel, item(ours.words, i * words + w), per_word)
                    b = v.add_products(b, panel, item(ours.words, (i + 1) * words + w), per_word)
                    c = v.add_products(c, panel, item(ours.words, (i + 2) * words + w), per_word)
                    d = v.add_products(d, panel, item(ours.words, (i + 3) * words + w), per_word)
                    e = v.add_products(e, panel, item(ours.words, (i + 4) * words + w), per_word)
                    f = v.add_products(f, panel, item(ours.words, (i + 5) * words + w), per_word)
                limits = load(lists.limit, j, PANEL) if mutual else v.splat(np.float32(-np.inf), PANEL)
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
    steps, biases, limits = others
    found = (
        v.convert(products, np.float32) * steps * (item(ours.step, row) * np.float32(-2))
        + biases
        + item(ours.bias, row)
    )
    near = v.bits(found < v.maximum(limits, item(lists.limit, row)))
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
    """Cut a list back to a rank that the final k-th distance is unlikely to be beyond."""
    at, count, share = row * lists.keys.shape[1], long(item(lists.fill, row)), min(seen / goal.total, 1.0)
    for i in range(0, count, 16):
        v.prefetch(lists.keys, at + i)
        v.prefetch(lists.names, at + i)
    expected = goal.rank * share
    rank = min(goal.rank, long(expected + goal.caution * (np.sqrt(expected * (1 - share)) + 1) + 1))
    # With both slacks put back, a key is the squared distance between the rounded rows.
    for i in range(count):
        put(scratch, i, item(lists.keys, at + i) + item(goal.slack, item(lists.names, at + i)))
    key = select(scratch, long(0), count, rank, (rank >> 5) if share == 1 else 1 + (rank >> 3), scratch)
    cut_back(lists, row, (key + item(goal.reach, row)) * goal.growth, rank, scratch)


@kernel
def _settle(lists: Lists, goal: Goal, rows: Array, scratch: Array) -> None:
    for i in range(len(rows)):
        ahead = rows[min(i + 2, len(rows) - 1)]
        for at in range(ahead * lists.keys.shape[1], ahead * lists.keys.shape[1] + lists.fill[ahead], 16):
            v.prefetch(lists.keys, at)
            v.prefetch(lists.names, at)
        _cut(lists, goal, rows[i], goal.total, scratch)
