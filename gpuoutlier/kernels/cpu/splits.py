"""Splitting rows into the leaves of a binary tree, each node at the mean of its widest column."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...run import Run
from . import vectors as v
from .compiler import inline, kernel, rarely
from .tasks import frozen, shares, task_size
from .vectors import DOUBLES, LANES, item, load, put

LEAF = 2 * LANES
SMALLEST = LEAF // 4


class Tree(NamedTuple):
    """Nodes 0 .. leaves - 1 are the leaves. Node leaves + i is the split between leaves i and i + 1."""

    starts: Array
    children: Array
    axis: Array
    cut: Array
    upward: Array
    """The splits, each after those below it."""
    root: int
    depth: int


def grow(x: Array, order: Array, unit: float, run: Run) -> Tree:
    """Reorder ``order``, which lists rows of ``x``, into leaves."""
    x, n = frozen(x), len(order)
    # Splits are at least SMALLEST rows apart, so each has a slot of its own, and threads share no counter.
    splits, cuts = np.zeros((n // SMALLEST + 1, 3), np.int32), np.empty(n // SMALLEST + 1)
    spare = np.empty_like(order)
    whole = max(LEAF, task_size(n, 30 + x.shape[1] / 2, run))

    def split(node: Array) -> Array:
        """Split a large node once and return its halves, or a small one all the way."""
        size = int(node[1] - node[0])
        once = size > whole
        pending = np.empty((2 if once else size // SMALLEST + 2, 3), np.int64)
        pending[0] = node
        return pending[: _split(x, unit, order, spare, splits, cuts, pending, once)]

    nodes = np.array([[0, n, 0]])
    while len(nodes):
        nodes = np.concatenate(run.map(split, sorted(nodes, key=lambda node: node[0] - node[1])))
    used = np.flatnonzero(splits[:, 0])
    position, depth, axis = splits[used].T.copy()
    children, upward = np.empty((len(used), 2), np.int32), np.empty(len(used), np.int32)
    root = _link(depth, children, upward, np.empty_like(upward))
    starts = np.concatenate([[0], position, [n]])
    return Tree(starts, children, axis, cuts[used], upward, root, int(depth.max(initial=0)) + 1)


@kernel
def _split(
    x: Array, unit: float, order: Array, spare: Array, splits: Array, cuts: Array, pending: Array, once: bool
) -> int:
    columns, top = x.shape[1], 1
    while top:
        top -= 1
        first, stop, depth = pending[top, 0], pending[top, 1], pending[top, 2]
        if stop - first <= LEAF:
            continue
        axis, cut = _widest(x, unit, order, first, stop - first)
        middle, high = first, first
        for i in range(first, stop):  # stable, so that rows are always read in the order of memory
            row = item(order, i)
            below = item(x, row * columns + axis) * unit < cut
            put(order, middle, row)
            put(spare, high, row)
            middle, high = middle + below, high + 1 - below
        for i in range(stop - middle):
            put(order, middle + i, item(spare, first + i))
        if min(middle - first, stop - middle) < SMALLEST:
            middle = _top_up(x, axis, order, first, middle, stop)
        slot = middle // SMALLEST
        splits[slot, 0], splits[slot, 1], splits[slot, 2], cuts[slot] = middle, depth, axis, cut
        pending[top, 0], pending[top, 2] = middle, depth + 1
        pending[top + 1, 0], pending[top + 1, 1], pending[top + 1, 2] = first, middle, depth + 1
        top += 2
        if once:
            break
    return top


@inline
def _widest(x: Array, unit: float, order: Array, first: int, size: int) -> tuple[int, float]:
    """The column of most variance in a sample of the rows, and its mean there."""
    columns, count = x.shape[1], min(size, 24 + (size >> 4), 128)
    stride, best, axis, mean = (size << 16) // count, -1.0, 0, 0.0
    for j in range(0, columns, DOUBLES):
        base = v.convert(load(x, item(order, first) * columns + j, DOUBLES, columns - j), np.float64) * unit
        sums = squares = v.splat(0.0, DOUBLES)
        for i in range(1, count):
            at = item(order, first + (i * stride >> 16)) * columns + j
            gaps = v.convert(load(x, at, DOUBLES, columns - j), np.float64) * unit - base
            sums, squares = sums + gaps, squares + gaps * gaps
        spreads = v.maximum(squares - sums * sums * (1 / count), 0.0)
        widest = v.most(spreads)
        if widest > best:
            lane = v.lowest_bit(v.bits(spreads >= widest))
            chosen = v.where(v.lane_numbers(DOUBLES) >= lane, base + sums * (1 / count), -np.inf)
            best, axis, mean = (
                widest,
                j + lane,
                v.most(v.where(v.lane_numbers(DOUBLES) <= lane, chosen, -np.inf)),
            )
    # Squares of the tiniest gaps vanish. Such rows are refused later, and an empty side splits in half.
    return axis, mean if best > 0 else np.inf


@rarely
def _top_up(x: Array, axis: int, order: Array, first: int, middle: int, stop: int) -> int:
    """Move the rows nearest to the cut over to the side that has too few."""
    if middle in (first, stop):
        return (first + stop) // 2
    while min(middle - first, stop - middle) < SMALLEST:
        sign, edge, start, end = (
            (1, middle, middle, stop) if middle - first < SMALLEST else (-1, middle - 1, first, middle)
        )
        nearest, value = edge, np.inf
        for i in range(start, end):
            other = sign * item(x, item(order, i) * x.shape[1] + axis)
            if other < value:
                nearest, value = i, other
        order[edge], order[nearest] = order[nearest], order[edge]
        middle += sign
    return middle


@kernel
def _link(depth: Array, children: Array, upward: Array, waiting: Array) -> int:
    """Rebuild the tree from the depths of its splits, left to right, and return its root."""
    leaves, top, done, node = len(depth) + 1, 0, 0, 0
    for leaf in range(leaves):
        node = leaf
        while top and (leaf == leaves - 1 or depth[waiting[top - 1]] > depth[leaf]):
            top -= 1
            children[waiting[top], 1], upward[done] = node, waiting[top]
            node, done = leaves + waiting[top], done + 1
        if leaf < leaves - 1:
            children[leaf, 0], waiting[top] = node, leaf
            top += 1
    return node


def locate(tree: Tree, points: Array) -> Array:
    """The first position of the leaf that each point falls into."""
    home = np.empty(len(points), np.int64)
    _locate(tree, frozen(points), home)
    return home


@kernel
def _locate(tree: Tree, points: Array, home: Array) -> None:
    leaves = len(tree.starts) - 1
    for row in range(len(points)):
        node = tree.root
        while node >= leaves:
            split = node - leaves
            node = tree.children[split, int(points[row, tree.axis[split]] >= tree.cut[split])]
        home[row] = tree.starts[node]


def gather(x: Array, order: Array, unit: float, run: Run) -> Array:
    """``x[order] * unit``, on all threads."""
    x, points = frozen(x), np.empty((len(order), x.shape[1]), x.dtype)
    run.map(lambda part: _gather(x, order[part], unit, points[part]), shares(len(order), 4 + x.shape[1], run))
    return points


@kernel
def _gather(x: Array, order: Array, unit: float, points: Array) -> None:
    columns = x.shape[1]
    for i in range(len(order)):
        v.prefetch(x, item(order, min(i + 16, len(order) - 1)) * columns)
        start = item(order, i) * columns
        for j in range(columns):
            put(points, i * columns + j, item(x, start + j) * unit)
