"""Comparing every pair in 8 or 16 bits, for data that no tree prunes."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...run import Run, slices
from .. import TIE, Queries
from . import tiles
from .exact import Candidates
from .frame import Frame
from .lists import Lists
from .rounding import PANEL, ROWS, TILE, Rounded, panels, round_rows
from .tasks import aligned, constant
from .tiles import STAGE, Goal, Side

type Span = tuple[int, int]

GROUP = 4096
SCOUTED = 60_000
"""How many words a query may multiply for its first limit."""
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


class Aim(NamedTuple):
    """How tightly a filter is run. That decides how many queries it proves, and never what is true."""

    t: float
    noise: float = 1.0
    """The share of rounding's worst effect on a distance that limits allow for."""
    caution: float = 2.5


class Sifter:
    """A filter with its aim, which is chosen for one k."""

    def __init__(self, reference: Filter, aim: Aim) -> None:
        self.reference, self.aim, t = reference, aim, aim.t
        rows, self.size = reference.rows, len(reference.order)
        self.side = Side(reference.panels, rows.step, rows.start, rows.bias(t), reference.order)
        self.lengths = rows.length.astype(np.float32)
        self.slack = np.empty(self.size, np.float32)
        self.slack[reference.order] = rows.slack(t)[: self.size]
        self.per_word = constant(4 // np.dtype(reference.dtype).itemsize)

    def _start(self, rows: Rounded, count: int, rank: int, room: int, total: int) -> tuple[Side, Lists, Goal]:
        lists = Lists.empty(len(rows.step) + PANEL, room, np.float32, count + ROWS)
        lists.limit[count:], lists.due[:] = -np.inf, 16
        t, noise, caution = self.aim
        growth, reach = (1 + 4 * TIE + t * noise) / (1 - t), rows.slack(t) * (1 + 2 * noise)
        goal = Goal(rank, total, caution, growth, reach, self.slack)
        return Side(rows.words, -2 * rows.step, rows.start, rows.bias(t), self.side.names), lists, goal

    def _finish(self, lists: Lists, goal: Goal, rows: Array) -> Candidates:
        tiles.settle(lists, goal, rows, lists.scratch())
        floor = np.sqrt(np.maximum(lists.limit[rows], 0, dtype=np.float64) * (1 - self.aim.t))
        floor = floor if goal.total == self.size else np.zeros_like(floor)
        starts = rows * lists.names.shape[1]
        return Candidates(lists.names.ravel(), starts, lists.fill[rows], floor / self.reference.frame.scale)

    def _scout(self, ours: Side, lists: Lists, goal: Goal, rows: Span) -> None:
        """Take first limits from a sample, as large as the appends that it saves will pay for."""
        sample = min(goal.total // 8, SCOUTED // (ours.words.shape[1] + 4)) // PANEL * PANEL
        rank = int(tiles.likely_rank.py_func(goal, sample))
        width = -(-3 * rank // 64) * 64
        if width <= sample:
            least, plain = (
                aligned(ROWS * width, np.float32).reshape(ROWS, width),
                self.side._replace(bias=self.lengths),
            )
            tiles.scout(ours, plain, self.per_word, rows, sample, lists, goal, least, np.empty_like(least))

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
        tiles.sift(ours, self.side, self.per_word, rows + others, seen, both, lists, goal, *stage)

    def sift(self, queries: Queries, k: int, room: int, run: Run, budget: int | None = None) -> Candidates:
        """Up to ``room`` candidates for each query. A budget takes the first rows, which are random."""
        reference, every = self.reference, np.arange(queries.size)
        rows = round_rows(queries.points, every, reference.frame, reference.dtype, run)
        ours, lists, goal = self._start(
            rows, queries.size, k + queries.own, room, min(budget or self.size, self.size)
        )

        def meet(others: slice) -> None:
            self._sift(ours, lists, goal, (0, queries.size), _rows(others), (others.start * TILE, 0), False)

        self._scout(ours, lists, goal, (0, queries.size))
        run.each(meet, slices(-(-goal.total // TILE), PRODUCTS // (rows.words[: queries.size].size * TILE)))
        run.count(launches=1, distances=queries.size * goal.total)
        return self._finish(lists, goal, every)

    def survey(self, k: int, room: int, run: Run) -> Callable[[Queries], Candidates]:
        """Compare the reference with itself, each pair once. Returns a way to read rows' candidates."""
        rows = self.reference.rows
        ours, lists, goal = self._start(rows, self.size, k + 1, room, self.size)
        # The ends of two groups' lists should stay in the cache.
        whole, most = len(rows.step) // TILE, min(int((PRODUCTS / rows.words.shape[1]) ** 0.5), GROUP)
        groups = [_rows(group) for group in slices(whole, min(-(-whole // (4 * run.threads)), most // TILE))]
        count, locks, seen = len(groups), [threading.RLock() for _ in groups], [0] * len(groups)

        def meet(pair: tuple[int, int]) -> None:
            a, b = sorted(pair)
            with locks[a], locks[b]:
                if a == b:
                    self._scout(ours, lists, goal, groups[a])
                self._sift(ours, lists, goal, groups[a], groups[b], (seen[a], seen[b]), True)
                for one, other in {(a, b), (b, a)}:
                    seen[one] += groups[other][1] - groups[other][0]

        # The pairs with one sum share no group. By rising gap, neither do any that follow each other
        # closely, so threads seldom wait.
        pairs = [(a, a) for a in range(count)] + [
            ((total - gap) // 2 % count, (total + gap) // 2 % count)
            for total in range(count)
            for gap in range(2 - total % 2, count, 2)
        ]
        run.map(meet, pairs, "comparing")
        run.count(launches=len(pairs), distances=self.size * (self.size + TILE) // 2)
        place = np.empty(self.size, np.int64)
        place[self.reference.order] = np.arange(self.size)
        return lambda queries: self._finish(lists, goal, place[queries.home])


def _rows(some: slice) -> Span:
    """The rows of some tiles."""
    return some.start * TILE, some.stop * TILE
