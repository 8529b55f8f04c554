"""Upper bounds from the tree in float32, for CDOD. No neighbour is listed, sorted or measured again.

The errors are those of a ``Group``, taken the other way. But clipping to the frame may move two rows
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
from .descent import Group, enter, next_leaf, next_query
from .exact import accumulate
from .leaves import Leaves
from .splits import LEAF, Tree
from .tasks import constant, frozen, shares
from .vectors import item, load, put

FAR = 2.0**22


class Needs(NamedTuple):
    """For each query of a group, and for the idle one: how many more rows, and under what limit."""

    lacking: Array
    limits: Array


class TreeSieve:
    def __init__(self, tree: Tree, leaves: Leaves, norm: int, run: Run) -> None:
        self.tree, self.leaves, self.norm, self.run = tree, leaves, constant(norm), run
        self.columns = leaves.boxes.shape[2]

    def radii(self, pivots: Array) -> Array:
        starts, radii, pivots = self.tree.starts, np.empty(len(pivots)), frozen(pivots, np.int64)
        errors = Group.empty(self.tree, self.leaves)

        def measure(part: slice) -> None:
            _radii(starts[part.start :], self.leaves, self.norm, pivots[part], errors, radii[part])

        self.run.map(measure, shares(len(pivots), 20 + 5 * self.columns, self.run))
        self.run.count(launches=1, distances=int(starts[-1]))
        return radii

    def lonely(
        self, queries: Queries, starts: Array, sizes: Array, reach: Array, k: int, budget: int
    ) -> Array:
        rows = frozen(queries.points), frozen(queries.home, np.int64)
        runs = frozen(starts, np.int64), frozen(sizes, np.int64), frozen(reach, np.float64)

        def sift(part: slice) -> Array:
            needs = Needs(np.zeros(LEAF + 1, np.int32), np.zeros(LEAF + 1, np.float32))
            job = *rows, *(field[part] for field in runs), k + queries.own, budget
            group, found = Group.empty(self.tree, self.leaves), np.empty(int(sizes[part].sum()), np.int64)
            count, distances = _lonely(self.tree, self.leaves, self.norm, job, group, needs, found)
            self.run.count(launches=1, distances=distances)
            return found[:count].copy()

        cost = 100 + float(sizes.mean()) * (20 + self.columns * budget / 60)
        return np.concatenate(self.run.map(sift, shares(len(starts), cost, self.run), "sifting"))


@kernel
def _radii(
    starts: Array, leaves: Leaves, norm: tuple[int, ...], pivots: Array, errors: Group, radii: Array
) -> None:
    values, columns = leaves.values, leaves.boxes.shape[2]
    for leaf in range(len(radii)):
        start, rows = item(starts, leaf), item(starts, leaf + 1) - item(starts, leaf)
        powers, size = v.zeros(values, LEAF), 0.0
        for j in range(columns):
            at = start * columns + j * rows
            own = item(values, at + item(pivots, leaf) - start)
            powers, size = accumulate(powers, load(values, at, LEAF) - own, norm), size + abs(own)
        power = np.float64(v.most(v.where(v.lane_numbers(LEAF) < rows, powers, 0.0)))
        radius = np.sqrt(power) if len(norm) == EUCLIDEAN else power
        radius = (radius + size * errors.moved + errors.underflow) * (1 + 2 * errors.relative)
        put(radii, leaf, radius / leaves.frame.scale if radius < FAR else np.inf)


@kernel
def _lonely(
    tree: Tree, leaves: Leaves, norm: tuple[int, ...], job: Any, group: Group, needs: Needs, found: Array
) -> tuple[int, int]:
    """Each query leaves its group as soon as it has seen enough rows.

    Returns how many queries are listed in ``found``, and how many distances that took.
    """
    points, home, starts, sizes, reach, rank, budget = job
    count = distances = long(0)
    for run in range(len(starts)):
        first, stop = item(starts, run), item(starts, run) + item(sizes, run)
        within = min(item(reach, run) * leaves.frame.scale, FAR) * (1 - group.relative)
        while first < stop:
            size, top = enter(group, tree, leaves, points, home, first, stop, norm)
            limits = v.maximum(v.splat(within, LEAF) - load(group.shift, 0, LEAF), 0.0)
            powers = v.convert(limits * limits if len(norm) == EUCLIDEAN else limits, np.float32)
            v.store(needs.limits, 0, powers)
            v.store(
                needs.lacking, 0, v.where(v.lane_numbers(LEAF) < size, v.zeros(needs.lacking, LEAF) + rank, 0)
            )
            left, allowed = (1 << size) - 1, distances + size * budget
            while left and distances < allowed:
                open_limits = v.where(load(needs.lacking, 0, LEAF) > 0, powers, 0.0)
                leaf, wanting, top, _ = next_leaf(group, tree, leaves, top, open_limits, norm)
                if wanting == 0:
                    break
                start, rows = item(tree.starts, leaf), item(tree.starts, leaf + 1) - item(tree.starts, leaf)
                distances += rows * v.count_bits(wanting)
                left &= ~_count(
                    leaves.values, start, rows, points.shape[1], group.values, wanting, needs, norm
                )
            while left:
                q, left = next_query(left)
                put(found, count, first + q)
                count += 1
            first += size
    return count, distances


@inline
def _count(
    values: Array,
    start: int,
    rows: int,
    columns: int,
    group: Array,
    wanting: int,
    needs: Needs,
    norm: tuple[int, ...],
) -> int:
    """Count a leaf's rows within each limit. Returns the bits of the queries that now lack none."""
    real, done = (1 << rows) - 1, 0
    while wanting:
        a, wanting = next_query(wanting)
        b, wanting = next_query(wanting)
        pa = pb = v.zeros(values, LEAF)
        for j in range(columns):
            theirs = load(values, start * columns + j * rows, LEAF)
            pa = accumulate(pa, theirs - item(group, j * LEAF + a), norm)
            pb = accumulate(pb, theirs - item(group, j * LEAF + b), norm)
        done |= _tally(a, pa, real, needs) | _tally(b, pb, real, needs)
    return done


@inline
def _tally(q: int, powers: Any, real: int, needs: Needs) -> int:
    lacking = item(needs.lacking, q) - v.count_bits(v.bits(powers < item(needs.limits, q)) & real)
    put(needs.lacking, q, lacking)
    return long(lacking <= 0) << q
