"""An index of equal blocks under a hierarchy of boxes, built and searched level by level.

Nothing here loops over rows or blocks, so the same steps suit a GPU.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from ... import arrays as ax
from ...arrays import Array
from ...run import MIB, Run, slices
from .. import EUCLIDEAN, Plan, Queries, Search, Shortlist
from .sweep import Sweep

BLOCK = 128
FAN = 4
SAMPLE = 32
# Boxes bound the widest columns only. The others add little to a gap but cost as much.
BOX_COLUMNS = 16


class Visitor(Protocol):
    """Groups of queries on their walk through an index. `Sweep` says what each step does."""

    home: Array
    """For each group, some of its homes, from the first to the last."""

    def reached(
        self, groups: Array, nodes: Array, fan: int, columns: Array, low: Array, high: Array
    ) -> tuple[Array, Array]: ...

    def visit(self, groups: Array, blocks: Array) -> None: ...

    def finish(self, *, complete: bool) -> Shortlist: ...


class BlockIndex:
    """A node of level l is an aligned run of ``FAN ** l`` blocks."""

    def __init__(self, x: Array, rows: Array, unit: float, norm: int, run: Run) -> None:
        n, columns = rows.shape[0], x.shape[1]
        run.hold(n * (columns * ax.item_size(x) + 16), "the distinct rows")
        run.require(n * 48, "the partition of the rows")
        self.norm = norm
        # Up to a few blocks, splitting costs more than it saves.
        self.block = n if n <= 4 * BLOCK else BLOCK
        self.blocks = -(-n // self.block)
        self.starts = ax.at_most(ax.arange(self.blocks + 1, x) * self.block, n)
        self.cuts: list[tuple[Array, Array]] = []
        for halvings in range((self.blocks - 1).bit_length(), 0, -1):
            rows, axis, cut = self._halve(x, rows, unit, self.block << halvings, run)
            self.cuts.append((axis, cut))
        self.order = rows
        self.points = ax.take(x, rows)
        if unit != 1:
            self.points *= unit
        self.top = ((self.blocks - 1).bit_length() + 1) // 2

    def _halve(self, x: Array, rows: Array, unit: float, span: int, run: Run) -> tuple[Array, Array, Array]:
        """Sort each run of ``span`` rows by its widest column: the rows, those columns, and their cuts."""
        xp, n = ax.namespace(x), rows.shape[0]

        def sort(nodes: Array) -> tuple[Array, Array, Array]:
            size = nodes.shape[1]
            axis = xp.argmax(_spreads(ax.take(x, nodes[:, :: max(1, size // SAMPLE)]), unit), axis=1)
            keys = x[nodes, axis[:, None]]
            order = xp.argsort(keys, axis=1, stable=False)
            if size > span // 2:
                cut = ax.floats(ax.take_in_rows(keys, order[:, span // 2 : span // 2 + 1])[:, 0]) * unit
            else:
                cut = ax.full(1, xp.inf, x)
            return xp.reshape(ax.take_in_rows(nodes, order), (-1,)), axis, cut

        whole = xp.reshape(rows[: n - n % span], (n // span, span))
        node_bytes = 32 * span + 24 * SAMPLE * x.shape[1]
        parts = [whole[part, :] for part in run.slices(n // span, node_bytes, ax.tile_bytes(x))]
        parts += [rows[None, n - n % span :]] if n % span else []
        rows, axis, cut = map(ax.join, zip(*run.map(sort, parts), strict=True))
        return rows, axis, cut

    @cached_property
    def box_columns(self) -> Array:
        sample = self.points[None, :: max(1, self.points.shape[0] // 256), :]
        return ax.namespace(sample).argsort(-_spreads(sample, 1.0)[0, :])[: min(BOX_COLUMNS, sample.shape[2])]

    @cached_property
    def boxes(self) -> list[tuple[Array, Array]]:
        """For each level, the low and high corners of its nodes."""
        xp = ax.namespace(self.points)
        low = high = xp.take(self.points, self.box_columns, axis=1)
        boxes = []
        for size in [self.block] + [FAN] * self.top:
            low, high = _reduce_runs(xp.min, low, size), _reduce_runs(xp.max, high, size)
            boxes.append((ax.floats(low), ax.floats(high)))
        return boxes

    def locate(self, points: Array) -> Array:
        every = ax.arange(points.shape[0], points)
        node = every * 0
        for axis, cut in self.cuts:
            node = 2 * node + ax.integers(points[every, ax.take(axis, node)] >= ax.take(cut, node))
        return node * self.block

    def plan(self, queries: Queries, k: int, run: Run) -> Plan:
        def batch(width: int) -> int:
            row_bytes: int = (
                72 * (width + 2) + 16 * self.points.shape[1] + 8 * self.blocks // self.block + 512
            )
            return (
                run.room(min(queries.size * row_bytes, 32 * ax.tile_bytes(self.points)), shared=True)
                // row_bytes
            )

        def route(direct: bool) -> Search:
            def search(scratch: int, queries: Queries, k: int, width: int, budget: int | None) -> Shortlist:
                sweep = Sweep(self.points, self.block, self.norm, direct, queries, k, width, scratch, run)
                return self.walk(sweep, k, budget)

            return shrinking(search, 2 * ax.tile_bytes(self.points))

        return Plan([route(False), route(True)] if self.norm == EUCLIDEAN else [route(True)], batch)

    def walk(self, sweep: Visitor, k: int, budget: int | None) -> Shortlist:
        """Search outward from each group's home, a level at a time, under limits that keep falling."""
        xp, n = ax.namespace(self.points), self.points.shape[0]
        first, last = sweep.home[:, 0] // self.block, sweep.home[:, -1] // self.block
        level = 0
        while self.block * FAN**level < min(2 * k, n):
            level += 1
        span = FAN**level
        first, last = first // span, last // span
        groups, place = ax.ragged(ax.at_most((last + 1) * span, self.blocks) - first * span)
        sweep.visit(groups, ax.take(first, groups) * span + place)
        while level < self.top and (budget is None or self.block * FAN**level < budget):
            # What is new under the homes' parents: the siblings before the first and after the last.
            siblings = ax.arange(FAN, first)
            before, after = (home[:, None] // FAN * FAN + siblings for home in (first, last))
            groups, place = xp.nonzero(xp.concat([before < first[:, None], after > last[:, None]], axis=1))
            nodes = xp.concat([before, after], axis=1)[groups, place]
            sweep.visit(*self._descend(sweep, groups, nodes, 1, level))
            first, last, level = first // FAN, last // FAN, level + 1
        return sweep.finish(complete=level == self.top)

    def _descend(
        self, sweep: Visitor, groups: Array, nodes: Array, fan: int, level: int
    ) -> tuple[Array, Array]:
        """The blocks under these runs of ``fan`` nodes that a query of the paired group has to look into."""
        if nodes.shape[0] == 0:
            return groups, nodes
        groups, nodes = sweep.reached(groups, nodes, fan, self.box_columns, *self.boxes[level])
        return self._descend(sweep, groups, nodes, FAN, level - 1) if level else (groups, nodes)


def shrinking(search: Callable[[int, Queries, int, int, int | None], Shortlist], scratch: int) -> Search:
    """Give a search its scratch bytes. If memory runs out, halve them for good and search half at a time.

    Free memory is known only roughly: other processes share it, and a pool's may lie in small pieces.
    """

    def attempt(queries: Queries, k: int, width: int, budget: int | None) -> Shortlist:
        nonlocal scratch
        found, waiting = [], [queries]
        while waiting:
            some = waiting.pop()
            try:
                found.append(search(scratch, some, k, width, budget))
            except MemoryError:
                if scratch <= MIB and some.size == 1:
                    raise
                scratch = max(scratch // 2, MIB)
                waiting += map(some.part, reversed(slices(some.size, -(-some.size // 2))))
        return joined(found)

    return attempt


def joined(parts: list[Shortlist]) -> Shortlist:
    return Shortlist(*map(ax.join, zip(*parts, strict=True)))


def _spreads(samples: Array, unit: float) -> Array:
    """The variance of each column in each sample of rows."""
    return ax.namespace(samples).var(ax.floats(samples) * unit, axis=1)


def _reduce_runs(reduce: Array, x: Array, size: int) -> Array:
    xp, (n, columns) = ax.namespace(x), x.shape
    whole = [reduce(xp.reshape(x[: n - n % size, :], (n // size, size, columns)), axis=1)]
    return ax.join(whole + ([reduce(x[n - n % size :, :], axis=0, keepdims=True)] if n % size else []))
