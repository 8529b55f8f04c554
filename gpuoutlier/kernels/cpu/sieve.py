"""Upper bounds from the tree in float32, for CDOD. No neighbour is listed, sorted or measured again.

The errors are those of ``walk``, taken the other way. But clipping to the frame may move two rows
together, so nothing is claimed of a distance over FAR. A clipped row is farther than that from every
row whose own rounding error is less.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...run import Run
from .. import EUCLIDEAN, Queries
from . import vectors as v
from .compiler import inline, kernel, long
from .exact import accumulate
from .leaves import Leaves
from .splits import LEAF, Tree
from .tasks import constant, frozen, shares
from .vectors import item, load, put
from .walk import _descend, _enter, _near_box, _next

FAR = 2.0**22


class Lanes(NamedTuple):
    """The queries of one leaf on their way through the tree. One more lane makes up an odd number."""

    group: Array
    shift: Array
    limits: Array
    lacking: Array
    """How many more rows each has to see."""
    stack: Array


class TreeSieve:
    def __init__(self, tree: Tree, leaves: Leaves, norm: int, run: Run) -> None:
        self.tree, self.leaves, self.norm, self.run = tree, leaves, constant(norm), run
        self.columns, single = leaves.boxes.shape[2], np.finfo(np.float32)
        unit = float(single.eps) / 2
        self.errors = (self.columns + 8) * unit, 2.01 * unit, 4 * (self.columns * float(single.tiny)) ** 0.5

    def radii(self, pivots: Array) -> Array:
        """For each leaf, a distance from its pivot that none of its rows is beyond."""
        starts, radii, pivots = self.tree.starts, np.empty(len(pivots)), frozen(pivots, np.int64)

        def measure(part: slice) -> None:
            _radii(starts[part.start :], self.leaves, self.norm, pivots[part], self.errors, radii[part])

        self.run.map(measure, shares(len(pivots), 20 + 5 * self.columns, self.run))
        self.run.count(launches=1, distances=int(starts[-1]))
        return radii

    def lonely(
        self, queries: Queries, starts: Array, sizes: Array, reach: Array, k: int, budget: int
    ) -> Array:
        rows = frozen(queries.points), frozen(queries.home, np.int64)
        runs = frozen(starts, np.int64), frozen(sizes, np.int64), frozen(reach, np.float64)

        def sift(part: slice) -> Array:
            lanes = Lanes(
                np.zeros(self.columns * LEAF + 1, np.float32),
                np.empty(LEAF),
                np.zeros(LEAF + 1, np.float32),
                np.zeros(LEAF + 1, np.int64),
                np.empty(self.tree.depth + 2, np.int64),
            )
            some, found = (field[part] for field in runs), np.empty(int(sizes[part].sum()), np.int64)
            index = self.tree, self.leaves, self.norm, self.errors
            count, distances = _sift(*index, *rows, *some, k + queries.own, budget, lanes, found)
            self.run.count(launches=1, distances=distances)
            return found[:count]

        cost = 100 + float(sizes.mean()) * (20 + self.columns * min(budget, 300) / 40)
        return np.concatenate(self.run.map(sift, shares(len(starts), cost, self.run), "sifting"))


@kernel
def _radii(
    starts: Array,
    leaves: Leaves,
    norm: tuple[int, ...],
    pivots: Array,
    errors: tuple[float, float, float],
    radii: Array,
) -> None:
    values, columns = leaves.values, leaves.boxes.shape[2]
    for leaf in range(len(radii)):
        start, rows = starts[leaf], starts[leaf + 1] - starts[leaf]
        powers, size = v.zeros(values, LEAF), 0.0
        for j in range(columns):
            at = start * columns + j * rows
            own = item(values, at + pivots[leaf] - start)
            powers, size = accumulate(powers, load(values, at, LEAF) - own, norm), size + abs(own)
        power = np.float64(v.most(v.where(v.lane_numbers(LEAF) < rows, powers, 0.0)))
        radius = np.sqrt(power) if len(norm) == EUCLIDEAN else power
        radius = (radius + size * errors[1] + errors[2]) * (1 + 2 * errors[0])
        radii[leaf] = radius / leaves.frame.scale if radius < FAR else np.inf


@kernel
def _sift(
    tree: Tree,
    leaves: Leaves,
    norm: tuple[int, ...],
    errors: tuple[float, float, float],
    points: Array,
    home: Array,
    starts: Array,
    sizes: Array,
    reach: Array,
    rank: int,
    budget: int,
    lanes: Lanes,
    found: Array,
) -> tuple[int, int]:
    """Returns how many queries it has listed in ``found``, and how many distances that took."""
    count, distances = long(0), long(0)
    for run in range(len(starts)):
        first, stop = item(starts, run), item(starts, run) + item(sizes, run)
        within = min(item(reach, run) * leaves.frame.scale, FAR) * (1 - errors[0])
        while first < stop:
            top = _descend(tree, item(home, first), lanes.stack)
            size, end = long(1), item(tree.starts, item(lanes.stack, top - 1) + 1)
            while size < LEAF and first + size < stop and item(home, first + size) < end:
                size += 1
            _enter(leaves.frame, points, first, size, errors, norm, lanes.group, lanes.shift)
            limits = v.maximum(v.splat(within, LEAF) - load(lanes.shift, 0, LEAF), 0.0)
            v.store(
                lanes.limits, 0, v.convert(limits * limits if len(norm) == EUCLIDEAN else limits, np.float32)
            )
            v.store(lanes.lacking, 0, v.splat(rank, LEAF))
            left, seen = _search(tree, leaves, norm, points, first, size, top, budget, lanes)
            while left:
                put(found, count, first + v.lowest_bit(left))
                left, count = left & left - 1, count + 1
            first, distances = first + size, distances + seen
    return count, distances


@inline
def _search(
    tree: Tree,
    leaves: Leaves,
    norm: tuple[int, ...],
    points: Array,
    first: int,
    size: int,
    top: int,
    budget: int,
    lanes: Lanes,
) -> tuple[int, int]:
    """Walk until no query lacks rows. Returns the bits of those that still do, and the distances."""
    columns, leaf_count, stack = points.shape[1], len(tree.starts) - 1, lanes.stack
    left, distances = (long(1) << size) - 1, long(0)
    while left and top and distances < size * budget:
        top -= 1
        node = item(stack, top)
        wanting = left & _near_box(leaves.boxes, node, lanes.group, lanes.limits, norm) if distances else left
        if wanting == 0:
            continue
        if node >= leaf_count:
            split = node - leaf_count
            value = item(points, (first + v.lowest_bit(wanting)) * columns + item(tree.axis, split))
            side = long(value >= item(tree.cut, split))
            put(stack, top, item(tree.children, 2 * split + 1 - side))
            put(stack, top + 1, item(tree.children, 2 * split + side))
            top += 2
            continue
        start, rows = item(tree.starts, node), item(tree.starts, node + 1) - item(tree.starts, node)
        distances += rows * v.count_bits(wanting)
        left &= ~_count(leaves.values, start, rows, columns, wanting, lanes, norm)
    return left, distances


@inline
def _count(
    values: Array, start: int, rows: int, columns: int, wanting: int, lanes: Lanes, norm: tuple[int, ...]
) -> int:
    """Count a leaf's rows within each limit. Returns the bits of the queries that now lack none."""
    real, done = (1 << rows) - 1, 0
    while wanting:
        a, wanting = _next(wanting)
        b, wanting = _next(wanting)
        pa = pb = v.zeros(values, LEAF)
        for j in range(columns):
            theirs = load(values, start * columns + j * rows, LEAF)
            pa = accumulate(pa, theirs - item(lanes.group, j * LEAF + a), norm)
            pb = accumulate(pb, theirs - item(lanes.group, j * LEAF + b), norm)
        done |= _tally(a, pa, real, lanes) | _tally(b, pb, real, lanes)
    return done


@inline
def _tally(q: int, powers: Any, real: int, lanes: Lanes) -> int:
    left = item(lanes.lacking, q) - v.count_bits(v.bits(powers < item(lanes.limits, q)) & real)
    put(lanes.lacking, q, left)
    return long(left <= 0) << q
