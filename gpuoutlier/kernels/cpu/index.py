"""The CPU's index: a tree of boxes, and the choice of how to search it."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ...arrays import Array
from ...run import Run
from .. import Plan, Queries, Search, Shortlist
from . import choice, splits
from .choice import Route
from .exact import rerank
from .filter import Filter, Sifter
from .frame import Frame
from .leaves import Leaves, pack
from .lists import Lists
from .rounding import ROWS, TILE
from .sieve import TreeSieve
from .tasks import task_size
from .walk import Effort, walk


class TreeIndex:
    def __init__(self, x: Array, rows: Array, unit: float, norm: int, run: Run) -> None:
        n, columns = len(rows), x.shape[1]
        run.hold(n * (columns * x.itemsize + 20), "the distinct rows")
        run.require(n * 16, "the partition of the rows")
        order = rows.astype(np.int32)
        self.norm, self.tree = norm, splits.grow(x, order, unit, run)
        self.points = splits.gather(x, order, unit, run)
        self.order, self.starts = order.astype(np.int64), self.tree.starts
        self._strays = 0
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_made": dict(self._made), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def locate(self, points: Array) -> Array:
        return splits.locate(self.tree, points)

    def once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def has(self, key: Hashable) -> bool:
        return key in self._made

    def leaves(self, dtype: type, run: Run) -> Leaves:
        frame = Frame.around if dtype is np.float32 else Frame.plain
        return self.once(dtype, lambda: pack(self.tree, self.points, frame(self.points), dtype, run))

    def filter(self, dtype: type, run: Run) -> Filter:
        return self.once(dtype, lambda: Filter.of(self.points, dtype, run))

    def sifter(self, route: Route, run: Run) -> Sifter:
        aim = route.aim
        assert aim is not None
        return self.once((route.dtype, aim), lambda: Sifter(self.filter(route.dtype, run), aim))

    def sieve(self, run: Run) -> TreeSieve:
        return TreeSieve(self.tree, self.leaves(np.float32, run), self.norm, run)

    def plan(self, queries: Queries, k: int, run: Run) -> Plan:
        job = k, queries.own, queries.size.bit_length(), choice.FORCED
        routes = self.once(job, lambda: choice.choose(self, queries, k, run))
        first, tree, columns = routes[0], routes[-2], self.points.shape[1]
        searches = [functools.partial(self.search, route, run) for route in routes]

        def batch(width: int) -> int:
            room, one_list = run.room(2**23), 12 * Lists.capacity(routes[1].room(width))
            row_bytes = 40 * width + 256 + 12 * columns
            fitting = (room - ROWS * one_list) // (row_bytes + one_list)
            if first is tree:  # which has a list for each lane, and not for each query
                fitting = max(fitting, (room - (splits.LEAF + 2) * one_list) // row_bytes)
            cost = first.cost + width * (10 + columns / 8)
            return min(fitting, max(task_size(queries.size, cost, run), 1 if first is tree else TILE))

        def opening(width: int, budget: int | None, whole: bool) -> Search:
            if first is tree or (budget and choice.scan_cost(budget, columns) < 1000 + first.cost / 8):
                self.leaves(np.float32, run)
                return searches[-2]
            sifter, room = self.sifter(first, run), first.room(width)
            size = 8 * (len(self.points) + TILE) * (Lists.capacity(room) + 8)
            itself = whole and queries.own and queries.size == len(self.points)
            if not itself or run.room(size, shared=True) < size:
                return searches[0]
            read = sifter.survey(k, room, run)
            return lambda some, k, width, budget: rerank(self.points, self.norm, some, read(some), width)

        return Plan(searches, batch, opening)

    def search(
        self, route: Route, run: Run, queries: Queries, k: int, width: int, budget: int | None
    ) -> Shortlist:
        if route.aim:
            found = self.sifter(route, run).sift(queries, k, route.room(width), run, budget)
            return rerank(self.points, self.norm, queries, found, width)
        leaves, effort = (
            self.leaves(route.dtype, run),
            Effort(budget) if budget else Effort(patience=route.patience),
        )
        found, distances, _ = walk(self.tree, leaves, self.norm, queries, k, route.room(width), effort)
        run.count(launches=1, distances=distances)
        best = rerank(self.points, self.norm, queries, found, width)
        strays = np.flatnonzero(found.fill == 0) if effort.patience < np.inf else found.fill[:0]
        # The tree finishes them after all, until that has cost as much as setting the filter up.
        self._strays += len(strays)
        few = 2 * self._strays * choice.scan_cost(*self.points.shape) < choice.rounding_cost(
            *self.points.shape
        )
        rescue = route._replace(patience=np.inf) if few else choice.STRAYS
        for some in run.slices(len(strays), 16 * Lists.capacity(rescue.room(width))) if len(strays) else ():
            rows = strays[some]
            rescued = self.search(rescue, run, queries.part(rows), k, width, None)
            for field, values in zip(best, rescued, strict=True):
                field[rows] = values
        return best
