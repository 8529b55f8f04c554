"""A batch of queries on the GPU, from its seeds through lists of block pairs to its shortlists."""

from functools import cached_property

import numpy as np

from ... import arrays as ax
from ...arrays import Array
from ...run import Run
from .. import Queries, Shortlist
from ..array.blocks import BLOCK
from ..array.norms import root
from . import filters, halves, launch, lists
from .halves import Halves
from .lists import by_warp
from .reference import Reference
from .rows import FEW_COLUMNS, by_lane, chunk, contiguous

# Half of the scratch is for a list of pairs and its sorting, and half for the tiles of one round.
PAIR_BYTES = 96
TILE_BYTES = BLOCK * BLOCK // 8
# Limits come from the rows seen so far. A round that brings g times as many marks about g k of them.
GROWTH = 3
# Runs of this many groups meet the same blocks in one round, and so share them in the cache.
BUNDLE = 16
# A query measures about 3 k log4(n / 128) marked rows. With this many more, its filter has failed it.
ALLOWANCE, ALLOWANCE_PER_SLOT = 2**18, 64
# Marked rows wait for a merge until there is one for this many places in the list.
PATIENCE = 4
# Registers to a thread of the tensor-core filter, so that two programs share a multiprocessor.
REGISTERS = 128
# The tensor cores serve a query while its margin, times its dimension, is within this many limits.
DOUBT = 16


