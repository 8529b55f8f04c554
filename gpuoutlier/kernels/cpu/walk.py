"""Searching the tree. The queries of one leaf walk it together, one in each lane."""

from typing import Any

import numpy as np

from ...arrays import Array
from .. import EUCLIDEAN, TIE, Queries
from . import vectors as v
from .compiler import inline, kernel, long
from .exact import Candidates, accumulate
from .frame import Frame, framed
from .leaves import Leaves
from .lists import Lists, cut_back
from .splits import LEAF, Tree
from .tasks import constant, frozen
from .vectors import LANES, item, load, put

IDLE = 1 << LEAF
"""The bit of one more query, which wants nothing and makes up a set of four."""


def walk(
    tree: Tree, leaves: Leaves, norm: int, queries: Queries, k: int, room: int, budget: int
) -> tuple[Candidates, int, int]:
    """Up to ``room`` candidates for each query, and how many distances and box tests they took.

    With a rounding unit u and d columns, a computed distance is within a relative (d + 4) u of the
    distance between the rounded rows. Rounding moves a row p by u |p| at most, and a row within
    distance r of p by u (|p| + r). So the true distance is within (d + 6) u r + 2 u |p|.
    """
    dtype, columns = leaves.values.dtype, queries.points.shape[1]
    unit, tiny = float(np.finfo(dtype).eps) / 2, float(np.finfo(dtype).tiny)
    moved = 2.01 * unit if dtype == np.float32 else 0.0  # float64 rows are stored as they are
    errors = (columns + 6) * unit, moved, 4 * (columns * tiny) ** 0.5
    lists = Lists.empty(LEAF + 1, room, dtype.type)
    names = np.empty(queries.size * room + LANES, np.int32)
    found = Candidates(
        names, np.empty(queries.size, np.int64), np.empty(queries.size, np.int32), np.empty(queries.size)
    )
    scratch = (
        np.zeros(columns * LEAF + 1, dtype),
        np.empty(LEAF),
        np.empty(tree.depth + 2, np.int64),
        lists.scratch(),
    )
    points, home = frozen(queries.points), frozen(queries.home, np.int64)
    distances, box_tests = _walk(
        tree, leaves, constant(norm), points, home, k + queries.own, budget, errors, lists, *scratch, found
    )
    return found, distances, box_tests


