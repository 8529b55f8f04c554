"""Comparing every pair in 8 or 16 bits, for data that no tree prunes.

Rows are met in a random order. A query that has seen a share f of them has seen about k f of its k
nearest, so its limit can fall to a little past that rank long before k are found. The rare limit that
falls too far only makes a floor too low, and the query is searched again.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...run import Run, slices
from .. import TIE, Queries
from . import vectors as v
from .compiler import inline, kernel, long, rarely
from .exact import Candidates
from .frame import Frame
from .lists import Lists, cut_back
from .rounding import PANEL, ROWS, TILE, Rounded, panels, round_rows
from .tasks import LONGEST, constant
from .vectors import item, load, put

BLOCK = 384
STAGE = 48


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
    rank: int
    total: int
    """How many rows a query will have seen in the end."""
    growth: float
    reach: Array
    """A limit is the key of the rank, plus the query's reach, and then grown."""


class Sifter:
    """A filter with its t, which is chosen for one k."""

    def __init__(self, reference: Filter, t: float) -> None:
        self.reference, self.t = reference, t
        rows, self.size = reference.rows, len(reference.order)
        self.side = Side(reference.panels, rows.step, rows.start, rows.bias(t), reference.order)
        self.typical = float(np.median(rows.slack(t)[: min(self.size, 255)]))
        self.per_word = constant(4 // np.dtype(reference.dtype).itemsize)

    def _start(self, rows: Rounded, count: int, rank: int, room: int) -> tuple[Side, Lists, Goal]:
        lists, slack = Lists.empty(len(rows.step), room, np.float32), rows.slack(self.t)
        lists.limit[count:], lists.due[:] = -np.inf, 24
        # The k-th distance is above its key by the slack of both rows. The neighbour's is a guess.
        reach = slack + 1.25 * np.maximum(slack, np.minimum(self.typical, 4 * slack))
        goal = Goal(rank, self.size, (1 + 4 * TIE + self.t / 8) / (1 - self.t), reach)
        return Side(rows.words, rows.step, rows.start, rows.bias(self.t), self.side.names), lists, goal

    def _finish(self, lists: Lists, goal: Goal, rows: Array) -> Candidates:
        _settle(lists, goal, rows, lists.scratch())
        floor = (
            np.sqrt(np.maximum(lists.limit[rows], 0, dtype=np.float64) * (1 - self.t))
            / self.reference.frame.scale
        )
        return Candidates(lists.names.ravel(), rows * lists.names.shape[1], lists.fill[rows], floor)

    def _sift(
        self,
        ours: Side,
        lists: Lists,
        goal: Goal,
        rows: slice,
        others: slice,
        seen: tuple[int, int],
        both: bool,
    ) -> None:
        stage = np.empty((STAGE, PANEL), np.float32), np.empty((STAGE, 2), np.int64), lists.scratch()
        spans = rows.start * TILE, rows.stop * TILE, others.start * TILE, others.stop * TILE
        _sift(ours, self.side, self.per_word, spans, seen, both, lists, goal, *stage)

    def sift(self, queries: Queries, k: int, room: int, run: Run) -> Candidates:
        """Up to ``room`` candidates for each query."""
        reference, every = self.reference, np.arange(queries.size)
        rows = round_rows(queries.points, every, reference.frame, reference.dtype, run)
        ours, lists, goal = self._start(rows, queries.size, k + queries.own, room)
        tiles = slice(0, len(rows.step) // TILE)
        pieces = slices(len(self.side.step) // TILE, int(LONGEST * 100) // (rows.words.size * TILE))
        run.each(
            lambda others: self._sift(ours, lists, goal, tiles, others, (others.start * TILE, 0), False),
            pieces,
        )
        run.count(launches=1, distances=queries.size * self.size)
        return self._finish(lists, goal, every)

    def survey(self, k: int, room: int, run: Run) -> Any:
        """Compare the reference with itself, each pair once. Returns a way to read some rows' candidates."""
        rows = self.reference.rows
        ours, lists, goal = self._start(rows, self.size, k + 1, room)
        tiles, side = len(rows.step) // TILE, int((LONGEST * 100 / rows.words.shape[1]) ** 0.5)
        groups = slices(tiles, min(tiles // max(16, 4 * run.threads), side // TILE))
        locks, seen = [threading.Lock() for _ in groups], [0] * len(groups)

        def meet(pair: tuple[int, int]) -> None:
            a, b = pair
            with locks[a], locks[b] if a != b else threading.Lock():
                self._sift(ours, lists, goal, groups[a], groups[b], (seen[a], seen[b]), a != b)
                for one, other in {(a, b), (b, a)}:
                    seen[one] += (groups[other].stop - groups[other].start) * TILE

        # The pairs of one turn share no group, so threads seldom wait.
        count = len(groups)
        turns = [
            (a, (turn - a) % count) for turn in range(count) for a in range(count) if a < (turn - a) % count
        ]
        run.map(meet, [(a, a) for a in range(count)] + turns, "comparing")
        run.count(launches=count + len(turns), distances=self.size * (self.size + self.size // count) // 2)
        place = np.empty(self.size, np.int64)
        place[self.reference.order] = np.arange(self.size)
        return lambda queries: self._finish(lists, goal, place[queries.home])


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
    """Offer each of their rows to each of ours, and the other way round if ``both``."""
    (first, stop, their_first, their_stop), words = spans, ours.words.shape[1]
    for block in range(first, stop, BLOCK):
        end = min(block + BLOCK, stop)
        for j in range(their_first, their_stop, PANEL):
            staged = 0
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
                limits = load(lists.limit, j, PANEL) if both else v.splat(np.float32(-np.inf), PANEL)
                others = load(theirs.step, j, PANEL), load(theirs.bias, j, PANEL), limits
                staged = _stage(a, i, ours, lists, others, keys, marks, staged)
                staged = _stage(b, i + 1, ours, lists, others, keys, marks, staged)
                staged = _stage(c, i + 2, ours, lists, others, keys, marks, staged)
                staged = _stage(d, i + 3, ours, lists, others, keys, marks, staged)
                staged = _stage(e, i + 4, ours, lists, others, keys, marks, staged)
                staged = _stage(f, i + 5, ours, lists, others, keys, marks, staged)
                if staged > STAGE - ROWS or i + ROWS == end:
                    now = seen[0] + j + PANEL - their_first, seen[1] + i + ROWS - first
                    _deal(keys, marks, staged, j, theirs.names, both, now, lists, goal, scratch)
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
    for s in range(staged):
        row, near = item(marks, 2 * s), item(marks, 2 * s + 1)
        while near:
            lane, near = v.lowest_bit(near), near & near - 1
            key = item(keys, s * PANEL + lane)
            if _append(lists, row, key, item(names, panel + lane)):
                _cut(lists, goal, row, seen[0], scratch)
            if both and _append(lists, panel + lane, key, item(names, row)):
                _cut(lists, goal, panel + lane, seen[1], scratch)


@inline
def _append(lists: Lists, row: int, key: float, name: int) -> bool:
    """Returns whether the list is due."""
    fill = item(lists.fill, row)
    put(lists.keys, row * lists.keys.shape[1] + fill, key)
    put(lists.names, row * lists.keys.shape[1] + fill, name)
    fill += key < item(lists.limit, row)
    put(lists.fill, row, fill)
    return fill >= item(lists.due, row)


@rarely
def _cut(lists: Lists, goal: Goal, row: int, seen: int, scratch: Array) -> None:
    """Cut a list back to a rank that the final k-th distance is unlikely to be beyond: four deviations."""
    share = min(seen / goal.total, 1.0)
    rank = min(goal.rank, long(goal.rank * share + 4 * np.sqrt(goal.rank * share * (1 - share)) + 4))
    margin = item(goal.reach, row) * goal.growth, 0.0, goal.growth - 1
    cut_back(lists, row, rank, (rank >> 5) if share == 1 else 1 + (rank >> 3), margin, scratch)


@kernel
def _settle(lists: Lists, goal: Goal, rows: Array, scratch: Array) -> None:
    for row in rows:
        _cut(lists, goal, row, goal.total, scratch)