class DeviceSweep:
    """Queries in groups of 128. If ``first_block`` is given, the groups are the blocks from that one on.

    Without ``their_halves`` it keeps off the tensor cores.
    """

    def __init__(
        self,
        reference: Reference,
        their_halves: Halves | None,
        queries: Queries,
        first_block: int | None,
        width: int,
        scratch: int,
        run: Run,
    ) -> None:
        xp, size, (n, columns) = ax.namespace(queries.home), queries.size, reference.points.shape
        self.reference, self.first_block, self.scratch, self.run = reference, first_block, scratch, run
        self.xp, self.size, self.width, self.groups = xp, size, width, -(-size // BLOCK)
        self.points, home = contiguous(queries.points), contiguous(ax.integers(queries.home))
        edges = xp.arange(self.groups)[:, None] * BLOCK + xp.arange(2) * (BLOCK - 1)
        self.home = home[xp.minimum(edges, size - 1)]
        self.powers = xp.full((size, width), xp.inf, dtype=xp.float64)
        self.names = xp.zeros((size, width), dtype=xp.int32)
        self.limits = xp.empty(size, dtype=xp.float64)
        """Each query's farthest kept power, or minus infinity once it has given up."""
        self.waiting, self.counts = xp.empty((size, 32), dtype=xp.int32), xp.zeros(size, dtype=xp.int32)
        self.allowances = xp.full(size, ALLOWANCE + ALLOWANCE_PER_SLOT * width, dtype=xp.int64)
        self.their_halves = their_halves
        self._box_columns: Array | None = None

        # The seed: whole blocks from the home on, with enough rows to fill a list.
        one_block = reference.one_block
        span = n if one_block else min(n, (width // BLOCK + 1) * BLOCK)
        firsts = xp.minimum(home // BLOCK, 0 if one_block else max(0, n - width - 1) // BLOCK) * BLOCK
        selves = home if queries.own else xp.full(size, -1, dtype=xp.int64)
        rows = self.points, selves, reference.points, n, columns
        kept = self.powers.view(xp.int64), self.names, width, self.limits.view(xp.int64)
        self._lists = *rows, *kept, firsts, span
        few = columns if columns <= FEW_COLUMNS else 0
        self._constants = {"NORM": reference.norm, "CHUNK": chunk(columns), "FEW": few}
        by_warp(lists.seed, size, *self._lists, **self._constants)
        run.count(launches=1, distances=size * span)
        self.exhausted, self.seen = span == n, self.groups * -(-span // BLOCK)

    def reached(
        self, groups: Array, nodes: Array, fan: int, columns: Array, low: Array, high: Array
    ) -> tuple[Array, Array]:
        if self._box_columns is None:
            self._box_columns = contiguous(self.xp.take(self.points, columns, axis=1).T)
        codes = self.xp.empty(groups.shape[0] * fan, dtype=self.xp.int64)
        pairs, ours = (
            (contiguous(groups), contiguous(nodes), fan),
            (self._box_columns, self.limits, self.size),
        )
        boxes = contiguous(low), contiguous(high), *low.shape
        by_lane(filters.reach_boxes, codes.shape[0], *pairs, *ours, *boxes, codes, NORM=self.reference.norm)
        codes = codes[codes >= 0]
        return codes >> 32, codes & 0xFFFFFFFF

    def visit(self, groups: Array, blocks: Array) -> None:
        """Offer each listed block to the group beside it, in rounds between which the limits fall."""
        total, done, order = groups.shape[0], 0, None
        while done < total and not self.exhausted:
            count = min(total - done, GROWTH * self.seen, max(1, self.scratch // (2 * TILE_BYTES)))
            if count == total:
                self._round(contiguous(groups), contiguous(blocks))
            else:
                order = self._shuffled(groups, blocks) if order is None else order
                chosen = self.xp.sort(order[done : done + count])
                self._round(groups[chosen], blocks[chosen])
            done, self.seen = done + count, self.seen + count

    def _shuffled(self, groups: Array, blocks: Array) -> Array:
        """An order in which any stretch is a fair sample of each group's blocks, with mirror pairs close."""
        ours, theirs = (groups + (self.first_block or 0)) // BUNDLE, blocks // BUNDLE
        scrambled = ((ours ^ theirs) * 0x9E3779B1) & 0xFFFFFFFF
        return self.xp.argsort((scrambled << 24) | self.xp.minimum(ours, theirs))

    def _round(self, groups: Array, blocks: Array) -> None:
        """Filter these pairs, whose groups ascend, and select among the marked rows."""
        xp = self.xp
        bits = xp.empty(groups.shape[0] * TILE_BYTES // 4, dtype=xp.int32)
        tiles, products = xp.arange(groups.shape[0]), 0
        marked = xp.full(self.size, self.their_halves is not None, dtype=xp.int32)
        with np.errstate(over="ignore"):  # a limit that overflows is a true limit still
            if self.their_halves is not None:
                tiles, products = self._filter_products(self.their_halves, groups, blocks, bits)
            if tiles.shape[0]:
                self._filter_differences(groups, blocks, tiles, bits, marked)
        starts = xp.searchsorted(groups, xp.arange(self.groups + 1))
        self._select(marked, bits.view(xp.int64), blocks, starts, min(32, 1 + self.width // PATIENCE))
        self.run.count(launches=1, distances=(products + tiles.shape[0]) * BLOCK * BLOCK)

    def _select(self, marked: Array, bits: Array, blocks: Array, starts: Array, enough: int) -> None:
        state, tiles = (self.waiting, self.counts, self.allowances), (marked, bits, blocks, starts)
        by_warp(lists.select, self.size, *self._lists, *state, *tiles, enough, **self._constants)

    def _filter_differences(
        self, groups: Array, blocks: Array, tiles: Array, bits: Array, marked: Array
    ) -> None:
        """In float32 where the rows are, and their squares are in its range.

        Each of d terms has a relative error of 3 u, and their sum adds d - 1 more. A list's own powers
        err likewise in float64. Underflow adds less than the smallest normal number to each term.
        """
        reference, (n, columns) = self.reference, self.reference.points.shape
        narrow = self.points.dtype == reference.points.dtype == np.float32 and columns <= halves.MOST_COLUMNS
        narrow = narrow and 2.0**-40 < reference.frame.unit < 2.0**40
        kind, queries = np.finfo(np.float32 if narrow else np.float64), 64 if narrow else 32
        limits = self.limits * (1 + 2 * (columns + 4) * float(kind.eps)) + columns * float(kind.tiny)
        ours = self._by_column, limits.astype(kind.dtype), self.size
        arguments = groups, blocks, tiles, *ours, *reference.strided(self.run), n, columns, bits, marked
        programs = tiles.shape[0] * BLOCK // queries
        launch.launch(filters.filter_differences, programs, *arguments, NORM=reference.norm, QUERIES=queries)

    @cached_property
    def _by_column(self) -> Array:
        if self.first_block is not None and self.size == self.reference.points.shape[0]:
            rows, row_step, _ = self.reference.strided(self.run)
            if row_step == 1:
                return rows
        return contiguous(self.points.T)

    @cached_property
    def _halves(self) -> Halves:
        if self.their_halves is not None and self.first_block is not None:
            return self.their_halves.part(self.first_block, self.groups)
        return Halves.of(self.points, self.reference.frame)

    def _filter_products(
        self, theirs: Halves, groups: Array, blocks: Array, bits: Array
    ) -> tuple[Array, int]:
        """Returns the tiles that are left to direct differences, and how many products filled the others."""
        xp, ours, unit = self.xp, self._halves, self.reference.frame.unit
        limits = xp.full(self.groups * BLOCK, -xp.inf, dtype=xp.float32)
        limits[: self.size] = self.limits * unit * unit * (1 + 2.0**-20) + halves.SLACK
        blunt, mirrors = self._blunt(limits)[groups], self._mirrors(groups, blocks)
        mirrors = xp.where(blunt[xp.maximum(mirrors, 0)], -1, mirrors)
        tiles = contiguous(ax.where_true(~blunt & ((mirrors < 0) | (mirrors > xp.arange(groups.shape[0])))))
        aligned, depth = (*ours, *theirs, limits, bits), halves.depth(self.points.shape[1])
        rest = groups, blocks, tiles, mirrors, self.first_block or 0, ours.values.shape[1] // depth
        options = {"warps": 8, "registers": REGISTERS, "aligned": len(aligned), "DEPTH": depth}
        launch.launch(filters.filter_products, tiles.shape[0], *aligned, *rest, **options)
        return contiguous(ax.where_true(blunt)), tiles.shape[0]

    def _blunt(self, limits: Array) -> Array:
        """Which groups have a query whose limit the margin of float16 would drown.

        That happens in tight clusters far from the centre. A limit that is r times too high marks about
        r ** (dimension / 2) times too many rows, and few data sets have more than 32 true dimensions.
        """
        columns = self.points.shape[1]
        margins = 2 * halves.margin(columns) * self._halves.squares + 2 * halves.SLACK
        drowned = (margins * (min(columns, 32) / DOUBT) > limits) & (limits >= 0)
        return self.xp.any(self.xp.reshape(drowned, (self.groups, BLOCK)), axis=1)

    def _mirrors(self, groups: Array, blocks: Array) -> Array:
        """For each pair, the other one in the list with its group and block swapped, or -1."""
        xp, pairs = self.xp, groups.shape[0]
        if self.first_block is None:
            return xp.full(pairs, -1, dtype=xp.int64)
        ours = groups + self.first_block
        codes, swapped = (ours << 32) | blocks, (blocks << 32) | ours
        order = xp.argsort(codes)
        found = order[xp.minimum(xp.searchsorted(codes[order], swapped), pairs - 1)]
        return xp.where((codes[found] == swapped) & (ours != blocks), found, -1)

    def finish(self, *, complete: bool) -> Shortlist:
        xp, norm = self.xp, self.reference.norm
        if not self.exhausted:  # a round without tiles, for the rows that still wait
            none = xp.zeros(self.groups + 1, dtype=xp.int64)
            self._select(self.counts, none, none, none, 1)
        floor = root(xp.maximum(self.limits, 0.0), norm) if complete else xp.zeros(self.size)
        return Shortlist(root(self.powers, norm), self.names, floor)