@kernel
def _walk(
    tree: Tree,
    leaves: Leaves,
    norm: tuple[int, ...],
    points: Array,
    home: Array,
    rank: int,
    budget: int,
    errors: tuple[float, float, float],
    lists: Lists,
    group: Array,
    shift: Array,
    stack: Array,
    scratch: Array,
    found: Candidates,
) -> tuple[int, int]:
    columns, leaf_count = points.shape[1], len(tree.starts) - 1
    first = written = distances = box_tests = 0
    put(lists.limit, LEAF, -1.0)
    put(lists.due, LEAF, 1)
    while first < len(home):
        top = _descend(tree, item(home, first), stack)
        size, end = 1, item(tree.starts, item(stack, top - 1) + 1)
        while size < LEAF and first + size < len(home) and item(home, first + size) < end:
            size += 1
        _enter(leaves.frame, points, first, size, errors, norm, group, shift)
        for q in range(LEAF):
            put(lists.limit, q, np.inf if q < size else -1.0)
            put(lists.fill, q, 0)
            put(lists.due, q, min(rank + rank // 2 + 4, lists.room))
        allowed, complete, last = distances + size * max(budget, rank), True, False
        while not last:
            last = top == 0 or distances >= allowed
            if last:
                due, complete = (1 << size) - 1, top == 0
            else:
                top, box_tests = top - 1, box_tests + 1
                node = item(stack, top)
                wanting = _near_box(leaves.boxes, node, group, lists.limit, norm)
                if wanting == 0:
                    continue
                if node >= leaf_count:
                    split = node - leaf_count
                    axis = item(tree.axis, split)
                    side = long(
                        item(points, (first + v.lowest_bit(wanting)) * columns + axis)
                        >= item(tree.cut, split)
                    )
                    put(stack, top, item(tree.children, 2 * split + 1 - side))
                    put(stack, top + 1, item(tree.children, 2 * split + side))
                    top += 2
                    continue
                start, rows = item(tree.starts, node), item(tree.starts, node + 1) - item(tree.starts, node)
                distances += rows * v.count_bits(wanting)
                due = _scan(leaves.values, start, rows, columns, group, wanting, lists, norm)
            while due:
                q, due = v.lowest_bit(due), due & due - 1
                slack = 1 + (rank >> 4) if last else 4 + (rank >> 2)
                cut_back(lists, q, rank, slack, _margin(errors[0], item(shift, q), norm), scratch)
        for q in range(size):
            for i in range(0, item(lists.fill, q), LANES):
                v.store(
                    found.names,
                    written + i,
                    load(lists.names, q * lists.names.shape[1] + i, LANES),
                )
            limit = np.float64(item(lists.limit, q))
            floor = (np.sqrt(limit) if len(norm) == EUCLIDEAN else limit) * (1 - errors[0]) - item(shift, q)
            put(found.start, first + q, written)
            put(found.fill, first + q, item(lists.fill, q))
            written += item(lists.fill, q)
            put(found.floor, first + q, max(floor, 0.0) / leaves.frame.scale if complete else 0.0)
        first += size
    return distances, box_tests


@inline
def _descend(tree: Tree, position: int, stack: Array) -> int:
    """Stack the branches passed on the way to a position's leaf, and then that leaf."""
    node, top, leaf_count = tree.root, 0, len(tree.starts) - 1
    while node >= leaf_count:
        split = node - leaf_count
        side = long(position >= item(tree.starts, split + 1))
        put(stack, top, item(tree.children, 2 * split + 1 - side))
        node, top = item(tree.children, 2 * split + side), top + 1
    put(stack, top, node)
    return top + 1


@inline
def _enter(
    frame: Frame,
    points: Array,
    first: int,
    size: int,
    errors: tuple[float, float, float],
    norm: tuple[int, ...],
    group: Array,
    shift: Array,
) -> None:
    """Lay some queries out by column, and note how far rounding may shift each one's distances."""
    columns, lengths = points.shape[1], v.splat(0.0, LEAF)
    for j in range(columns):
        for q in range(size):
            put(group, j * LEAF + q, framed(frame, item(points, (first + q) * columns + j), j))
    for j in range(columns):
        lengths = accumulate(lengths, v.convert(load(group, j * LEAF, LEAF), np.float64), norm)
    v.store(shift, 0, (v.square_root(lengths) if len(norm) == EUCLIDEAN else lengths) * errors[1] + errors[2])


@inline
def _margin(relative: float, shift: float, norm: tuple[int, ...]) -> tuple[float, float, float]:
    """Room for the error of the k-th distance, for its ties, and for the error of the floor."""
    growth, reach = 1 + 2.5 * relative + 2 * TIE, 2.1 * shift
    if len(norm) == EUCLIDEAN:
        return reach * reach, 2 * growth * reach, growth * growth - 1
    return reach, 0.0, growth - 1


@inline
def _near_box(boxes: Array, node: int, group: Array, limits: Array, norm: tuple[int, ...]) -> int:
    """The bits of the queries that are within their limits of a node's box."""
    columns, powers = boxes.shape[2], v.zeros(boxes, LEAF)
    for j in range(columns):
        values, at = load(group, j * LEAF, LEAF), 2 * node * columns + j
        powers = accumulate(
            powers, values - v.minimum(v.maximum(values, item(boxes, at)), item(boxes, at + columns)), norm
        )
    return v.bits(powers < load(limits, 0, LEAF))


@inline
def _scan(
    values: Array,
    start: int,
    rows: int,
    columns: int,
    group: Array,
    wanting: int,
    lists: Lists,
    norm: tuple[int, ...],
) -> int:
    """Offer a leaf to the queries that want it. Returns the bits of those whose lists are due."""
    names, real, due = v.lane_numbers(LEAF) + start, (1 << rows) - 1, 0
    while wanting:
        a, wanting = _next(wanting)
        b, wanting = _next(wanting)
        c, wanting = _next(wanting)
        d, wanting = _next(wanting)
        pa = pb = pc = pd = v.zeros(values, LEAF)
        for j in range(columns):
            theirs = load(values, start * columns + j * rows, LEAF)
            pa = accumulate(pa, theirs - item(group, j * LEAF + a), norm)
            pb = accumulate(pb, theirs - item(group, j * LEAF + b), norm)
            pc = accumulate(pc, theirs - item(group, j * LEAF + c), norm)
            pd = accumulate(pd, theirs - item(group, j * LEAF + d), norm)
        due |= _offer(lists, a, pa, names, real) | _offer(lists, b, pb, names, real)
        due |= _offer(lists, c, pc, names, real) | _offer(lists, d, pd, names, real)
    return due


@inline
def _next(queries: int) -> tuple[int, int]:
    return v.lowest_bit(queries | IDLE), queries & queries - 1


@inline
def _offer(lists: Lists, q: int, powers: Any, names: Any, real: int) -> int:
    near, fill = v.bits(powers < item(lists.limit, q)) & real, item(lists.fill, q)
    v.store_chosen(lists.keys, q * lists.keys.shape[1] + fill, powers, near)
    v.store_chosen(lists.names, q * lists.keys.shape[1] + fill, names, near)
    put(lists.fill, q, fill + v.count_bits(near))
    return long(fill + v.count_bits(near) >= item(lists.due, q)) << q
