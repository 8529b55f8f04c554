"""The CPU's index: a tree of boxes, and the choice of how to search it."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from ...arrays import Array
from ...run import Run
from .. import Plan, Queries, Shortlist
from . import splits, walk
from .exact import rerank
from .frame import Frame
from .leaves import Leaves, pack
from .tasks import task_size

T = TypeVar("T")


class TreeIndex:
    def __init__(self, x: Array, rows: Array, unit: float, norm: int, run: Run) -> None:
        n, columns = len(rows), x.shape[1]
        run.hold(n * (columns * x.itemsize + 20), "the distinct rows")
        run.require(n * 16, "the partition of the rows")
        order = rows.astype(np.int32)
        self.norm, self.tree = norm, splits.grow(x, order, unit, run)
        self.points = splits.gather(x, order, unit, run)
        self.order, self.starts = order.astype(np.int64), self.tree.starts
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _made={}, _lock=threading.RLock())

    def locate(self, points: Array) -> Array:
        return splits.locate(self.tree, points)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def leaves(self, dtype: type, run: Run) -> Leaves:
        frame = Frame.around if dtype is np.float32 else Frame.plain
        return self.once(dtype, lambda: pack(self.tree, self.points, frame(self.points), dtype, run))

    def plan(self, queries: Queries, k: int, run: Run) -> Plan:
        self.leaves(np.float32, run)

        def batch(width: int) -> int:
            row_bytes = 48 * width + 256 + self.points[:1].nbytes
            return min(run.room(2**22) // row_bytes, task_size(queries.size, 200 + 10 * width, run))

        return Plan([functools.partial(self.search, dtype, run) for dtype in (np.float32, np.float64)], batch)

    def search(
        self, dtype: type, run: Run, queries: Queries, k: int, width: int, budget: int | None
    ) -> Shortlist:
        room = width + width // 2 + 32
        found, distances, _ = walk.walk(
            self.tree, self.leaves(dtype, run), self.norm, queries, k, room, budget or 2**40
        )
        run.count(launches=1, distances=distances)
        return rerank(self.points, self.norm, queries, found, np.arange(queries.size), width)
