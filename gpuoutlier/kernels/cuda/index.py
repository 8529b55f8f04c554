"""The block index on a GPU, and its plan."""

from functools import cached_property

from ... import arrays as ax
from ...arrays import Array
from ...run import Run, slices
from .. import Plan, Queries, Search, Shortlist
from ..array.blocks import BLOCK, BOX_COLUMNS, FAN, BlockIndex, Visitor, joined, shrinking
from . import split
from .halves import Halves
from .reference import Reference
from .rows import contiguous
from .sweep import PAIR_BYTES, DeviceSweep

SCRATCH = 2**33
# A merge runs through a whole list, which pays only while there are more queries than places, or few places.
WIDEST = 1024


class DeviceIndex(BlockIndex):
    def __init__(self, x: Array, rows: Array, unit: float, norm: int, run: Run) -> None:
        super().__init__(contiguous(x), contiguous(rows), unit, norm, run)

    def _halve(self, x: Array, rows: Array, unit: float, span: int, run: Run) -> tuple[Array, Array, Array]:
        return split.halve(x, rows, unit, span)

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.points, self.norm, self.blocks == 1)

    def plan(self, queries: Queries, k: int, run: Run) -> Plan:
        """The tensor cores, then direct differences, then the array engine for the rows that gave up."""
        columns, plain = self.points.shape[1], super().plan(queries, k, run)

        def batch(width: int) -> int:
            row_bytes = 48 * (width + 2) + 18 * columns + 8 * min(columns, BOX_COLUMNS) + 384
            rows: int = run.room(queries.size * row_bytes, shared=True) // row_bytes
            return plain.batch(width) if width > max(WIDEST, rows) else rows

        def in_batches(search: Search) -> Search:
            """The array engine needs more memory for each query."""

            def piecewise(queries: Queries, k: int, width: int, budget: int | None) -> Shortlist:
                parts = slices(queries.size, plain.batch(width))
                return joined([search(queries.part(part), k, width, budget) for part in parts])

            return piecewise

        last = [in_batches(search) for search in plain.searches]

        def route(halves: Halves | None) -> Search:
            def search(scratch: int, queries: Queries, k: int, width: int, budget: int | None) -> Shortlist:
                if width > max(WIDEST, queries.size):
                    return last[0](queries, k, width, budget)
                whole, first_block, wanted = self._in_whole_blocks(queries)
                sweep = DeviceSweep(self.reference, halves, whole, first_block, width, run.room(scratch), run)
                return Shortlist(*(field[wanted] for field in self.walk(sweep, k, budget)))

            return shrinking(search, SCRATCH)

        halves = self.reference.halves(run)
        return Plan([*([] if halves is None else [route(halves)]), route(None), *last], batch)

    def _in_whole_blocks(self, queries: Queries) -> tuple[Queries, int | None, slice]:
        """Extend a run of own rows to whole blocks, so that each group is a block.

        Returns the queries, their first block if they are such a run, and where the given ones lie.
        """
        xp, home = ax.namespace(queries.home), queries.home
        if not queries.own or not xp.all(home[1:] == home[:-1] + 1):
            return queries, None, slice(None)
        first_block, before = divmod(int(home[0]), BLOCK)
        start, size = first_block * BLOCK, before + queries.size
        points = self.points[start : start + size + -size % BLOCK]
        whole = Queries(points, ax.arange(points.shape[0], home) + start, own=True)
        return whole, first_block, slice(before, size)

    def _descend(
        self, sweep: Visitor, groups: Array, nodes: Array, fan: int, level: int
    ) -> tuple[Array, Array]:
        """Where the boxes exclude little, the list of pairs outgrows memory, and is visited in pieces."""
        if not isinstance(sweep, DeviceSweep) or groups.shape[0] == 0:
            return super()._descend(sweep, groups, nodes, fan, level)
        *earlier, last = slices(
            groups.shape[0], sweep.scratch // (2 * PAIR_BYTES * fan * FAN ** min(level, 1))
        )
        for part in earlier:
            sweep.visit(*super()._descend(sweep, groups[part], nodes[part], fan, level))
        return super()._descend(sweep, groups[last], nodes[last], fan, level)
